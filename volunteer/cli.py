"""The `bitdew-volunteer` command."""

import os
import socket
import sys
from pathlib import Path

import click

from bitdew import commands, limits
from bitdew.client.homes import volunteer_home
from bitdew.errors import BitdewError

_slots = click.option(
    "--slots",
    type=click.IntRange(0, limits.SLOTS_PER_HOST),
    default=max(1, (os.cpu_count() or 1) // 2),
    help="Tasks to run at once; half of the cores by default.",
)


@click.group()
@click.version_option(package_name="bitdew")
def cli() -> None:
    """Lend this machine to a bitdew grid."""


@cli.command()
@click.argument("invite")
def join(invite: str) -> None:
    """Join the grid that INVITE comes from."""
    from bitdew.client.api import Api
    from bitdew.wire import credentials
    from bitdew.wire.api import Admitted, Redemption
    from certify.keys import Identity

    parsed, identity, home = credentials.Invite.parse(invite), Identity(), volunteer_home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)  # before the invite is spent
    redemption = Redemption(parsed.secret, identity.public, socket.gethostname())
    admitted = Api(parsed.address, parsed.pin).call("POST", "/join", Admitted, redemption)
    membership = credentials.Membership(
        parsed.address, parsed.pin, admitted.master_key, identity.seed
    )
    credentials.save(home / credentials.MEMBERSHIP_FILE, membership)
    commands.tell(f"Joined {parsed.address} as {admitted.name}. Start with: bitdew-volunteer run")


@cli.command()
@_slots
@commands.env_option
@click.option("--always", is_flag=True, help="Work whether or not the machine is in use.")
def run(slots: int, env: dict[str, str], always: bool) -> None:
    """Run tasks in the foreground until interrupted."""
    from bitdew.wire import credentials

    home = volunteer_home()
    path = home / credentials.MEMBERSHIP_FILE
    if not path.exists():
        raise BitdewError("this machine has not joined a grid: run `bitdew-volunteer join INVITE`")
    _work(home, slots, env, path)


@cli.command(hidden=True)
@click.argument("home", type=Path)
@_slots
@commands.env_option
def attach(home: Path, slots: int, env: dict[str, str]) -> None:
    """Work for the master that started this process, and end with it."""
    _work(home, slots, env, None)


def _work(home: Path, slots: int, env: dict[str, str], membership_file: Path | None) -> None:
    import msgspec

    from bitdew.wire import credentials, daemon
    from volunteer.agent import Agent
    from volunteer.connection import stay_connected

    if membership_file:
        membership = credentials.load(membership_file, credentials.Membership)
    elif line := sys.stdin.buffer.readline():
        membership = msgspec.json.decode(line, type=credentials.Membership)
    else:
        return
    with daemon.exclusive(home, "an agent"):
        daemon.run(
            lambda reactor: stay_connected(Agent(reactor, membership, home, slots, env)),
            supervised=membership_file is None,
        )


def main() -> None:
    commands.run(cli, "bitdew-volunteer")
