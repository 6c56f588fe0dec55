"""Commands about named data."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bitdew import commands
from bitdew.commands import tell
from bitdew.errors import BitdewError
from master.cli import showing

if TYPE_CHECKING:
    from bitdew.client.grid import Grid
    from bitdew.wire.api import DatasetStatus

_NONE = "none"

_attribute_options = commands.together(
    click.option("--replica", metavar="N|all", help="Copies on volunteers."),
    click.option("--fault-tolerant/--no-fault-tolerant", default=None, help="Replace lost copies."),
    click.option("--lifetime", metavar="TIME|NAME", help="A duration, or data to live as long as."),
    click.option("--affinity", metavar="NAME", help="Be wherever this other data is."),
    click.option("--distrib", metavar="N", help="The most chunks on one host."),
    click.option("--pin", metavar="HOST", help="Keep a whole copy on this host."),
    click.option("--private/--no-private", default=None, help="Trusted hosts only."),
    click.option(
        "--protocol",
        type=click.Choice(["peers", "master", "http", "ftp", "s3"], case_sensitive=False),
        help="How the data travels to hosts.",
    ),
    click.option("--master-copy/--no-master-copy", default=None, help="Keep a copy on the master."),
    click.option("--keep-versions", metavar="N|all", help="Versions to keep of each file."),
    click.option("--keep-for", metavar="TIME", help="How long to keep an old version."),
    click.option("--wait", is_flag=True, help="Return only when the attributes are met."),
)


def _attributes(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        word = value.strip().lower() if isinstance(value, str) else None
        if word is None:
            continue
        if word == _NONE:
            given[name] = None
        elif name in ("replica", "keep_versions") and word == "all":
            given[name] = word
        elif name in ("replica", "distrib", "keep_versions"):
            if not word.isdecimal():
                raise BitdewError(f"--{name.replace('_', '-')} takes a whole number, not {value!r}")
            given[name] = int(word)
        elif name == "keep_for":
            given[name] = commands.DURATION.convert(value, None, None)
        elif name == "lifetime":
            given[name] = commands.DURATION.amount(word) or value
    return given


def _grid() -> "Grid":
    from bitdew.client.grid import Grid

    return Grid()


def _size(count: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _wishes(status: "DatasetStatus") -> str:
    wish = status.attributes
    expires = status.expires and time.strftime("%Y-%m-%dT%H:%M", time.localtime(status.expires))
    settings = {
        "replica": "all" if wish.replica < 0 else wish.replica,
        "affinity": wish.affinity,
        "pin": wish.pin,
        "distrib": wish.distrib,
        "lifetime": expires or wish.lifetime,
        "protocol": wish.protocol != "peers" and wish.protocol,
        "keep-versions": "all" if wish.keep_versions == -1 else wish.keep_versions,
        "keep-for": wish.keep_for and f"{wish.keep_for:.0f}s",
    }
    flags = {
        "private": wish.private,
        "no-fault-tolerant": not wish.fault_tolerant,
        "no-master-copy": not wish.master_copy,
    }
    words = [f"{name}={value}" for name, value in settings.items() if value]
    return " ".join(words + [flag for flag, present in flags.items() if present])


def _report(status: "DatasetStatus") -> None:
    note = f"; {status.unmet}" if status.unmet else ""
    size = f"{_size(status.size)} in {status.chunks} chunks"
    tell(f"{status.name}: {size}, {status.replicas} replicas{note}")


@click.command()
@click.argument("source", metavar="PATH|URL")
@click.argument("name")
@_attribute_options
@click.option("--chunk-size", type=commands.SIZE, help="Chosen from the data's size by default.")
def put(source: str, name: str, chunk_size: int | None, wait: bool, **options: Any) -> None:
    """Store a file, a folder or a URL in the grid."""
    _report(_grid().put(source, name, chunk_size=chunk_size, wait=wait, **_attributes(options)))


@click.command()
@click.argument("name")
@click.argument("destination", metavar="DEST", type=Path)
def get(name: str, destination: Path) -> None:
    """Copy data out of the grid. Nothing is overwritten."""
    _grid().get(name, destination)


@click.command("set")
@click.argument("name")
@_attribute_options
def set_(name: str, wait: bool, **options: Any) -> None:
    """Change attributes; "none" takes one away."""
    changes = _attributes(options)
    if not changes and not wait:
        raise BitdewError("name an attribute to change: see `bitdew set --help`")
    _report(_grid().set(name, wait=wait, **changes))


@click.command()
@click.argument("name", required=False)
@showing.json_option
def ls(name: str | None, as_json: bool) -> None:
    """List your data, where it is, and why a wish is unmet. NAME/ lists what is in a folder."""
    one = name and not name.endswith("/")
    found = [_grid().stat(name)] if name and one else _grid().ls(name)
    if as_json:
        showing.print_json(found)
        return
    rows = [
        (s.name, _size(s.size), s.chunks, s.replicas, len(s.hosts), _wishes(s), s.unmet or "")
        for s in found
    ]
    showing.print_table(
        ("NAME", "SIZE", "CHUNKS", "REPLICAS", "HOSTS", "ATTRIBUTES", "UNMET"), rows
    )
    if one:
        click.echo()
        places = [("(master)", found[0].at_master), *found[0].hosts.items()]
        showing.print_table(("HOST", "CHUNKS"), places)


@click.command()
@click.argument("name")
def rm(name: str) -> None:
    """Remove data, and all that lives as long as it does."""
    _grid().rm(name)


@click.command()
@click.argument("name")
@click.argument("new_name")
def mv(name: str, new_name: str) -> None:
    """Rename a file or folder, all at once. Nothing is overwritten."""
    _grid().mv(name, new_name)


@click.command()
@click.argument("name")
@showing.json_option
def versions(name: str, as_json: bool) -> None:
    """List the versions of a file. Read one as NAME@v3."""
    found = _grid().versions(name)
    if as_json:
        showing.print_json(found)
        return
    rows = [
        (v.version, _size(v.size), time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(v.modified)))
        for v in found
    ]
    showing.print_table(("VERSION", "SIZE", "WRITTEN"), rows)


COMMANDS = [put, get, set_, ls, rm, mv, versions]
