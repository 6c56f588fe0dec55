"""Commands that run a master and manage its members."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from bitdew import commands, limits, logformat
from bitdew.client import homes
from bitdew.commands import tell
from bitdew.durations import clock
from bitdew.errors import BitdewError
from bitdew.money import check_money
from master.cli import showing

if TYPE_CHECKING:
    from bitdew.client.api import Api
    from bitdew.wire.credentials import Login

F = TypeVar("F", bound=Callable[..., Any])


def operator() -> tuple["Api", "Login"]:
    from bitdew.client.api import Api

    login = homes.current_login(prefer_operator=True)
    return Api(login.address, login.pin, login.token, nearby=bool(login.store)), login


def _term(context: click.Context, parameter: click.Parameter, text: str) -> float:
    """A bare number is refused: `--retain 30` must not mean half a minute."""
    if text.strip().lower() == "forever":
        return math.inf
    if not (text.strip()[-1:].isalpha() and (seconds := commands.DURATION.amount(text))):
        raise click.BadParameter(f"{text!r} is neither a time such as 12h or 30d, nor forever")
    return seconds


def _term_option(name: str, default: str, help: str) -> Callable[[F], F]:
    return click.option(
        name, default=default, show_default=True, metavar="TIME", callback=_term, help=help
    )


@click.command()
@click.option("--listen", default="0.0.0.0:7420", show_default=True, metavar="HOST:PORT")
@click.option("--advertise", metavar="HOST:PORT", help="The address to put into invites.")
@click.option(
    "--slots",
    type=click.IntRange(0, limits.SLOTS_PER_HOST),
    default=1,
    show_default=True,
    help="Trusted slots on this machine.",
)
@click.option(
    "--lease",
    type=commands.DURATION,
    default="30s",
    show_default=True,
    help="How long a host may be silent before its work goes elsewhere.",
)
@click.option(
    "--grace",
    type=commands.DURATION,
    default="90m",
    show_default=True,
    help="How long a host may be offline before its replicas are replaced.",
)
@click.option(
    "--spot-check",
    type=commands.DURATION,
    default="1m",
    show_default=True,
    help="How often one stored chunk on each host is checked.",
)
@click.option("--burst", type=Path, metavar="FILE", help="The budget, and where to rent nodes.")
@_term_option("--retain", "30d", "How long a job stays after it was last fetched, or failed.")
@_term_option("--retain-unfetched", "forever", "How long an output stays that was never fetched.")
@_term_option("--retain-members", "365d", "How long an absent host or an unused login stays.")
@logformat.option
@commands.env_option
@commands.no_sandbox_option
@click.option("--volunteers", type=int, default=0, hidden=True)
@click.option("--temporary", type=Path, hidden=True)
@click.option("--keep", is_flag=True, hidden=True)
def serve(
    listen: str,
    advertise: str | None,
    slots: int,
    lease: int,
    grace: int,
    spot_check: int,
    burst: Path | None,
    retain: float,
    retain_unfetched: float,
    retain_members: float,
    env: dict[str, str],
    no_sandbox: bool,
    volunteers: int,
    temporary: Path | None,
    keep: bool,
) -> None:
    """Run a master in the foreground."""
    from bitdew.wire.addresses import Address
    from master import local_agents
    from master.settings import Retain, Settings

    public = Address.parse(advertise) if advertise else None
    sites = None
    if burst:
        from master.burst import config

        sites = config.load(burst)
    settings = Settings(
        temporary or homes.home(),
        Address.parse(listen),
        public,
        slots,
        volunteers,
        lease,
        grace,
        spot_check,
        bool(temporary),
        sites,
        keep,
        retain=Retain(retain, retain_unfetched, retain_members),
        sandbox=not (no_sandbox or temporary),  # a private grid runs its own user's code
    )
    try:
        with local_agents.running(
            settings.home, settings.local_slots, env, sandbox=settings.sandbox
        ) as agents:
            from master.serve import serve

            serve(settings, agents)
    finally:
        if temporary and not keep:  # its owner may have been killed, and unable to
            shutil.rmtree(settings.home, ignore_errors=True)


@click.command()
@click.argument("owner")
@click.option("--trusted", is_flag=True, help="Results from these hosts need no check.")
@click.option("--submitter", is_flag=True, help="For `bitdew login`, not for a volunteer.")
@click.option("--uses", type=click.IntRange(1, 1_000_000), default=1, show_default=True)
@click.option("--expires", type=commands.DURATION, default="7d", show_default=True)
@click.option("--owner-per-host", is_flag=True, help="Give each host that joins a vote of its own.")
@click.option(
    "--allowance", type=commands.MONEY, help="What a submitter may spend on rented nodes, in all."
)
def invite(
    owner: str,
    trusted: bool,
    submitter: bool,
    uses: int,
    expires: int,
    owner_per_host: bool,
    allowance: float | None,
) -> None:
    """Print an invite for OWNER, who has one vote however many hosts they run."""
    from bitdew.wire.api import Invited, InviteRequest
    from bitdew.wire.credentials import Invite
    from bitdew.wire.renting import Allowance

    if allowance is not None:
        check_money("allowance", allowance)
        if not submitter:
            raise BitdewError("--allowance goes with --submitter")
    api, login = operator()
    request = InviteRequest(owner, trusted, submitter, uses, expires, owner_per_host)
    invited = api.call("POST", "/invites", Invited, request)
    if allowance is not None:
        api.send("POST", "/allowances", Allowance(owner, allowance))
    click.echo(Invite(invited.address, login.pin, invited.secret))


@click.command()
@click.argument("invite")
def login(invite: str) -> None:
    """Redeem a submitter's invite, to submit from this machine."""
    from bitdew.client.api import Api
    from bitdew.wire import credentials
    from bitdew.wire.api import Admitted, Redemption

    parsed, home = credentials.Invite.parse(invite), homes.home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)  # before the invite is spent
    admitted = Api(parsed.address, parsed.pin).call(
        "POST", "/login", Admitted, Redemption(parsed.secret)
    )
    credentials.save(
        home / homes.LOGIN_FILE, credentials.Login(parsed.address, parsed.pin, admitted.token)
    )
    tell(f"Logged in to {parsed.address} as {admitted.owner}.")


@click.command()
@showing.json_option
def hosts(as_json: bool) -> None:
    """List the grid's hosts."""
    from bitdew.client.grid import Grid

    found = Grid().hosts()
    if as_json:
        return showing.print_json(found)
    rows = [
        (h.name, h.owner, h.state, "yes" if h.trusted else "no", h.slots, h.running, h.reason)
        for h in found
    ]
    return showing.print_table(("NAME", "OWNER", "STATE", "TRUSTED", "SLOTS", "TASKS", ""), rows)


@click.command()
@click.argument("owner")
def revoke(owner: str) -> None:
    """Shut out an owner's hosts, logins and invites, and void their votes."""
    operator()[0].send("POST", "/revocations", owner)
    tell(f"{owner} is revoked")


@click.command()
@click.argument("owner")
def pardon(owner: str) -> None:
    """Lift an owner's ban or revocation, and forget their losses."""
    operator()[0].send("POST", "/pardons", owner)
    tell(f"{owner} is pardoned")


@click.command()
@showing.json_option
def owners(as_json: bool) -> None:
    """List the owners, with their credit and their losses."""
    from bitdew.client.grid import Grid

    found = sorted(Grid().owners(), key=lambda owner: -owner.seconds)
    if as_json:
        return showing.print_json(found)
    rows = [
        (o.name, o.tasks, clock(o.seconds), o.clean, o.lost, o.excused, "banned" * o.banned)
        for o in found
    ]
    return showing.print_table(("OWNER", "TASKS", "TIME", "CLEAN", "LOST", "EXCUSED", ""), rows)


COMMANDS = [serve, invite, login, hosts, owners, revoke, pardon]
