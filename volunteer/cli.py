"""The `bitdew-volunteer` command."""

import ipaddress
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from bitdew import commands, limits, logformat
from bitdew.client.homes import volunteer_home
from bitdew.errors import BitdewError
from volunteer import buttons
from volunteer.doctor import commands as doctor
from volunteer.options import Options
from volunteer.service import commands as service

_ALWAYS = {"idle": "off", "on_battery": True, "busy": "off"}


class _NoRestart(click.ClickException):
    exit_code = 78  # EX_CONFIG: tells a service manager that another start would end the same way


@contextmanager
def _for_good() -> Iterator[None]:
    from volunteer.connection import Dismissed

    try:
        yield
    except Dismissed as error:
        raise _NoRestart(str(error)) from None


@click.group(commands=[*buttons.COMMANDS, *service.COMMANDS, *doctor.COMMANDS])
@click.version_option(package_name="bitdew")
def cli() -> None:
    """Lend this machine to a bitdew grid."""


@cli.command()
@click.argument("invite")
@click.option("--replace", is_flag=True, help="Leave the grid that this machine belongs to.")
@click.option("--force", is_flag=True, help="With --replace: hand nothing over to that grid.")
def join(invite: str, replace: bool, force: bool) -> None:
    """Join the grid that INVITE comes from."""
    from bitdew.wire.credentials import Invite
    from volunteer import enrolling

    address = Invite.parse(invite).address
    name = enrolling.join(volunteer_home(), invite, replace, force)
    commands.tell(f"Joined {address} as {name}. Start with: bitdew-volunteer run")


@contextmanager
def _joining(home: Path, invite: str | None, invite_file: Path | None) -> Iterator[None]:
    """In a process of its own, so that the agent does not carry an HTTP client for good."""
    import subprocess

    from volunteer.enrolling import has_joined

    if has_joined(home):
        yield
        return
    if not invite and invite_file and invite_file.exists():
        invite = invite_file.read_text("utf-8-sig", "replace")
    if not invite:
        elsewhere = f", or put the invite in {invite_file}" if invite_file else ""
        raise _NoRestart(buttons.NOT_JOINED + elsewhere)
    command = [sys.executable, "-P", "-m", "volunteer", "enrol", str(home)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        assert child.stdin
        with child.stdin:
            child.stdin.write(invite.encode())
        yield
    if child.returncode:
        raise click.exceptions.Exit(child.returncode)


@cli.command(hidden=True)
@click.argument("home", type=Path)
def enrol(home: Path) -> None:
    """Join with the invite on standard input."""
    from bitdew.errors import Unreachable
    from volunteer import enrolling

    try:
        commands.tell(f"Joined as {enrolling.join(home, sys.stdin.buffer.read().decode())}.")
    except Unreachable:
        raise
    except BitdewError as error:
        raise _NoRestart(str(error)) from None


@cli.command()
@click.option("--slots", metavar="N", help="Tasks to run at once; 0 to store data only.")
@click.option("--memory", metavar="SIZE", help="The most for one task.")
@click.option("--disk", metavar="SIZE", help="The most data to keep; 0 to compute only.")
@click.option("--always", is_flag=True, help="Ignore idle time, battery and load.")
@click.option("--no-relay", is_flag=True, help="Pass on no traffic between other hosts.")
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="NAME=VALUE",
    callback=buttons.typed_settings,
    help="Any setting of the policy, for this run.",
)
@commands.env_option
@commands.no_sandbox_option
@logformat.option
@click.option("--no-listen", is_flag=True, help="Only dial out; let no peer dial in.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port for peers.")
@click.option(
    "--allow-source",
    multiple=True,
    type=ipaddress.ip_network,
    metavar="NETWORK",
    help="A private network from which data may be fetched by URL.",
)
@click.option("--invite", help="Join with this first, unless this machine has joined already.")
@click.option("--invite-file", type=Path, help="The same, with the invite in a file.")
@click.option("--hand-over", is_flag=True, help="On SIGTERM, first hand over what is only here.")
@click.option(
    "--hand-over-within", type=commands.DURATION, default="90s", help="The most time for that."
)
@click.option(
    "--give-up-after", type=commands.DURATION, help="Exit after so long without the master."
)
def run(
    slots: str | None,
    memory: str | None,
    disk: str | None,
    always: bool,
    no_relay: bool,
    changes: dict[str, object],
    env: dict[str, str],
    no_sandbox: bool,
    no_listen: bool,
    port: int,
    allow_source: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...],
    invite: str | None,
    invite_file: Path | None,
    hand_over: bool,
    hand_over_within: int,
    give_up_after: int | None,
) -> None:
    """Work by the policy, in the foreground, until interrupted. Options override the policy."""
    from volunteer.policy.settings import BadSetting, checked

    flags = {"slots": slots, "memory": memory, "disk": disk, "relay": False if no_relay else None}
    try:
        overrides = (_ALWAYS if always else {}) | checked(changes)
        overrides |= checked({name: value for name, value in flags.items() if value is not None})
    except BadSetting as error:
        raise click.UsageError(str(error)) from None
    with _joining(home := volunteer_home(), invite, invite_file):
        from volunteer import running  # takes as long as joining does

    base = Options(
        0,
        env,
        listen=not no_listen,
        port=port,
        source_networks=allow_source,
        sandbox=not no_sandbox,
    )
    terms = running.Terms(overrides, give_up_after, hand_over_within if hand_over else None)
    with _for_good():
        running.for_owner(home, base, terms)


@cli.command(hidden=True)
@click.argument("home", type=Path)
def depart(home: Path) -> None:
    """Be the agent for `leave`, and end with it."""
    from volunteer import running

    terms = running.Terms(_ALWAYS | {"slots": 0})
    running.for_owner(home, Options(0, {}, sandbox=False), terms, departing=True)


@cli.command(hidden=True)
@click.argument("home", type=Path)
@click.option("--slots", type=click.IntRange(0, limits.SLOTS_PER_HOST), required=True)
@commands.env_option
@commands.no_sandbox_option
def attach(home: Path, slots: int, env: dict[str, str], no_sandbox: bool) -> None:
    """Work for the master that started this process, and end with it."""
    import msgspec

    from bitdew.wire import credentials
    from volunteer import running

    if line := sys.stdin.buffer.readline():
        membership = msgspec.json.decode(line, type=credentials.Membership)
        running.for_master(home, membership, Options(slots, env, sandbox=not no_sandbox))


@cli.command("report-activity", hidden=True)
@click.argument("folder", type=Path)
def report_activity(folder: Path) -> None:
    """Tell the system's agent of this desktop's idle time, for as long as the desktop runs."""
    from volunteer.sensing import reports

    reports.keep_reporting(folder)


def main() -> None:
    commands.run(cli, "bitdew-volunteer")
