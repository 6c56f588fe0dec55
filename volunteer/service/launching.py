"""What a service manager starts. Options and proxies stay in a private file, not in its units."""

import os
import sys
from pathlib import Path

from msgspec import Struct

from bitdew.wire import credentials

LAUNCH_FILE = "service.json"
FAILURE_FILE = "service-failure.txt"
_FINAL = 78


class Launch(Struct, frozen=True):
    options: list[str]
    proxies: dict[str, str]


def main(home: Path) -> int:
    """0 unless another try could help, since launchd tells no other status apart."""
    from volunteer import cli

    if not (home / LAUNCH_FILE).exists():  # the machine has left its grid
        return 0
    launch = credentials.load(home / LAUNCH_FILE, Launch)
    os.environ.update(launch.proxies, BITDEW_VOLUNTEER_HOME=str(home))
    sys.argv[1:] = ["run", *launch.options]
    try:
        cli.main()
    except SystemExit as end:
        return int(end.code not in (None, 0, _FINAL))
    return 0
