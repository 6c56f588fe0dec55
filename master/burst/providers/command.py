"""The operator's own commands, run by bash. Values reach them as variables, never as syntax."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from bitdew.wire.credentials import write_private
from master.burst import boot
from master.burst.config import SiteConfig
from master.burst.keys import CommandKeys
from master.burst.providers import programs
from master.burst.providers.base import Launch, ProviderError, by_name, label_prefix
from master.core.sites import Listed, Presence, Trouble

# Any other failure of `start` may have made a node.
_STATUSES = {69: Trouble.NO_CAPACITY, 73: Trouble.QUOTA, 75: Trouble.THROTTLED, 78: Trouble.CONFIG}
# Google's "terminated" is a machine that is off, and still has its disk.
_WORDS = {
    word: presence
    for presence, words in {
        Presence.PENDING: "build creating pending provisioning queued staging starting",
        Presence.STOPPING: "deallocated deallocating deleting error failed paused shelved "
        "shelved_offloaded shutoff stopped stopping suspended suspending terminated",
        Presence.GONE: "deleted gone",
    }.items()
    for word in words.split()
}


class Provider:
    def __init__(self, config: SiteConfig, grid: str, folder: Path) -> None:
        assert isinstance(config.keys, CommandKeys)
        self._config, self._keys = config, config.keys
        self._prefix = label_prefix(grid, config.site.name)
        self._folder = folder
        self._label = re.compile(rf"{self._prefix}([a-z0-9-]+)")

    def start(self, launch: Launch) -> None:
        label = self._prefix + launch.name
        if self._keys.boot == "shell":
            script = boot.shell_script(self._config, launch, label)
        else:
            script = boot.cloud_config(self._config, launch)
        path = self._folder.absolute() / f"{launch.name}.boot"
        try:
            write_private(path, script.encode())
        except OSError as error:
            raise ProviderError(Trouble.CONFIG, f"cannot write the boot file: {error}") from None
        self._run(
            "start",
            self._keys.start,
            BITDEW_NAME=label,
            BITDEW_BOOT_FILE=str(path),
            BITDEW_LIMIT_SECONDS=str(boot.limit_seconds(self._config, launch) or ""),
        )

    def list(self) -> dict[str, Listed]:
        self._drop_old_boot_files()
        return by_name(self._nodes(self._run("list", self._keys.list_)))

    def stop(self, name: str) -> None:
        node = self.list().get(name)
        if node and node.presence is not Presence.GONE:
            self._run("stop", self._keys.stop, BITDEW_NAME=node.id)

    def _drop_old_boot_files(self) -> None:
        """Not as `start` returns: it may have left the reading to a background process."""
        oldest = time.time() - self._keys.timeout_seconds - self._keys.listing_seconds
        for path in self._folder.glob("*.boot"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < oldest:
                    path.unlink()

    def _nodes(self, listing: str) -> Iterator[tuple[str, Listed]]:
        """A name of ours is never overlooked, wherever on its line: that would count it as gone."""
        for line in listing.splitlines():
            for found in self._label.finditer(line):
                words = re.findall(r"\w+", line[found.end() :].lower())
                state = " ".join(words).removeprefix("vm ")
                yield found[1], Listed(found[0], _WORDS.get(state, Presence.RUNNING), state[:80])

    def _run(self, key: str, command: str, **variables: str) -> str:
        return programs.run(
            f"sites.{self._config.site.name}.{key}",
            # Without pipefail, a listing that failed could pass for an empty one.
            ["bash", "-e", "-o", "pipefail", "-c", command],
            env=os.environ | variables | {"BITDEW_PREFIX": self._prefix},
            seconds=self._keys.timeout_seconds,
            diagnose=lambda status, _: _STATUSES.get(status, Trouble.UNKNOWN),
        )
