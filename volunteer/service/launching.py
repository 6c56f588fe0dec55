"""What a service manager starts. Options and proxies stay in a private file, not in its units."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import click
from msgspec import Struct

from bitdew.errors import BitdewError
from bitdew.wire import credentials

LAUNCH_FILE = "service.json"
FAILURE_FILE = "service-failure.txt"
NO_RESTART = 78


class Launch(Struct, frozen=True):
    options: list[str]
    variables: dict[str, str]


def network_variables() -> dict[str, str]:
    """How this shell reaches the outside, which a service manager would not know."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or name.startswith(("SSL_CERT_", "BITDEW_INDEX"))
    }


def main(home: Path) -> int:
    try:
        return _run(home)
    except click.ClickException as error:
        # launchd starts again after any status but 0.
        problem, status = error.format_message(), 0 if sys.platform == "darwin" else NO_RESTART
    except (BitdewError, OSError) as error:
        problem, status = str(error), 1
    with suppress(OSError):
        credentials.write_private(home / FAILURE_FILE, problem.encode(errors="replace"))
    click.echo(problem, err=True)
    return status


def _run(home: Path) -> int:
    from volunteer.cli import cli

    if not (home / LAUNCH_FILE).exists():  # the owner has deleted the home
        return 0
    launch = credentials.load(home / LAUNCH_FILE, Launch)
    os.environ.update(launch.variables, BITDEW_VOLUNTEER_HOME=str(home))
    return cli.main(["run", *launch.options], standalone_mode=False) or 0
