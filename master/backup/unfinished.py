"""The mark of a home into which a restore has begun."""

from pathlib import Path

from bitdew.errors import BitdewError

MARK = "restoring"


def check_finished(home: Path) -> None:
    if (home / MARK).exists():
        raise BitdewError(f"the restore into {home} did not finish: run `bitdew restore` again")
