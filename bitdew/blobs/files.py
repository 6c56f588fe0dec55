"""The calls about folders and files. Paths are taken literally, and each change happens once."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count

from msgspec import structs

from bitdew import limits
from bitdew.client.putting import ManifestBuilder
from bitdew.client.transport import Transport, Upload
from bitdew.data import paths
from bitdew.data.errors import Exists, Invalid, IsAFolder, UploadLost
from bitdew.data.manifests import Manifest
from bitdew.errors import BitdewError
from bitdew.jobs.job import check_whole
from bitdew.wire.credentials import Login
from bitdew.wire.files import (
    DEFAULT_CHUNK_BYTES,
    PAGE,
    Attempt,
    FileInfo,
    Listing,
    Lookup,
    Mode,
    Move,
    Removal,
    Touch,
    VersionInfo,
    Write,
    Written,
)

PATIENCE = 60.0
_UPLOAD_TRIES = 5

_idle_writers: defaultdict[int, list[tuple[str, Iterator[int]]]] = defaultdict(list)  # by process


@contextmanager
def _attempt() -> Iterator[Attempt]:
    idle = _idle_writers[os.getpid()]
    try:
        writer, numbers = idle.pop()
    except IndexError:
        writer, numbers = secrets.token_hex(12), count()
    try:
        yield Attempt(writer, next(numbers))
    finally:
        idle.append((writer, numbers))


@lru_cache(maxsize=16)
def _shared_transport(login: Login, patience: float, process: int) -> Transport:
    """A forked process must not use its parent's connections."""
    return Transport(login, 0 if login.temporary else patience)


def check_number(name: str, value: int, low: int, high: int) -> int:
    try:
        return check_whole(name, value, low, high)
    except BitdewError as error:
        raise Invalid(str(error)) from None


def check_chunk_size(size: int | None) -> int | None:
    if size is None:
        return None
    return check_number("chunk_size", size, limits.KIB, limits.CHUNK_BYTES)


def as_bytes(content: bytes | bytearray | memoryview) -> bytes:
    """A copy if its owner could change it while it is sent."""
    return content if isinstance(content, bytes) else memoryview(content).tobytes()


def normal(path: str) -> bytes:
    return b"/".join(paths.split(paths.encode(path)))


def file_path(path: str) -> bytes:
    if not (found := normal(path)):
        raise IsAFolder("/ is a folder")
    return found


class Files:
    def __init__(self, connect: Callable[[], Transport]) -> None:
        self._connect = connect

    @classmethod
    def of(cls, login: Login, patience: float = PATIENCE) -> "Files":
        return cls(lambda: _shared_transport(login, patience, os.getpid()))

    @property
    def transport(self) -> Transport:
        return self._connect()

    def info(self, path: str, version: int | None = None, lease: str = "") -> FileInfo:
        if version is not None:
            version = check_number("version", version, 0, 1 << 62)
        lookup = Lookup(paths.encode(path), version, lease)
        return self.transport.call("POST", "/files/info", FileInfo, lookup)

    def infos(self, page: list[str]) -> list[FileInfo | None]:
        wanted = list(map(paths.encode, page))
        return self.transport.call("POST", "/files/infos", list[FileInfo | None], wanted)

    def listing(self, path: str, after: str = "") -> Iterator[FileInfo]:
        """What is in a folder, by name, from after a name on; for a file, itself."""
        wanted = Listing(paths.encode(path), paths.encode(after))
        while True:
            page = self.transport.call("POST", "/files/list", list[FileInfo], wanted)
            yield from page
            if len(page) < PAGE:
                return
            wanted.after = page[-1].path.rpartition(b"/")[2]

    def versions(self, path: str) -> list[VersionInfo]:
        return self.transport.call("POST", "/files/versions", list[VersionInfo], paths.encode(path))

    def make_folder(self, path: str, *, exist_ok: bool) -> None:
        if not (folder := normal(path)) and not exist_ok:
            raise Exists("the root exists already")
        if folder:
            self.commit(Mode.ENSURE if exist_ok else Mode.CREATE, Manifest(folders=(folder,)))

    def move(self, source: str, target: str, *, replace: bool = False) -> None:
        self._transfer("/files/move", source, target, replace)

    def copy(self, source: str, target: str, *, replace: bool = False) -> None:
        self._transfer("/files/copy", source, target, replace)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        with _attempt() as attempt:
            removal = Removal(attempt, paths.encode(path), recursive)
            self.transport.call("POST", "/files/remove", Written, removal)

    def touch(self, path: str, modified: float) -> None:
        touch = Touch(paths.encode(path), modified)
        self.transport.call("POST", "/files/touch", type(None), touch)

    def write(
        self, path: str, mode: Mode, content: bytes, offset: int = 0, chunk_size: int | None = None
    ) -> Written:
        def fill(builder: ManifestBuilder) -> list[bytes]:
            builder.write(content)
            builder.end_file(file_path(path))
            return []

        return self.publish(mode, fill, offset, chunk_size)

    def publish(
        self,
        mode: Mode,
        fill: Callable[[ManifestBuilder], list[bytes]],
        offset: int = 0,
        chunk_size: int | None = None,
    ) -> Written:
        """`fill` adds the files and gives the folders; again, if a restart loses the upload."""
        chunk_size, tries = check_chunk_size(chunk_size), count(1)
        while True:
            upload = Upload(self.transport)
            try:
                builder = ManifestBuilder(chunk_size or DEFAULT_CHUNK_BYTES, upload.keep)
                manifest = structs.replace(builder.finish(fill(builder)), chunk_size=chunk_size)
                return self.commit(mode, manifest, upload, offset)
            except BaseException as error:
                upload.abandon()
                if not isinstance(error, UploadLost) or next(tries) == _UPLOAD_TRIES:
                    raise

    def commit(
        self, mode: Mode, manifest: Manifest, upload: Upload | None = None, offset: int = 0
    ) -> Written:
        riders = upload.take_riders() if upload else []
        if upload:
            upload.finish()
        with _attempt() as attempt:
            write = Write(attempt, mode, manifest, offset, upload.name if upload else "", riders)
            return self.transport.call("POST", "/files/write", Written, write)

    def _transfer(self, route: str, source: str, target: str, replace: bool) -> None:
        with _attempt() as attempt:
            move = Move(attempt, paths.encode(source), paths.encode(target), replace)
            self.transport.call("POST", route, Written, move)
