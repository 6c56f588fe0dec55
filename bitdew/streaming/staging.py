"""Turns Hadoop streaming's arguments into a job file and side files, in a folder."""

import codecs
import os
import re
import shlex
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from blake3 import blake3

from bitdew.client import homes
from bitdew.client.inputs import Source, user_path
from bitdew.data.manifests import SCHEME
from bitdew.errors import BitdewError
from bitdew.streaming.job import Streaming
from bitdew.wire.credentials import write_private

_HEAD_BYTES = 1024
_JAVA_CLASS = re.compile(r"([a-z]\w*\.){2,}[A-Z]\w*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_SHELL_SYNTAX = re.compile(r"\s(\|\|?|&&|>>?|2>|<)\s+[\w./]")
_INTERPRETER = re.compile(r"(python|perl|ruby|Rscript|node|php|sh|bash|[gm]?awk)[\d.]*")
_NOT_FOR_SH = (".py", ".pl", ".rb", ".r", ".js", ".php", ".awk")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


def local(flag: str, name: str) -> str:
    name = re.sub(r"^file:(//)?(?=/)", "", name)
    if re.match(r"[a-zA-Z][\w+.-]+://", name):
        raise BitdewError(f"{flag} {name}: only paths on this machine are supported")
    return name


def input_paths(given: Iterable[str]) -> Iterator[str]:
    """Hadoop's lists with commas, and its globs with braces."""
    for each in given:
        if os.path.lexists(each):
            yield each
        elif len(listed := _COMMA_OUTSIDE_BRACES.split(each)) > 1:
            yield from input_paths(listed)
        elif found := _BRACES.search(each):
            before, after = each[: found.start()], each[found.end() :]
            yield from input_paths(before + choice + after for choice in found[1].split(","))
        else:
            yield each if each.startswith(SCHEME) else local("-input", each)


class Stage:
    def __init__(self, folder: Path) -> None:
        self._code, self._side = folder / "code", folder / "side"
        self._side.mkdir()
        self._names: dict[Path, str] = {}

    @property
    def side_files(self) -> list[Path]:
        return sorted(self._side.iterdir())

    def add_file(self, flag: str, entry: str) -> None:
        """`entry` is PATH or PATH#NAME."""
        path, target = self._place(flag, entry)
        if not target.exists():
            target.symlink_to(path, path.is_dir())
        self._names.setdefault(path, target.name)

    def add_archive(self, flag: str, entry: str) -> None:
        path, target = self._place(flag, entry)
        if target.is_symlink():
            raise BitdewError(f"{flag} {entry}: two side files are named {target.name}")
        try:
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    for member in archive.infolist():
                        unpacked = Path(archive.extract(member, target))
                        unpacked.chmod(unpacked.stat().st_mode | member.external_attr >> 16 & 0o111)
            else:
                with tarfile.open(path) as tar:
                    tar.extractall(target, filter="data")
        # zipfile raises RuntimeError for a password, or for a compression that it lacks.
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            why = "not a zip, jar or tar file" if isinstance(error, tarfile.ReadError) else error
            raise BitdewError(f"{flag} {path}: cannot unpack it: {why}") from None

    def command(self, flag: str, text: str) -> list[str]:
        """Its words. Call it when all side files have been added."""
        if text.strip().lower() == "aggregate" or _JAVA_CLASS.fullmatch(text.strip()):
            raise BitdewError(f"{flag} {text}: Java classes are not supported; give a command")
        if found := _SHELL_SYNTAX.search(_QUOTED.sub("_", text)):
            raise BitdewError(
                f"{flag}: commands run without a shell; for {found[1]}, use sh -c '...'"
            )
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            words = [self._on_a_host(word) for word in lexer]
        except ValueError:
            raise BitdewError(f"{flag}: a quote is never closed in {text}") from None
        if not words or not words[0]:
            raise BitdewError(f"{flag} is empty")
        return self._runnable(flag, words)

    def job_file(
        self,
        commands: Mapping[str, list[str]],
        settings: Mapping[str, str],
        env: Mapping[str, str],
        *,
        reusable: bool,
    ) -> Path:
        """Named as the job is to be. The user's text is in it only as Python's own literals."""
        job = Streaming(**commands, settings=settings, env=env, reusable=reusable)
        arguments = {**commands, "settings": dict(settings), "env": dict(env), "reusable": reusable}
        lines = [
            "from bitdew.streaming.job import Streaming\n",
            "job = Streaming(",
            *(f"    {name}={value!a}," for name, value in arguments.items()),
            ")\n",
        ]
        text, folder = "\n".join(lines).encode(), self._code
        if reusable:  # a private grid keeps results by the job file's path
            folder = homes.home() / "reuse" / "streaming" / blake3(text).hexdigest(8)
        path = folder / re.sub(r"[^\w,+=-]+", "_", job.settings.name)[:60]
        write_private(path, text)
        return path

    def _place(self, flag: str, entry: str) -> tuple[Path, Path]:
        name, _, alias = (entry, "", "") if os.path.lexists(entry) else entry.partition("#")
        if not name:
            raise BitdewError(f"{flag} has an empty name")
        path = _absolute(Source.at(user_path(local(flag, name))).path)
        if alias in (".", "..") or "/" in alias or os.sep in alias:
            raise BitdewError(f"{flag} {entry}: what follows # must be a plain name")
        target = self._side / (alias or path.name)
        if target.exists() and not target.samefile(path):
            raise BitdewError(f"{flag} {entry}: two side files are named {target.name}")
        return path, target

    def _on_a_host(self, word: str) -> str:
        """A path to a side file on this machine stands for the copy that hosts get."""
        return self._names.get(_absolute(Path(word)), word) if "/" in word else word

    def _runnable(self, flag: str, words: list[str]) -> list[str]:
        name = words[0]
        program = self._side / name
        if _INTERPRETER.fullmatch(Path(name).name):
            script = next((word for word in words[1:] if not word.startswith("-")), "")
            if "." in script and self._is_left_behind(script):
                raise _not_sent(flag, script)
        if Path(name).is_absolute() or ".." in Path(name).parts:
            return words
        if not program.is_file():
            if self._is_left_behind(name) and ("/" in name or not shutil.which(name)):
                raise _not_sent(flag, name)
            return words
        with program.open("rb") as file:
            first = file.readline(_HEAD_BYTES)
        is_text = b"\0" not in first
        if first.startswith(codecs.BOM_UTF8) or (is_text and b"\r" in first):
            raise BitdewError(
                f"{flag}: {name} cannot be run with a byte-order mark or Windows line ends: "
                "save it without them"
            )
        if is_text and not first.startswith(b"#!"):
            if program.suffix.lower() in _NOT_FOR_SH:
                raise BitdewError(
                    f"{flag}: the first line of {name} does not begin with #!: add such a line, "
                    "or put the interpreter before the name"
                )
            return ["sh", *words]
        if not os.access(program, os.X_OK):  # Hadoop makes it so, and a sandbox may not
            if len(Path(name).parts) > 1 and (self._side / Path(name).parts[0]).is_symlink():
                raise BitdewError(f"{flag}: {name} is not executable: run chmod +x on it")
            content = program.read_bytes()
            program.unlink()
            program.write_bytes(content)
            program.chmod(0o755)
        return words

    def _is_left_behind(self, name: str) -> bool:
        """os.path is not upset by a word that is too long for a name, such as an awk program."""
        return os.path.isfile(name) and not os.path.exists(self._side / name)  # noqa: PTH110, PTH113


def _not_sent(flag: str, name: str) -> BitdewError:
    return BitdewError(f"{flag}: hosts do not have {name}; send it with -file {name}")


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its name
