"""Commands that back a grid up and restore it."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bitdew import commands
from bitdew.client import homes
from bitdew.commands import tell
from bitdew.errors import BitdewError, shorten
from master.cli import operating, showing

if TYPE_CHECKING:
    from master.backup.restoring import Restored
    from master.backup.saving import Outcome, Saver
    from master.backup.vault import Vault

_NAMES_LENGTH = 300
_RETRY_SECONDS = 60

_passphrase_option = click.option(
    "--passphrase-file",
    type=Path,
    metavar="FILE",
    help="Else it is taken from BITDEW_BACKUP_PASSPHRASE, or asked for.",
)


def _open(url: str, passphrase_file: Path | None, grid: str | None = None) -> "Vault":
    from master.backup import passphrases
    from master.backup.places import Place
    from master.backup.vault import Vault

    return Vault(Place(url), partial(passphrases.ask, passphrase_file), grid)


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


@click.command()
@click.argument("url")
@_passphrase_option
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Prune to N complete backups.")
@click.option("--every", type=commands.DURATION, help="Go on at low priority, with this pause.")
@click.option("--rate", type=commands.SIZE, help="The most data to copy in a second.")
@click.option("--verify", is_flag=True, help="Read back what the place has, and mend it.")
@click.option("--stop", is_flag=True, help="Stop the master once the backup holds everything.")
def backup(
    url: str,
    passphrase_file: Path | None,
    keep: int | None,
    every: int | None,
    rate: int | None,
    verify: bool,
    stop: bool,
) -> None:
    """Copy the running grid to a folder, s3://BUCKET/PREFIX or az://CONTAINER/PREFIX."""
    from master.backup import drills
    from master.backup.saving import Saver

    if every and stop:
        raise BitdewError("give --every or --stop, not both")
    if not (homes.home() / homes.OPERATOR_FILE).exists():
        raise BitdewError(f"no master has run in {homes.home()}: back up on the master's machine")
    drills.check_real(homes.home(), "take the real master's place for backups")
    if every:
        _lower_priority()  # before there are threads, each of which has its own
    vault = _open(url, passphrase_file, operating.operator()[1].pin.hex()[:16])

    def once() -> str | None:
        api = operating.operator()[0]  # a restarted master may listen elsewhere
        saver = Saver(api, homes.home(), vault, gently=bool(every), rate=rate, keep=keep)
        with closing(api), saver.turn():
            return _save(saver, vault, verify, stop)

    if every:
        _repeat(once, every)
    if complaint := once():
        raise BitdewError(complaint)


def _save(saver: "Saver", vault: "Vault", verify: bool, stop: bool) -> str | None:
    """Returns what is wrong with the backups now."""
    if verify:
        tell(f"damaged objects found: {saver.scrub()}")
    outcome = saver.save_and_stop() if stop else saver.save()
    if (record := outcome.record).missing:
        saver.prune()
        return _shortfall(outcome) + "; the master still runs" * stop
    tell(
        f"backup {outcome.number} of {_date(record.taken)} is complete in {vault.url}: "
        f"{record.chunks} chunks, {_size(record.size)}, of which {_size(outcome.sent)} were new"
    )
    if stop:
        tell("the master is stopping, and this backup has all that it acknowledged")
    saver.prune()
    if saver.pruned:
        tell(f"older backups pruned: {saver.pruned}")
    records = vault.records() if verify else {}
    if damaged := [str(n) for n, each in records.items() if vault.state(each) == "damaged"]:
        numbers = shorten(", ".join(damaged), _NAMES_LENGTH)
        return f"these older backups have lost what the grid no longer has: {numbers}"
    return None


def _shortfall(outcome: "Outcome") -> str:
    names = shorten(", ".join(outcome.lacking), _NAMES_LENGTH)
    return (
        f"backup {outcome.number} is incomplete: it lacks {outcome.record.missing} chunks of "
        f"{names} ({outcome.cause})"
    )


def _repeat(once: Callable[[], str | None], pause: int) -> None:
    """Outlasts a master or a storage that is away."""
    while True:
        try:
            if complaint := once():
                tell(complaint)
        except (BitdewError, OSError) as error:
            tell(f"failed at {_date(time.time())}, and will try again: {error}")
            time.sleep(min(pause, _RETRY_SECONDS))
        else:
            time.sleep(pause)


def _lower_priority() -> None:
    import psutil

    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))


@click.command()
@click.argument("url")
@_passphrase_option
@showing.json_option
def backups(url: str, passphrase_file: Path | None, as_json: bool) -> None:
    """List the backups at URL."""
    vault = _open(url, passphrase_file)
    vault.survey()
    found, rows = [], []
    for number, record in vault.records().items():
        state = vault.state(record)
        figures = {
            key: getattr(record, key, None) for key in ("taken", "chunks", "size", "missing")
        }
        found.append({"number": number, "state": state} | figures)
        shown = (_date(record.taken), _size(record.size), record.missing) if record else ("",) * 3
        rows.append((number, state, *shown))
    if as_json:
        return showing.print_json(found)
    return showing.print_table(("BACKUP", "STATE", "TAKEN", "DATA", "CHUNKS MISSING"), rows)


@click.command()
@click.argument("url")
@_passphrase_option
@click.option("--backup", "number", type=click.IntRange(1), metavar="N", help="Not the newest.")
@click.option("--skip-damaged", is_flag=True, help="Restore what can still be read.")
@click.option("--drill", is_flag=True, help="Restore although the grid's master still runs.")
def restore(
    url: str, passphrase_file: Path | None, number: int | None, skip_damaged: bool, drill: bool
) -> None:
    """Make a master's home from the newest backup at URL."""
    from master.backup import restoring

    restoring.check_vacant(homes.home())
    vault = _open(url, passphrase_file)
    number, record = restoring.choose(vault, number, skip_damaged=skip_damaged)
    if not drill:
        restoring.check_stopped(record)
    restored = restoring.restore(
        vault, record, homes.home(), skip_damaged=skip_damaged, drill=drill
    )
    tell(f"{homes.home()} now holds the grid as it was on {_date(record.taken)} (backup {number}).")
    if lacking := record.missing + restored.damaged:
        tell(f"It lacks {lacking} chunks, which only their hosts can bring back.")
    if drill:
        tell("Look at it with `bitdew serve --listen 127.0.0.1:0`, where no host finds it.")
        return
    tell(f"Unused invites are void: {restored.voided}.")
    tell("No node is rented until you confirm the bills with `bitdew spent AMOUNT`.")
    tell(f"Its hosts dial {record.address}. Start it with `bitdew serve`.")
    tell("It admits these. Revoke again whomever you have revoked since:")
    _list_admitted(restored)


def _list_admitted(restored: "Restored") -> None:
    rows = [(h.owner, "trusted host" if h.trusted else "host", h.name) for h in restored.hosts]
    rows += [(owner, "submitter", "") for owner in restored.submitters]
    showing.print_table(("OWNER", "AS", "NAME"), sorted(rows))


COMMANDS = [backup, backups, restore]
