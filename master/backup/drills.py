"""The mark of a home that was restored beside its running master, and must not act for it."""

from pathlib import Path

from bitdew.errors import BitdewError

MARK = "drill"


def check_real(home: Path, harm: str) -> None:
    if (home / MARK).exists():
        raise BitdewError(
            f"this grid was restored with --drill, and would {harm}: "
            f"remove {home / MARK} only if the real master is gone for good"
        )
