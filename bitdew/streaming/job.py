"""A streaming job's maps and last folds."""

import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3
from msgspec import msgpack

from bitdew import limits
from bitdew.jobs import blocks
from bitdew.jobs.bulk import BulkJob
from bitdew.jobs.cutting import Cutter
from bitdew.jobs.keys import Columns
from bitdew.jobs.spec import MAP_STAGE, Piece, TaskSpec
from bitdew.store.items import Writer
from bitdew.streaming.fields import Division
from bitdew.streaming.piping import Command
from bitdew.streaming.settings import Settings
from bitdew.streaming.sorting import sorter_for

_FEED_BYTES = 256 * limits.KIB


class Streaming(BulkJob):
    """Each command is a list of words. `settings` are Hadoop's, and `env` is -cmdenv."""

    def __init__(
        self,
        mapper: Sequence[str],
        combiner: Sequence[str] = (),
        reducer: Sequence[str] = (),
        settings: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        reusable: bool = False,
    ) -> None:
        self._reusable = reusable
        self.settings = Settings(settings or {})
        super().__init__(self.settings.reduces)
        self._words = {"mapper": mapper, "combiner": combiner, "reducer": reducer}
        self._env = dict(env or {})

    def keeps_whole(self, size: int, total: int, *, compressed: bool) -> bool:
        return compressed or self.settings.keeps_whole(size, total)

    def map_split(self, spec: TaskSpec, stream: BinaryIO, scratch: Path, output: Writer) -> None:
        settings = self.settings
        with closing(self._mapped(spec, stream, scratch)) as texts:
            if not settings.reduces:
                _write(texts, settings.mapped_to_file, output)
            elif not self._words["combiner"]:
                sorter = sorter_for(self._to_reducer(settings.mapped), settings)
                sorter.sort(texts, settings.reduces, scratch).write(output)
            else:
                sorter = sorter_for(settings.mapped, settings)
                ordered = sorter.texts(sorter.sort(texts, 1, scratch).merged(0))
                with closing(self._fed("combiner", ordered, spec, scratch)) as combined:
                    sorter = sorter_for(self._to_reducer(settings.combined), settings)
                    sorter.sort(combined, settings.reduces, scratch).write(output)

    def reduce_partition(
        self, spec: TaskSpec, merged: Iterator[Columns], scratch: Path, output: Writer
    ) -> None:
        ordered = sorter_for(self._to_reducer(self.settings.mapped), self.settings).texts(merged)
        if self._words["reducer"]:
            with closing(self._fed("reducer", ordered, spec, scratch)) as texts:
                _write(texts, self.settings.reduced, output)
        else:
            _write(ordered, Division(), output)

    def _to_reducer(self, division: Division) -> Division:
        """Without a reducer, the sorted lines are the output's."""
        if self._words["reducer"]:
            return division
        return division._replace(joint=self.settings.reduced.joint)

    def _mapped(
        self, spec: TaskSpec, stream: BinaryIO, scratch: Path
    ) -> Generator[bytes, None, None]:
        """As in Hadoop, a mapper's process sees lines of one file only."""
        assert spec.split
        for piece in spec.split.pieces:
            texts = _read(stream, piece)
            yield from self._run("mapper", texts, spec, scratch, piece)
            deque(texts, maxlen=0)  # what it left unread lies before the next piece

    def _fed(
        self, role: str, texts: Iterator[bytes], spec: TaskSpec, scratch: Path
    ) -> Generator[bytes, None, None]:
        """As in Hadoop, a reducer without input has no output."""
        if first := next(texts, b""):
            yield from self._run(role, chain([first], texts), spec, scratch)

    def _run(
        self,
        role: str,
        texts: Iterator[bytes],
        spec: TaskSpec,
        scratch: Path,
        piece: Piece | None = None,
    ) -> Iterator[bytes]:
        command = Command(role, self._words[role], exit_fails=self.settings.exit_fails)
        subject = f"{piece.source} from line {piece.line}" if piece else str(spec.id)
        if spec.id.stage > MAP_STAGE:
            subject = f"partition {spec.id.part}"
        with tempfile.TemporaryDirectory(dir=scratch) as home:
            folder = Path(home, "work").absolute()
            _show_side_files(folder)
            env = {
                **os.environ,
                "LC_ALL": "C",
                "TMPDIR": str(folder.parent),
                "PWD": str(folder),
                **self.settings.environment(_of_task(spec, piece, reusable=self._reusable)),
                **self._env,
            }
            yield from command.run(texts, folder, env, subject)


def _of_task(spec: TaskSpec, piece: Piece | None, *, reusable: bool) -> dict[str, str]:
    """The same on every host and in every attempt, so that output may depend on them."""
    is_map = spec.id.stage == MAP_STAGE
    number = spec.id.number if is_map else spec.id.part
    if reusable and spec.split:  # its result may stand in for a map at another position
        content = spec.split.chunks, [each.source for each in spec.split.pieces]
        number = int.from_bytes(blake3(msgpack.encode(content)).digest(6))
    name = f"0_0000_{'m' if is_map else 'r'}_{number:06}"
    values = {
        ("mapreduce.task.ismap", "mapred.task.is.map"): str(is_map).lower(),
        ("mapreduce.task.partition", "mapred.task.partition"): str(number),
        ("mapreduce.task.id", "mapred.tip.id"): f"task_{name}",
        ("mapreduce.task.attempt.id", "mapred.task.id"): f"attempt_{name}_0",
    }
    if piece:
        values["mapreduce.map.input.file", "map.input.file"] = piece.source
    return {name: value for names, value in values.items() for name in names}


def _show_side_files(folder: Path) -> None:
    """In a folder of its own, what a command leaves behind cannot change a later task."""
    if sys.platform == "win32":  # where a link takes a privilege
        shutil.copytree(Path.cwd(), folder)
        return
    folder.mkdir()
    for path in Path.cwd().iterdir():
        (folder / path.name).symlink_to(path)


def _read(stream: BinaryIO, piece: Piece) -> Iterator[bytes]:
    for text in iter(partial(Cutter(stream, piece.source, piece.length).take, _FEED_BYTES), b""):
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield text if text.endswith(b"\n") else text + b"\n"


def _write(texts: Iterable[bytes], division: Division, output: Writer) -> None:
    for text in texts:
        lines = text.splitlines()
        if not division.keeps_lines:
            lines = [line for _, line in map(division.divide, lines)]
        blocks.write_blocks(output.write, lines, [None] * len(lines))
