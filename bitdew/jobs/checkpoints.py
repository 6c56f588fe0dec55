"""A checkpoint as chunks. Each is the task's digest and then, except in the first, up to 1 MiB.

first chunk   a Manifest (MessagePack), which lays the other chunks end to end as streams
log           blocks of the pairs emitted so far; it only grows, so its full chunks keep their names
state         one encoded value
held          blocks whose keys are the pairs that `skip_bad` holds back until their record ends
bundle        the contents of one large scratch file, or of several small ones

A checkpoint may come from a stranger: reading one runs no code, and writes only where it is told.
"""

import shutil
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated
from zlib import crc32

from msgspec import Meta, Struct, msgpack

from bitdew import limits
from bitdew.data.manifests import check_relative
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs import bundles
from bitdew.jobs.spec import Checkpoint, Piece
from bitdew.store.spans import Span, open_spans
from certify import receipts

PIECE_BYTES = limits.MIB
_SMALL_FILE_BYTES = 64 * limits.KIB

Stream = tuple[DataChunk, ...]
_Count = Annotated[int, Meta(ge=0)]
_Note = Annotated[str, Meta(max_length=receipts.MAX_NOTE)]


class Bundle(Struct, array_like=True):
    files: list[Piece]
    content: Stream


class Inside(Struct, array_like=True):
    """A place within a record."""

    state: Stream
    counters: dict[str, int]
    held: Stream
    folders: list[str]
    bundles: list[Bundle]


class Manifest(Struct, array_like=True):
    done: _Count  # records
    counters: dict[str, int]  # to go back to if the next record is skipped
    skipped: Annotated[list[tuple[_Note, _Note]], Meta(max_length=receipts.MAX_SKIPPED)]
    log: Stream
    inside: Inside | None

    def parts(self) -> list[DataChunk]:
        streams = [self.log]
        if inside := self.inside:
            streams += inside.state, inside.held, *(bundle.content for bundle in inside.bundles)
        return [chunk for stream in streams for chunk in stream]


def check_size(size: int, chunks: int = 0) -> None:
    if size > limits.CHECKPOINT_BYTES or chunks > limits.CHECKPOINT_CHUNKS:
        raise BitdewError(
            f"it would exceed {limits.CHECKPOINT_BYTES // limits.MIB} MiB "
            f"or {limits.CHECKPOINT_CHUNKS} chunks"
        )


def check_chunks(chunks: Stream) -> None:
    check_size(sum(chunk.size for chunk in chunks), len(chunks))
    if any(len(chunk.id) != 64 or chunk.size > limits.CHUNK_BYTES for chunk in chunks):
        raise BitdewError("it would have an oversized chunk")


class Cutting:
    """A stream that is being written."""

    def __init__(self, shelf: "Shelf") -> None:
        self._shelf = shelf
        self._tail = bytearray()
        self.full: list[DataChunk] = []
        self.size = 0

    def write(self, content: bytes) -> None:
        self.size += len(content)
        check_size(self.size)
        self._tail += content
        while len(self._tail) >= PIECE_BYTES:
            self.full.append(self._shelf.put(bytes(self._tail[:PIECE_BYTES])))
            del self._tail[:PIECE_BYTES]

    def so_far(self) -> Stream:
        return (*self.full, self._shelf.put(bytes(self._tail))) if self._tail else (*self.full,)


class Shelf:
    """A folder with the chunks of a task's latest checkpoint, each under its name."""

    def __init__(self, folder: Path, salt: bytes) -> None:
        self._folder = folder
        self._salt = salt
        self._names: set[str] = set()

    def put(self, payload: bytes) -> DataChunk:
        content = self._salt + payload
        chunk = DataChunk.of(content)
        if chunk.id not in self._names:
            self._folder.mkdir(exist_ok=True)
            path = self._folder / chunk.id
            try:
                path.write_bytes(content)
            except OSError as error:
                path.unlink(missing_ok=True)
                raise OSError(error.errno, error.strerror, str(path)) from None
            self._names.add(chunk.id)
        return chunk

    def keep_only(self, chunks: Iterable[DataChunk]) -> None:
        for name in self._names - {chunk.id for chunk in chunks}:
            (self._folder / name).unlink(missing_ok=True)
            self._names.remove(name)

    def spans(self, stream: Stream) -> list[Span]:
        start = len(self._salt)
        return [Span(str(self._folder / chunk.id), start, chunk.size - start) for chunk in stream]

    def seal(self, manifest: Manifest, seconds: float) -> Checkpoint:
        parts = manifest.parts()
        check_size(sum(chunk.size for chunk in parts))
        chunks = (self.put(msgpack.encode(manifest)), *dict.fromkeys(parts))
        check_chunks(chunks)
        return Checkpoint(chunks, min(seconds, 1e9))

    def take_in(self, checkpoint: Checkpoint, spans: dict[str, Span]) -> Manifest:
        """Copies the chunks, which the store may evict while the task runs."""
        check_chunks(checkpoint.chunks)
        for chunk in checkpoint.chunks:
            with open_spans(spans[chunk.id]) as stream:
                salt, payload = stream.read(len(self._salt)), stream.read(chunk.size)
            if salt != self._salt or self.put(payload) != chunk:
                raise BitdewError("it belongs to another task")
        with open_spans(*self.spans(checkpoint.chunks[:1])) as stream:
            manifest = msgpack.decode(stream.read(), type=Manifest)
        parts = manifest.parts()
        check_size(sum(chunk.size for chunk in parts))  # a chunk may be named many times
        if not set(parts) <= set(checkpoint.chunks):
            raise BitdewError("it lacks a chunk")
        return manifest

    def pack(self, root: Path) -> tuple[list[str], list[Bundle]]:
        folders, files = [], []
        for path in _walk(root):
            name, status = path.relative_to(root).as_posix(), path.lstat()
            check_relative(name)
            if stat.S_ISDIR(status.st_mode):
                folders.append(name)
            elif stat.S_ISREG(status.st_mode):
                files.append(Piece(name, status.st_size, executable=bool(status.st_mode & 0o100)))
            else:
                raise BitdewError(f"{name} in task.scratch is neither a file nor a folder")
        check_size(sum(file.length for file in files))
        packed = []
        for group in _groups(files):
            cutting = Cutting(self)
            with open_spans(*(Span(str(root / f.source), 0, f.length) for f in group)) as stream:
                while content := stream.read(PIECE_BYTES):
                    cutting.write(content)
            packed.append(Bundle(group, cutting.so_far()))
        return folders, packed

    def unpack(self, inside: Inside, root: Path) -> None:
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        for name in inside.folders:
            check_relative(name)
            (root / name).mkdir(parents=True, exist_ok=True)
        for bundle in inside.bundles:
            spans, lengths = self.spans(bundle.content), [file.length for file in bundle.files]
            if min(lengths, default=0) < 0 or sum(lengths) != sum(span.length for span in spans):
                raise BitdewError("its files do not match their chunks")
            with open_spans(*spans) as stream:
                for file in bundle.files:
                    bundles.extract(stream, file, root, file.source)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def _groups(files: list[Piece]) -> list[list[Piece]]:
    """Small files are grouped by name, so that a change to one leaves the other groups alone."""
    small = [file for file in files if file.length < _SMALL_FILE_BYTES]
    count = 1 << (2 * sum(file.length for file in small) // PIECE_BYTES).bit_length()
    groups: defaultdict[int, list[Piece]] = defaultdict(list)
    for file in small:
        groups[crc32(file.source.encode()) % count].append(file)
    return [*groups.values(), *([file] for file in files if file.length >= _SMALL_FILE_BYTES)]
