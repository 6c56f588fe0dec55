"""Where the passphrase comes from. It is never an argument, which other users could see."""

import codecs
import os
import re
import sys
from pathlib import Path

import click

from bitdew.errors import BitdewError

VARIABLE = "BITDEW_BACKUP_PASSPHRASE"
_LONGEST_FILE = 4096


def ask(path: Path | None, new: bool) -> str:
    """Space around it does not count, since editors and shells add and drop that unseen."""
    if path:
        return _read(path)
    if typed := os.environ.get(VARIABLE, "").strip():
        return typed
    if not sys.stdin.isatty():
        raise BitdewError(f"backups are encrypted: give --passphrase-file, or set {VARIABLE}")
    prompt = "A passphrase for this place (keep it off this machine)" if new else "Passphrase"
    return str(click.prompt(prompt, hide_input=True, confirmation_prompt=new, err=True)).strip()


def _read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_LONGEST_FILE + 1)
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig").strip()
    except UnicodeDecodeError:
        raise BitdewError(f"{path} is not text in UTF-8") from None
    if len(content) > _LONGEST_FILE or not re.fullmatch(r"[^\0-\x1f]+", text):
        raise BitdewError(f"{path} must hold the passphrase alone, as one line of text in UTF-8")
    return text
