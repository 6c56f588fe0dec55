"""Empties a folder that a job's code has used."""

import os
import shutil
from pathlib import Path


def clear(folder: Path) -> None:
    """It may be missing, or hold read-only folders and files, as an unpacked archive does."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, folders, files in os.walk(folder):
            for path in (Path(parent, name) for name in folders + files):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)
    folder.mkdir()
