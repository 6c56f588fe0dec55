"""The grid as an fsspec file system: `bitdew://PATH`."""

import datetime
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from glob import has_magic
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike

from bitdew import limits
from bitdew.blobs import bulk, moves
from bitdew.blobs.blob import Blob, read_range
from bitdew.blobs.files import PATIENCE, Files, as_bytes, check_chunk_size, file_path
from bitdew.blobs.snapshots import Location, Snapshot
from bitdew.blobs.streams import Reader, Writer, open_for_update
from bitdew.client import homes
from bitdew.data import paths
from bitdew.data.errors import Exists, Invalid, IsAFolder, Missing, NotAFolder
from bitdew.wire.credentials import Login
from bitdew.wire.files import DEFAULT_CHUNK_BYTES, FileInfo, Mode, VersionInfo

_WRITE_MODES = {"wb": Mode.REPLACE, "xb": Mode.CREATE, "ab": Mode.APPEND}
_PIPE_MODES = {"overwrite": Mode.REPLACE, "create": Mode.CREATE, "append": Mode.APPEND}


def _mode(modes: dict[str, Mode], given: str) -> Mode:
    if given not in modes:
        raise Invalid(f"the mode {given!r} is not known")
    return modes[given]


class BitdewFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The namespace of the user who is logged in. It caches no listings."""

    protocol = "bitdew"
    cachable = False  # the login may have changed; connections are shared all the same

    def __init__(
        self,
        login: Login | None = None,
        chunk_size: int | None = None,
        patience: float = PATIENCE,
        **options: Any,
    ) -> None:
        """`chunk_size` is for new files; `patience` is the seconds to wait for an absent master."""
        super().__init__(**options)
        self.files = Files.of(login or homes.current_login(), patience)
        self._chunk_size = check_chunk_size(chunk_size)
        self._gathered = threading.local()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        names = super()._strip_protocol(path).split("/")
        return "/".join(name for name in names if name not in ("", "."))

    @staticmethod
    def details(info: FileInfo) -> dict[str, Any]:
        return {
            "name": paths.decode(info.path),
            "type": "file" if info.version else "directory",
            "size": info.size if info.version else 0,
            "mtime": info.modified,
            "id": info.id,
            "version": info.version,
            "chunk_size": info.chunk_size,
            "executable": info.executable,
            "total_size": info.size,
            "files": info.files,
        }

    def info(self, path: str, version: int | None = None, **_: Any) -> dict[str, Any]:
        return self.details(self.files.info(self._strip_protocol(path), version))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        found = map(self.details, self.files.listing(self._strip_protocol(path)))
        return list(found) if detail else [each["name"] for each in found]

    # The base class's would take a master that is away for a path that is missing.
    def exists(self, path: str, **_: Any) -> bool:
        return self._look_up(path) is not None

    def isdir(self, path: str) -> bool:
        return (info := self._look_up(path)) is not None and not info.version

    def isfile(self, path: str) -> bool:
        return (info := self._look_up(path)) is not None and bool(info.version)

    def glob(self, path: str, maxdepth: int | None = None, **more: Any) -> Any:
        """A name such as `report[1].csv` stands for itself, if there is such a file."""
        if has_magic(path) and (info := self._look_up(path)):
            found = {paths.decode(info.path): self.details(info)}
            return found if more.get("detail") else list(found)
        return super().glob(path, maxdepth, **more)

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def du(self, path: str, total: bool = True, maxdepth: int | None = None, **more: Any) -> Any:
        if total and maxdepth is None:
            return self.info(path)["total_size"]
        return super().du(path, total, maxdepth, **more)

    def blob(self, path: str) -> Blob:
        return Blob.open(self.files, self._strip_protocol(path))

    def versions(self, path: str) -> list[VersionInfo]:
        return self.files.versions(self._strip_protocol(path))

    def locations(
        self, path: str, start: int = 0, end: int | None = None, version: int | None = None
    ) -> list[Location]:
        """Who holds each part of a range."""
        snapshot = Snapshot.glance(self.files, self._strip_protocol(path), version)
        return snapshot.locations(*slice(start, end).indices(snapshot.size)[:2])

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self.files.make_folder(self._strip_protocol(path), exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        if self.isfile(path):
            raise NotAFolder(f"{path} is a file, not a folder")
        self.files.remove(self._strip_protocol(path))

    def rm_file(self, path: str) -> None:
        self.files.remove(self._strip_protocol(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            return super().rm(path, recursive, maxdepth)  # type: ignore[no-any-return]
        for each in reversed(self.expand_path(path)):
            self.files.remove(each, recursive=recursive)
        return None

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self.files.copy(self._strip_protocol(path1), self._strip_protocol(path2), replace=True)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: Any = None, **more: Any
    ) -> None:
        """A rename for each source. The base class would copy, and then remove the copies too."""
        if maxdepth is not None:
            raise Invalid("mv takes no maxdepth: a folder moves whole")
        for source, target in moves.plan(self, path1, path2, recursive=recursive):
            self.files.move(source, target, replace=True)

    def touch(self, path: str, truncate: bool = True, **_: Any) -> None:
        path = self._strip_protocol(path)
        self.files.write(path, Mode.REPLACE if truncate else Mode.ENSURE, b"")
        if not truncate:
            self.files.touch(path, time.time())

    def cat_file(
        self,
        path: str,
        start: int | None = None,
        end: int | None = None,
        version: int | None = None,
        **_: Any,
    ) -> bytes:
        wanted, path = slice(start, end), self._strip_protocol(path)
        return read_range(self.files, path, version, lambda size: wanted.indices(size)[:2])

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **more: Any) -> Any:
        wanted = self.expand_path(path, recursive=recursive)
        if more or (wanted == [self._strip_protocol(path)] and not isinstance(path, list)):
            return super().cat(path, recursive, on_error, **more)
        found: dict[str, Any] = {}
        for each, content in bulk.read_small(self.files, wanted):
            try:
                found[each] = self.cat_file(each) if content is None else content
            except OSError as error:
                if on_error == "raise" and not (recursive and isinstance(error, IsAFolder)):
                    raise
                if on_error == "return":
                    found[each] = error
        return {each: found[each] for each in wanted if each in found}

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **more: Any) -> None:
        self._write([(self._strip_protocol(path), as_bytes(value))], mode, **more)

    def pipe(self, path: Any, value: Any = None, mode: str = "overwrite", **more: Any) -> None:
        given = path if isinstance(path, dict) else {path: value}
        self._write(
            [(self._strip_protocol(p), as_bytes(v)) for p, v in given.items()], mode, **more
        )

    def put_file(
        self, lpath: Any, rpath: str, callback: Any = None, mode: str = "overwrite", **more: Any
    ) -> None:
        if not self._gather((self._strip_protocol(rpath), os.fspath(lpath))):
            self._write([(self._strip_protocol(rpath), os.fspath(lpath))], mode, **more)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        mode: str = "overwrite",
        **more: Any,
    ) -> None:
        with self._gathering() as sources:
            super().put(lpath, rpath, recursive, maxdepth=maxdepth)
        callback.set_size(len(sources))
        self._write(sources, mode, **more)
        callback.absolute_update(len(sources))

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Any = None, outfile: Any = None, **more: Any
    ) -> None:
        if self._gather((self._strip_protocol(rpath), lpath)):
            return
        if outfile := outfile or (lpath if isfilelike(lpath) else None):
            with self.open(rpath, **more) as file:
                shutil.copyfileobj(file, outfile, DEFAULT_CHUNK_BYTES)
        elif self.isdir(rpath):
            Path(lpath).mkdir(parents=True, exist_ok=True)
        else:
            with self.open(rpath, **more) as file, _created(lpath) as copy:
                copy.writelines(file.raw.snapshot.stream(0, file.size))

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **more: Any,
    ) -> None:
        with self._gathering() as pairs:
            super().get(rpath, lpath, recursive, maxdepth=maxdepth)
        callback.set_size(len(pairs))
        targets: dict[str, list[Any]] = {}
        for source, target in pairs:
            targets.setdefault(source, []).append(target)
        contents = (
            dict.fromkeys(targets).items() if more else bulk.read_small(self.files, [*targets])
        )
        for source, content in contents:
            for target in callback.wrap(targets[source]):
                if content is None:
                    self.get_file(source, target, **more)
                else:
                    with _created(target) as copy:
                        copy.write(content)

    def _open(
        self,
        path: str,
        mode: str = "rb",
        autocommit: bool = True,
        version: int | None = None,
        chunk_size: int | None = None,
        **_: Any,
    ) -> Any:
        if mode == "rb":
            return Reader(Snapshot.open(self.files, path, version), path)
        if version is not None:
            raise Invalid("a version cannot be changed: a write makes the next")
        if mode in ("r+b", "rb+") and autocommit:
            return open_for_update(self.files, path)
        how, old = _mode(_WRITE_MODES, mode), self._look_up(paths.decode(file_path(path)))
        if old and how is Mode.CREATE:
            raise Exists(f"there is already data named {path}")
        if old and not old.version:
            raise IsAFolder(f"{path} is a folder")
        size = check_chunk_size(chunk_size) or self._chunk_size_for(old) or DEFAULT_CHUNK_BYTES
        if how is Mode.APPEND and not old and autocommit:
            self.files.write(path, Mode.ENSURE, b"", chunk_size=size)
        start = old.size if old and how is Mode.APPEND else 0
        return Writer(self.files, path, how, size, start, autocommit=autocommit)

    def _look_up(self, path: str) -> FileInfo | None:
        try:
            return self.files.info(self._strip_protocol(path))
        except (Missing, Invalid, IsAFolder):
            return None

    def _chunk_size_for(self, old: FileInfo | None) -> int | None:
        return (old and old.chunk_size) or self._chunk_size

    def _write(
        self,
        sources: list[tuple[str, bulk.Source]],
        mode: str,
        chunk_size: int | None = None,
        **_: Any,
    ) -> None:
        if self._intrans:
            for path, source in sources:
                self._write_in_transaction(path, source, _mode(_PIPE_MODES, mode), chunk_size)
            return
        if chunk_size is None and len(sources) == 1:
            path, source = sources[0]
            if isinstance(source, str) or len(source) > limits.INLINE_BYTES:
                chunk_size = self._chunk_size_for(self._look_up(path))
        bulk.write(self.files, sources, _mode(_PIPE_MODES, mode), chunk_size or self._chunk_size)

    def _write_in_transaction(
        self, path: str, source: bulk.Source, how: Mode, chunk_size: int | None
    ) -> None:
        mode = next(mode for mode, each in _WRITE_MODES.items() if each is how)
        if isinstance(source, bytes):
            with self.open(path, mode, chunk_size=chunk_size) as file:
                file.write(source)
        elif Path(source).is_dir():
            self.makedirs(path, exist_ok=True)
        else:
            with (
                Path(source).open("rb") as local,
                self.open(path, mode, chunk_size=chunk_size) as f,
            ):
                shutil.copyfileobj(local, f, DEFAULT_CHUNK_BYTES)

    @contextmanager
    def _gathering(self) -> Iterator[list[Any]]:
        """fsspec works out which file goes where; they are then moved together."""
        self._gathered.pairs = []
        try:
            yield self._gathered.pairs
        finally:
            del self._gathered.pairs

    def _gather(self, pair: tuple[str, Any]) -> bool:
        if (pairs := getattr(self._gathered, "pairs", None)) is not None:
            pairs.append(pair)
        return pairs is not None


def _created(path: Any) -> Any:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path).open("wb")
