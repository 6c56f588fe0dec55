"""The `bitdew` command. Each command imports what it needs, so that `--help` is quick."""

import click

from bitdew import commands
from master.cli import (
    backups,
    dashboard,
    data,
    debugging,
    hadoop,
    jobs,
    monitoring,
    operating,
    renting,
    simulating,
    streaming,
    submitting,
    verifying,
)


@click.group(
    commands=[
        *submitting.COMMANDS,
        *streaming.COMMANDS,
        *jobs.COMMANDS,
        *debugging.COMMANDS,
        *verifying.COMMANDS,
        *dashboard.COMMANDS,
        *data.COMMANDS,
        *operating.COMMANDS,
        *backups.COMMANDS,
        *hadoop.COMMANDS,
        *monitoring.COMMANDS,
        *renting.COMMANDS,
        *simulating.COMMANDS,
    ]
)
@click.version_option(package_name="bitdew")
def cli() -> None:
    """MapReduce with certified results on volunteers' desktops."""


def main() -> None:
    commands.run(cli, "bitdew")
