"""Each node is a batch job of a Slurm cluster, submitted here or through ssh."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from master.burst import boot
from master.burst.config import SiteConfig
from master.burst.keys import SlurmKeys
from master.burst.providers import programs
from master.burst.providers.base import Launch, by_name, label_prefix
from master.core.sites import Listed, Presence, Trouble

_SECONDS = 120
_PRESENCE = {
    state: presence
    for presence, states in {
        Presence.PENDING: "PENDING CONFIGURING",
        Presence.RUNNING: "RUNNING RESIZING SIGNALING",
        Presence.GONE: "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY "
        "PREEMPTED REVOKED TIMEOUT",
    }.items()
    for state in states.split()
}
# By default Slurm accepts a job that its partition can never run, and lets it wait for ever.
_HOPELESS = {
    "PartitionTimeLimit": "lower the site's lifetime_seconds",
    "PartitionConfig": "see the site's slots and sbatch_options",
}
_TROUBLES = {
    r"timed out|unable to contact|connection|zero bytes": Trouble.UNKNOWN,
    r"violates accounting|Max\w*Limit|Grp\w*Limit": Trouble.QUOTA,
    r"temporarily|queue full": Trouble.THROTTLED,
    r"inactive or drain|not available \(down": Trouble.NO_CAPACITY,
    r"submission failed|allocation failure|invalid|unrecognized|permission denied": Trouble.CONFIG,
}


class Provider:
    def __init__(self, config: SiteConfig, grid: str, folder: Path) -> None:
        assert isinstance(config.keys, SlurmKeys)
        self._config, self._keys = config, config.keys
        self._prefix = label_prefix(grid, config.site.name)

    def start(self, launch: Launch) -> None:
        keys, label = self._keys, self._prefix + launch.name
        options = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={self._config.site.slots or 1}"]
        options += ["--export=NONE", "--output=/dev/null", "--chdir=/"]
        options += [f"--partition={keys.partition}"] if keys.partition else []
        options += [f"--account={keys.account}"] if keys.account else []
        # The last of an option wins, so the operator's can change those above and not those below.
        options += [*keys.sbatch_options, f"--job-name={label}", "--no-requeue"]
        if limit := boot.limit_seconds(self._config, launch):
            options.append(f"--time={math.ceil(limit / 60)}")
        self._run(["sbatch", *options], boot.shell_script(self._config, launch, label))

    def list(self) -> dict[str, Listed]:
        return by_name(self._jobs())

    def stop(self, name: str) -> None:
        for found, job in self._jobs():
            if found == name and job.presence is not Presence.GONE:
                self._run(["scancel", "--quiet", job.id])

    def _jobs(self) -> Iterator[tuple[str, Listed]]:
        options = ["--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%r|%j"]
        row = re.compile(rf"^(\S+)\|(\w+)\|(.*)\|{self._prefix}(\S+)$", re.MULTILINE)
        for number, state, reason, name in row.findall(self._run(["squeue", *options])):
            presence = _PRESENCE.get(state, Presence.STOPPING)
            why = state if reason == "None" else f"{state}: {reason}"
            if presence is Presence.PENDING and reason in _HOPELESS:
                presence, why = Presence.STOPPING, f"{reason}: {_HOPELESS[reason]}"
            yield name, Listed(number, presence, why)

    def _run(self, command: Sequence[str], given: str = "") -> str:
        what = command[0]
        if self._keys.ssh:
            command = ["ssh", "-o", "BatchMode=yes", *self._keys.ssh, shlex.join(command)]
        # These variables would filter the listing, or what is cancelled.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        return programs.run(
            what, command, env=env, seconds=_SECONDS, diagnose=_diagnose, given=given
        )


def _diagnose(status: int, said: str) -> Trouble:
    found = (trouble for words, trouble in _TROUBLES.items() if re.search(words, said, re.I))
    return next(found, Trouble.UNKNOWN)
