"""Commands that show the grid, or one job, in a browser."""

from pathlib import Path

import click

from master.cli import showing


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A free one by default.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def dashboard(port: int, no_browser: bool) -> None:
    """Open a live page about the grid, for this machine alone."""
    from master.dashboard.launching import launch

    launch(port, browser=not no_browser)


@click.command()
@click.argument("job")
@click.option("-o", "--output", type=Path, required=True, metavar="FILE", help="A new HTML file.")
def report(job: str, output: Path) -> None:
    """Write one page with a job's timeline and how its results were checked."""
    from bitdew.client.grid import Grid
    from master.dashboard.report import fetch, render

    showing.check_new(output)
    grid = Grid()
    page = render(fetch(grid.api, grid.job(job).status().id))
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(page)


COMMANDS = [dashboard, report]
