"""The `bitdew-volunteer` command."""

import ipaddress
import os
import socket
import sys
from pathlib import Path

import click

from bitdew import commands, limits
from bitdew.client.homes import volunteer_home
from bitdew.errors import BitdewError
from volunteer.options import Options, physical_memory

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
@click.option("--replace", is_flag=True, help="Leave the grid that this machine belongs to.")
def join(invite: str, replace: bool) -> None:
    """Join the grid that INVITE comes from."""
    from bitdew.client.api import Api
    from bitdew.wire import credentials
    from bitdew.wire.api import Admitted, Redemption
    from certify.keys import Identity

    parsed, identity, home = credentials.Invite.parse(invite), Identity(), volunteer_home()
    path = home / credentials.MEMBERSHIP_FILE
    if path.exists() and not replace:
        current = credentials.load(path, credentials.Membership)
        if current.pin != parsed.pin:
            raise BitdewError(
                f"this machine belongs to {current.address}: add --replace to leave it"
            )
    home.mkdir(mode=0o700, parents=True, exist_ok=True)  # before the invite is spent
    redemption = Redemption(parsed.secret, identity.public, socket.gethostname())
    admitted = Api(parsed.address, parsed.pin).call("POST", "/join", Admitted, redemption)
    membership = credentials.Membership(
        parsed.address, parsed.pin, admitted.master_key, identity.seed
    )
    credentials.save(path, membership)
    commands.tell(f"Joined {parsed.address} as {admitted.name}. Start with: bitdew-volunteer run")


@cli.command()
@_slots
@commands.env_option
@click.option("--always", is_flag=True, help="Work whether or not the machine is in use.")
@commands.no_sandbox_option
@click.option("--no-listen", is_flag=True, help="Only dial out; let no peer dial in.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port for peers.")
@click.option(
    "--memory",
    type=commands.SIZE,
    help="The most for one task; by default its share of half of the machine's.",
)
@click.option("--invite", help="Join with this first, unless this machine has joined already.")
@click.option("--no-relay", is_flag=True, help="Pass on no traffic between other hosts.")
@click.option("--disk", type=commands.SIZE, help="The most that replicas may bring the store to.")
@click.option(
    "--allow-source",
    multiple=True,
    type=ipaddress.ip_network,
    metavar="NETWORK",
    help="A private network from which data may be fetched by URL.",
)
def run(
    slots: int,
    env: dict[str, str],
    always: bool,
    no_sandbox: bool,
    no_listen: bool,
    port: int,
    memory: int | None,
    invite: str | None,
    no_relay: bool,
    disk: int | None,
    allow_source: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...],
) -> None:
    """Run tasks in the foreground until interrupted."""
    from bitdew.wire import credentials

    home = volunteer_home()
    path = home / credentials.MEMBERSHIP_FILE
    memory = memory or physical_memory() // 2 // max(slots, 1) or None
    if invite and not path.exists():
        click.get_current_context().invoke(join, invite=invite, replace=False)
    if not path.exists():
        raise BitdewError("this machine has not joined a grid: run `bitdew-volunteer join INVITE`")
    _work(
        home,
        Options(
            slots,
            env,
            not no_listen,
            port,
            not no_relay,
            disk,
            allow_source,
            memory,
            not no_sandbox,
        ),
        path,
    )


@cli.command(hidden=True)
@click.argument("home", type=Path)
@_slots
@commands.env_option
@commands.no_sandbox_option
def attach(home: Path, slots: int, env: dict[str, str], no_sandbox: bool) -> None:
    """Work for the master that started this process, and end with it."""
    _work(home, Options(slots, env, sandbox=not no_sandbox), None)


def _work(home: Path, options: Options, membership_file: Path | None) -> None:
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
            lambda reactor: stay_connected(Agent(reactor, membership, home, options)),
            supervised=membership_file is None,
        )


def main() -> None:
    commands.run(cli, "bitdew-volunteer")
