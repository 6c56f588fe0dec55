"""policy.toml, and the copy of its last good version that stands in while it has a mistake."""

import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bitdew import limits
from bitdew.errors import BitdewError, shorten
from volunteer import control
from volunteer.policy.settings import SETTINGS, BadSetting, checked, name_of

_LARGEST = 64 * limits.KIB
_HEADING = """\
# When this machine works for its grid, and how much it gives. Changes apply within seconds.
# After a mistake the last good policy stays in force, and `bitdew-volunteer status` names the line.
"""


def template() -> str:
    return _HEADING + "".join(
        f"\n# {setting.comment}\n# Give {setting.forms}.\n{name} = {json.dumps(setting.default)}\n"
        for name, setting in SETTINGS.items()
    )


def parse(text: str, path: Path) -> dict[str, object]:
    try:
        return checked(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else len(text.splitlines())
        if problem.startswith(("Invalid value", "Expected newline")):
            problem = 'all but whole numbers, true and false need plain quotes, like "3m",'
        problem = problem.replace("Cannot overwrite a value", "this is set twice")
        problem += f" in {shorten(''.join(text.splitlines()[line - 1 : line]), 80)!r}"
    except RecursionError:
        line, problem = 1, "lists are nested too deeply"
    except BadSetting as error:
        start = rf"""^[ \t\[]*["']?{re.escape(error.key)}["']?[ \t]*[=.\]]"""
        found = re.search(start, text, re.MULTILINE)
        line, problem = text.count("\n", 0, found.start() if found else 0) + 1, str(error)
    raise BitdewError(f"{path}, line {line}: {problem}")


def _read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise BitdewError(f"{path} is larger than {_LARGEST // limits.KIB} KiB")
    try:
        return "\n".join(content.decode("utf-8-sig").splitlines()) + "\n"
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BitdewError(f"{path}, line {line}: save the file as UTF-8") from None


class PolicyFile:
    def __init__(self, home: Path) -> None:
        self.path = home / control.POLICY_FILE
        self._good = home / control.GOOD_POLICY_FILE
        self.values: dict[str, object] = {}
        self.mistake: str | None = None
        with suppress(BitdewError, OSError):
            self.values = parse(_read(self._good), self._good)
        self._loaded = self._seen = control.stamp(self.path)
        if self._loaded:
            self._load()
        else:
            self.values = {}

    def create(self) -> None:
        if not self.path.exists():
            control.publish(self.path, template().encode())

    def refresh(self) -> bool:
        """Read the file if it has changed and is at rest: an editor may be half way through it."""
        before, self._seen = self._seen, control.stamp(self.path)
        if self._seen == self._loaded or self._seen != before:
            return False
        self._loaded = self._seen
        self._load()
        return True

    def change(self, changes: Mapping[str, object]) -> None:
        """Set some values, and keep the rest of the file as it is."""
        import tomlkit

        changes = checked(changes)
        self.create()
        text = _read(self.path)
        try:
            document = tomlkit.parse(text)
        except tomlkit.exceptions.TOMLKitError:
            raise BitdewError(self.mistake) from None
        spellings = {}
        for key in document:
            with suppress(BadSetting):
                spellings[name_of(key)] = key
        for name, value in changes.items():
            document[spellings.get(name, name)] = value
        text = tomlkit.dumps(document)
        self.values, self.mistake = parse(text, self.path), None
        control.publish(self.path, text.encode())
        control.publish(self._good, text.encode())

    def _load(self) -> None:
        try:
            text = _read(self.path) if self._loaded else ""
            self.values, self.mistake = parse(text, self.path), None
        except BitdewError as error:
            self.mistake = str(error)
        except OSError as error:
            self.mistake = f"{self.path}: {error.strerror}"
        else:
            with suppress(OSError):  # a full disk must not stop the policy from applying
                control.publish(self._good, text.encode())
