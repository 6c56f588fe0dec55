"""A finished job's output."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, starmap
from pathlib import Path
from typing import Any, BinaryIO

from bitdew.client import certificates, homes, putting
from bitdew.client.formats import FORMATS
from bitdew.client.inputs import user_path
from bitdew.client.outputs import read_blocks
from bitdew.client.transport import Transport
from bitdew.client.writing import write_behind
from bitdew.data.manifests import SCHEME, Manifest, dataset_name
from bitdew.data.names import DataChunk, DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.keys import Columns
from bitdew.jobs.spec import Certify
from bitdew.store.spans import Span
from bitdew.wire.api import Certificate, JobStatus


def stored_name(target: str | os.PathLike[str]) -> str | None:
    """For a place in the grid, also once a Path has made one slash of its two."""
    found = re.match(r"bitdew:[/\\]+(.*)", os.fspath(target), re.DOTALL)
    return dataset_name(found[1].replace(os.sep, "/")) if found else None


def check_new_output(target: Path) -> None:
    if name := stored_name(target):
        putting.check_name(Transport(homes.current_login()), name, {})
    else:
        check_new_folder(target)


def check_new_folder(folder: Path) -> None:
    if name := stored_name(folder):
        raise BitdewError(f"{SCHEME}{name} is in the grid, and this needs a path on this machine")
    if os.path.lexists(folder):
        raise BitdewError(f"{folder} already exists, and output never overwrites anything")
    parent = next(path for path in folder.absolute().parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise BitdewError(f"cannot create {folder}: {parent} is not a writable folder")


def part_names(output: DataCollection) -> dict[str, DataChunk]:
    digits = max(5, len(str(len(output.chunks) - 1)))
    return {f"part-{number:0{digits}}": chunk for number, chunk in enumerate(output.chunks)}


class Result:
    """Iterates over the job's (key, value) pairs, any number of times."""

    def __init__(
        self, transport: Transport, status: JobStatus, output: DataCollection, grid: object
    ) -> None:
        self._grid = grid  # a local grid stops when nothing refers to it
        self._transport = transport
        self._output = output
        self._kept: tempfile.TemporaryDirectory[str] | None = None
        self.status = status
        self.counters = status.counters
        self.skipped = status.skipped

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        blocks = chain.from_iterable(map(self._blocks, self._output.chunks))
        return chain.from_iterable(self._then_note_fetched(starmap(zip, blocks)))

    def __repr__(self) -> str:
        return f"<Result of job {self.status.id} ({self.status.name})>"

    def write(self, file: BinaryIO, format: str = "jsonl", *, final: bool = True) -> None:
        """A copy that is not `final` has yet to reach the user, and does not count as fetched."""
        for chunk in self._output.chunks:
            file.writelines(starmap(_formatter(format), self._blocks(chunk)))
        file.flush()
        if final:
            self._note_fetched()

    def save(self, folder: str | os.PathLike[str], format: str = "jsonl") -> None:
        """Write part files into a new folder, here or in the grid, and then `_SUCCESS`."""
        if name := stored_name(folder):
            self._store(name, _formatter(format))
            return
        formatter, folder = _formatter(format), user_path(folder)
        check_new_folder(folder)
        folder.mkdir(parents=True)
        try:
            for name, chunk in part_names(self._output).items():
                with (folder / name).open("wb") as file:
                    write_behind(file, starmap(formatter, self._blocks(chunk)))
            (folder / "_SUCCESS").touch()
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._note_fetched()

    def save_certificate(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `bitdew verify` checks the output against."""
        path = user_path(path)
        check_new_folder(path)
        if self._kept:
            raise BitdewError("a local grid's certificate has to be saved before the grid closes")
        route = f"/jobs/{self.status.id}/certificate"
        issued = self._transport.api.call("GET", route, Certificate)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            certificates.write(path, issued, self._transport.opened)
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def outlive_grid(self) -> None:
        """Take the output out of a local grid that is about to be removed."""
        assert self._transport.store
        self._kept = tempfile.TemporaryDirectory(prefix="bitdew-result-")
        for data_id in {chunk.id for chunk in self._output.chunks}:
            if self._transport.store.has(data_id):
                os.link(self._transport.store.path(data_id), Path(self._kept.name, data_id))

    def _store(self, name: str, formatter: Callable[[list[Any], list[Any]], bytes]) -> None:
        """The folder appears whole. What a private job made is private."""
        if self._kept:
            raise BitdewError("this local grid has been closed")
        wish = {"private": True} if self.status.certify == Certify.TRUSTED else {}
        size = putting.automatic_chunk_size(sum(chunk.size for chunk in self._output.chunks))

        def cut(keep: putting.Keep) -> Manifest:
            builder = putting.ManifestBuilder(size, keep)
            builder.end_file(b"_SUCCESS")
            for part, chunk in part_names(self._output).items():
                for content in starmap(formatter, self._blocks(chunk)):
                    builder.write(content)
                builder.end_file(part.encode())
            return builder.finish([])

        putting.check_name(self._transport, name, wish)
        putting.put(self._transport, name, wish, cut)
        self._note_fetched()

    def _then_note_fetched(self, blocks: Iterator[Any]) -> Iterator[Any]:
        yield from blocks
        self._note_fetched()

    def _note_fetched(self) -> None:
        """Until the master hears this, it keeps the output."""
        if self._transport.durable:
            with suppress(BitdewError):
                self._transport.api.send("POST", f"/jobs/{self.status.id}/fetched")

    def _blocks(self, chunk: DataChunk) -> Iterator[Columns]:
        if chunk.size and self._kept:
            if not Path(self._kept.name, chunk.id).exists():
                raise BitdewError(f"job {self.status.id} was forgotten, and its output with it")
            yield from read_blocks(Span(str(Path(self._kept.name, chunk.id)), 0, chunk.size))
        elif chunk.size:
            with self._transport.opened(chunk) as span:
                yield from read_blocks(span)


def _formatter(name: str) -> Callable[[list[Any], list[Any]], bytes]:
    if name not in FORMATS:
        raise BitdewError(f"format={name!r} is not one of {', '.join(FORMATS)}")
    return FORMATS[name]
