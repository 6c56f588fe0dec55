"""Commands about jobs that were submitted."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bitdew.commands import tell
from bitdew.errors import BitdewError
from master.cli import showing

if TYPE_CHECKING:
    from bitdew.client.handles import Handle


def _handle(job: str) -> "Handle":
    from bitdew.client.grid import Grid

    return Grid().job(job)


@click.command()
@showing.json_option
def jobs(as_json: bool) -> None:
    """List your jobs; for the operator, everyone's."""
    from bitdew.client.grid import Grid

    found = Grid().jobs()
    if as_json:
        return showing.print_json(found)
    rows = [
        (
            job.id,
            job.name,
            job.submitter,
            showing.moment(job.submitted),
            f"{job.certified}/{job.tasks}",
            job.waiting or job.state,
            showing.expiry(job),
        )
        for job in found
    ]
    headings = "ID", "NAME", "SUBMITTER", "SUBMITTED", "CERTIFIED", "STATE", "EXPIRES"
    return showing.print_table(headings, rows)


@click.command()
@click.argument("job")
@showing.json_option
def status(job: str, as_json: bool) -> None:
    """Show how far a job is, and what it waits for."""
    found = _handle(job).status()
    if as_json:
        showing.print_json(found)
    else:
        lines = [*showing.summary(found), *showing.retention(found), found.error]
        click.echo("\n".join(filter(None, lines)))


@click.command()
@click.argument("job")
def wait(job: str) -> None:
    """Wait for a job to end; exit with 1 unless it is done."""
    showing.tell_summary(_handle(job).result(progress=True).status)


@click.command()
@click.argument("job")
@showing.output_options
def fetch(job: str, output: Path | None, format: str, certificate: Path | None) -> None:
    """Print or save a job's output, waiting for it if need be."""
    showing.check_new(output, certificate)
    showing.deliver(_handle(job).result(progress=True), output, format, certificate)


@click.command()
@click.argument("job")
def logs(job: str) -> None:
    """Print what a job's tasks printed, and why it failed."""
    handle = _handle(job)
    for entry in showing.distinct(handle.logs()):
        source = f"{entry.task} on {entry.host}" if entry.host else entry.task
        for line in entry.text.splitlines():
            click.echo(f"[{source}] {line}")
    if error := handle.status().error:
        click.echo(error)


@click.command()
@click.argument("job")
def cancel(job: str) -> None:
    """Stop a job."""
    ended = _handle(job).cancel()
    if ended.state != "cancelled":
        raise BitdewError(f"job {ended.id} had already ended: it is {ended.state}")
    tell(f"job {ended.id} is cancelled")


@click.command()
@click.argument("job")
def forget(job: str) -> None:
    """Remove an ended job, with its output and logs, from the master."""
    _handle(job).forget()


@click.command()
@click.argument("job")
def keep(job: str) -> None:
    """Keep an ended job, with its output and logs, until it is forgotten by hand."""
    _handle(job).keep()


COMMANDS = [jobs, status, wait, fetch, logs, cancel, forget, keep]
