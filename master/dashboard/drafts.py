"""The files of a job on their way from the page, and their submission."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from bitdew.client.homes import LOGIN_FILE
from bitdew.data.manifests import SCHEME
from bitdew.errors import BitdewError
from bitdew.wire import credentials

Option = Literal[
    "range",
    "certify",
    "quorum",
    "param",
    "chunk-size",
    "chunk-records",
    "task-timeout",
    "deadline",
    "max-cost",
]


class Order(Struct, forbid_unknown_fields=True):
    """Files are named as they were sent. The options are those of `bitdew submit`."""

    job: str
    inputs: list[str] = []
    stored: list[str] = []
    files: list[str] = []
    options: list[tuple[Option, str]] = []


class Drafts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, Path] = {}

    def begin(self) -> str:
        draft = secrets.token_hex(8)
        (self._folder / draft / "files").mkdir(parents=True)
        self._open[draft] = self._folder / draft
        return draft

    def add(self, draft: str, name: str, content: Iterable[bytes]) -> None:
        try:
            with (self._find(draft) / "files" / _plain(name)).open("xb") as file:
                file.writelines(content)
        except FileExistsError:
            raise BitdewError(f"two files are named {name}") from None

    def submit(self, draft: str, order: Order, login: credentials.Login) -> str:
        """By the command, as loading a job file runs it, and that must not touch this process."""
        home = self._find(draft)
        credentials.save(home / LOGIN_FILE, login)
        argv = [sys.executable, "-P", "-m", "master", "submit", "--detach"]
        argv += (f"--{option}={value}" for option, value in order.options)
        argv += (f"--file=./{_plain(name)}" for name in order.files)
        argv += (f"./{_plain(name)}" for name in (order.job, *order.inputs))
        argv += (SCHEME + name.removeprefix(SCHEME) for name in order.stored)
        done = subprocess.run(
            argv,
            cwd=home / "files",
            env=os.environ | {"BITDEW_HOME": str(home), "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode or not done.stdout.strip():
            said = done.stderr.strip().removeprefix("bitdew: ")
            raise BitdewError(said or "the job file ended the program that loaded it")
        return done.stdout.split()[-1]

    def discard(self, draft: str) -> None:
        shutil.rmtree(self._find(draft))
        del self._open[draft]

    def _find(self, draft: str) -> Path:
        if draft not in self._open:
            raise BitdewError("there is no such draft")
        return self._open[draft]


def _plain(name: str) -> str:
    if name in ("", "..") or "\0" in name or Path(name).name != name:
        raise BitdewError(f"{name!r} is not the name of a file")
    return name
