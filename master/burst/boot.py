"""A node's boot script, in each form that a provider takes. All of them start with the watchdog."""

import math
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Any

import msgspec

from bitdew.wire.addresses import Address
from master.burst.config import SiteConfig
from master.burst.node import watchdog
from master.burst.providers.base import Launch
from master.core.sites import NodeRole

_WATCHDOG = Path(watchdog.__file__).read_text()
_USER = "bitdew"

# Without a reachable mirror the node goes on, and its agent confines tasks with Landlock.
_MACHINE_SETUP = f"""\
id {_USER} >/dev/null 2>&1 || useradd --system --no-create-home {_USER}
cloud-init status --wait >/dev/null || true
if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update || true
    apt-get -qq -o DPkg::Lock::Timeout=120 install bubblewrap python3-venv || true
else
    dnf -qy install bubblewrap || true
fi
"""

# However the watchdog ends, the machine is powered off. After=network.target keeps the network up
# for the hand-over, and OOMPolicy lets the node outlive a task that ran out of memory.
_MACHINE = """\
(
umask 077 &&
cat >/run/bitdew-node.py <<'BITDEW_END' &&
{program}
BITDEW_END
umask 022 &&
cat >/run/systemd/system/bitdew-node.service <<'BITDEW_END' &&
[Unit]
Description=bitdew node
After=network.target
SuccessAction=poweroff
FailureAction=poweroff

[Service]
ExecStart=/usr/bin/env python3 -I /run/bitdew-node.py
StandardOutput=journal+console
KillMode=mixed
OOMPolicy=continue
TimeoutStopSec={stop}
RuntimeMaxSec={limit}
BITDEW_END
systemctl daemon-reload &&
systemctl start --no-block bitdew-node.service
) || systemctl poweroff --no-block
"""


def limit_seconds(config: SiteConfig, launch: Launch) -> int | None:
    """The longest that the node may live, whatever the master says later."""
    limits = [limit for limit in (config.site.lifetime_seconds, launch.limit_seconds) if limit]
    return math.ceil(min(limits)) if limits else None


def watchdog_command(label: str, python: str = "python3") -> list[str]:
    """Runs a `program` from standard input, which keeps its secrets out of process lists."""
    return [python, "-I", "-", label]


def program(config: SiteConfig, launch: Launch, **changes: Any) -> str:
    """The watchdog's source, with the call that starts it. It is ASCII."""
    keys, invite = config.keys, launch.invite
    if keys.master:
        invite = msgspec.structs.replace(invite, address=Address.parse(keys.master))
    node = {
        "name": launch.name,
        "host": invite.address.host,
        "port": invite.address.port,
        "pin": invite.pin.hex(),
        "token": launch.token,
        "invite": str(invite),
        "lease": float(launch.lease_seconds),
        "limit": limit_seconds(config, launch),
        "stop": float(keys.stop_seconds),
        "give_up": float(keys.give_up_seconds),
        "from_boot": False,
        "notices": None,
        "user": None,
        "scratch": keys.scratch,
        "install": True,
        "packages": keys.packages,
        "pip_options": keys.pip_options,
        # A login shell is what defines `module` on a cluster.
        "shell": ["bash", "-l"] if keys.setup else ["sh"],
        "script": _script(config),
    }
    return f"{_WATCHDOG}\n\nmain({node | changes!a})"


def local_program(config: SiteConfig, launch: Launch) -> str:
    """For this machine, where the master's own installation serves."""
    agent = f"{shlex.quote(sys.executable)} -P -m volunteer"
    return program(config, launch, install=False, script=_script(config, agent=agent))


def shell_script(config: SiteConfig, launch: Launch, label: str) -> str:
    """For any user. It runs in the foreground, and the node is gone when it ends."""
    command = shlex.join(watchdog_command(label))
    return f"#!/bin/sh\nexec {command} <<'BITDEW_END'\n{program(config, launch)}\nBITDEW_END\n"


def cloud_config(config: SiteConfig, launch: Launch, notices: Address | None = None) -> str:
    """For a machine of its own, with systemd. `bootcmd` is the first thing that cloud-init runs."""
    commands = _MACHINE.format(
        program=program(
            config,
            launch,
            from_boot=True,
            notices=notices and list(notices),
            user=_USER,
            scratch=config.keys.scratch or "/var/lib",
            script=_script(config, own_machine=True),
        ),
        stop=math.ceil(config.keys.stop_seconds),
        limit=limit_seconds(config, launch) or "infinity",
    )
    return f"#cloud-config\nbootcmd:\n- |\n{textwrap.indent(commands, ' ')}"


def _script(config: SiteConfig, *, agent: str = "", own_machine: bool = False) -> str:
    agent = agent or f'{shlex.quote(config.keys.python)} -I "$BITDEW_NODE/software.zip"'
    options = shlex.join(_agent_options(config, own_machine))
    start = f'exec {agent} run --invite-file "$BITDEW_NODE/invite" {options}'
    return f"set -e\n{_MACHINE_SETUP if own_machine else ''}{config.keys.setup}\n{start}\n"


def _agent_options(config: SiteConfig, own_machine: bool) -> list[str]:
    site, keys = config.site, config.keys
    # The watchdog decides how long the hand-over may really take.
    patience = math.ceil(max(keys.stop_seconds, watchdog.NOTICE_GRACE_SECONDS))
    options = ["--always", "--hand-over", f"--hand-over-within={patience}"]
    options += [f"--give-up-after={math.ceil(keys.give_up_seconds)}"]
    options += [f"--slots={site.slots}", f"--port={keys.port}"]
    options += [f"--env={name}={value}" for name, value in keys.env.items()]
    stores = site.role in (NodeRole.STORAGE, NodeRole.ALL)
    for name, size in ("memory", keys.memory), ("disk", keys.disk if stores else 0):
        if size is not None:
            options.append(f"--{name}={size}b")
        elif own_machine:  # the agent's defaults leave room for an owner
            options.append(f"--{name}=80%")
    if site.role not in (NodeRole.RELAY, NodeRole.ALL):
        options.append("--no-relay")
    if not keys.sandbox:
        options.append("--no-sandbox")
    return options
