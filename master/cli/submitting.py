"""Commands that start a job."""

from pathlib import Path
from typing import Any
from zlib import crc32

import click

from bitdew import commands
from bitdew.client import homes
from bitdew.commands import tell
from bitdew.errors import BitdewError
from master.cli import showing

_VERDICT_SECONDS = 5.0


shape_options = commands.together(
    click.option(
        "--range", "count", type=click.IntRange(0), metavar="N", help="The records are 0 to N-1."
    ),
    click.option("--chunk-size", type=commands.SIZE, help="Bytes of input for each map."),
    click.option(
        "--chunk-records", type=click.IntRange(1), metavar="N", help="Records for each map."
    ),
    click.option("--file", "files", multiple=True, metavar="PATH", help="A side file or folder."),
    click.option(
        "--param",
        "params",
        multiple=True,
        metavar="K=V",
        callback=commands.settings,
        help="A string for bitdew.task.params.",
    ),
    click.option(
        "--certify",
        type=click.Choice(["vote", "adaptive", "trusted", "off"], case_sensitive=False),
        default="vote",
        show_default=True,
    ),
    click.option("--quorum", type=int, default=2, show_default=True, help="Owners who must agree."),
)
goal_options = commands.together(
    click.option(
        "--deadline",
        type=commands.DURATION,
        metavar="TIME",
        help="Rent the cheapest nodes that get it done within this time.",
    ),
    click.option("--fastest", is_flag=True, help="Rent to be done as soon as --max-cost allows."),
    click.option("--max-cost", type=commands.MONEY, metavar="X", help="The most it may spend."),
    click.option(
        "--task-time", metavar="TIME", help="What a map takes, to plan with until one is timed."
    ),
)
_job_options = commands.together(
    click.argument("job_file", metavar="JOB.py"),
    click.argument("inputs", nargs=-1, metavar="INPUT..."),
    showing.output_options,
    shape_options,
    goal_options,
    click.option("--reuse", is_flag=True, help="Redo only what has changed since it last ran so."),
    click.option("--replica", type=int, default=0, help="Copies of the input to send out at once."),
    click.option(
        "--task-timeout",
        type=commands.DURATION,
        metavar="TIME",
        help="Fail a task that runs for longer.",
    ),
)


def job_input(inputs: tuple[str, ...], count: int | None, *targets: Path | None) -> Any:
    if bool(inputs) == (count is not None):
        raise BitdewError("give either input files or --range N")
    showing.check_new(*targets)
    return inputs if count is None else range(count)


def _folder_to_keep(job_file: str) -> Path:
    """One for each job file, so that different jobs can run at once."""
    path = Path(job_file).resolve()
    return homes.home() / "reuse" / f"{path.stem}-{crc32(bytes(path)):08x}"


@click.command()
@_job_options
@click.option("--slots", type=int, help="Trusted slots; one for each core by default.")
@click.option(
    "--volunteers", type=int, default=0, help="Run on this many untrusted agents, with voting."
)
@commands.env_option
def run(
    job_file: str,
    inputs: tuple[str, ...],
    output: Path | None,
    format: str,
    certificate: Path | None,
    count: int | None,
    slots: int | None,
    volunteers: int,
    env: dict[str, str],
    **options: Any,
) -> None:
    """Run a job on a private grid on this machine."""
    from bitdew.client.local import LocalMaster

    if slots == 0 and (options["certify"] == "trusted" or volunteers < options["quorum"]):
        raise BitdewError("with no trusted slot and these volunteers, nothing could be certified")
    if output and output.parts[:1] == ("bitdew:",):
        raise BitdewError("a private grid ends with its job: use `bitdew submit` to store output")
    keep = _folder_to_keep(job_file) if options["reuse"] else None
    master = LocalMaster(slots, volunteers, env, keep)  # starts while the client is imported
    from bitdew.client.grid import Grid

    with Grid(master) as grid:
        handle = grid.submit(job_file, job_input(inputs, count, output, certificate), **options)
        handle.wait(progress=True)
        for entry in showing.distinct(handle.logs()):
            tell(entry.text.removesuffix("\n"))
        result = handle.result()
        showing.deliver(result, output, format, certificate)
        showing.tell_summary(result.status)
        del result  # or closing the grid would keep it


@click.command()
@_job_options
@click.option("--detach", is_flag=True, help="Print the job's id and return.")
def submit(
    job_file: str,
    inputs: tuple[str, ...],
    output: Path | None,
    format: str,
    certificate: Path | None,
    count: int | None,
    detach: bool,
    **options: Any,
) -> None:
    """Run a job on the grid that you are logged in to."""
    from bitdew.client.grid import Grid

    if detach and (output or certificate):
        raise BitdewError("--detach writes no output: give that option to `bitdew fetch` later")
    handle = Grid().submit(job_file, job_input(inputs, count, output, certificate), **options)
    if detach:
        click.echo(handle.id)
        if outlook := handle.outlook(_VERDICT_SECONDS):
            tell(outlook.note)
        return
    tell(f"submitted job {handle.id}")
    try:
        result = handle.result(progress=True)
    except KeyboardInterrupt:
        tell(f"\nthe job goes on: `bitdew fetch {handle.id}`, or `bitdew cancel {handle.id}`")
        raise
    showing.deliver(result, output, format, certificate)
    showing.tell_summary(result.status)


COMMANDS = [run, submit]
