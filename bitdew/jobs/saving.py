"""Saves a map's place as it runs, and goes on from a saved one.

What follows a map depends only on the sequence of its pairs. So a resume replays the log of
pairs, and ends with the very bytes of a run that was never interrupted.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from time import monotonic
from typing import Any

from bitdew.errors import BitdewError
from bitdew.jobs import blocks, codec
from bitdew.jobs.checkpoints import Cutting, Inside, Manifest, Shelf
from bitdew.jobs.context import task
from bitdew.jobs.journal import Journal
from bitdew.jobs.records import Records
from bitdew.jobs.scratch import Scratch
from bitdew.jobs.spec import Checkpoint
from bitdew.store.spans import Span, open_spans

_SHORTEST_SECONDS = 5.0
_LONGEST_SECONDS = 300.0
_QUICK_RECORD_SECONDS = 50e-6
_MAX_STRIDE = 512

Mapped = Callable[[Iterable[Any]], Iterator[Iterable[Any]]]


@dataclass
class Saving:
    """Where checkpoints go. `announce` returns once it has no more need of their files."""

    folder: Path
    announce: Callable[[Checkpoint], None]
    resume: Checkpoint | None = None


def interval(seconds: float) -> float:
    """How long a map that has worked for `seconds` goes on before it saves."""
    with suppress(KeyError, ValueError):
        return float(os.environ["BITDEW_CHECKPOINT_SECONDS"])
    return min(_LONGEST_SECONDS, max(_SHORTEST_SECONDS, seconds / 10))


class Saver:
    def __init__(
        self,
        saving: Saving,
        salt: bytes,
        records: Records,
        scratch: Scratch,
        skipped: list[tuple[str, str]],
    ) -> None:
        self._saving = saving
        self._records = records
        self._scratch = scratch
        self._skipped = skipped
        self._shelf = Shelf(saving.folder, salt)
        self._journal = Journal(self._shelf)
        self._logging = True
        self._owner = os.getpid(), threading.get_ident()
        self._began = monotonic()
        self._due = self._began + interval(0)
        self._told: set[str] = set()
        self._restorable = 0  # the last record to have called `restore`
        self._state: bytes = b""
        self._held: list[Any] = []
        self._holding: tuple[list[Any], dict[str, int]] | None = None
        self.origin: Manifest | None = None
        self.idle = False  # nothing is left to save or to restore

    def load(self, spans: dict[str, Span]) -> None:
        if not (checkpoint := self._saving.resume):
            return
        shelf, journal = self._shelf, Journal(self._shelf)
        try:
            manifest = shelf.take_in(checkpoint, spans)
            journal.continue_from(manifest.log)
            if inside := manifest.inside:
                with open_spans(*shelf.spans(inside.state)) as stream:
                    self._state = stream.read()
                (_,) = codec.decode(self._state)
                held = blocks.read_blocks(*shelf.spans(inside.held))
                self._held = [pair for pairs, _ in held for pair in pairs]
                shelf.unpack(inside, self._scratch.path)
                self._scratch.owner = manifest.done + 1
        except Exception as error:
            shelf.keep_only(())
            self._tell(f"starting over, because the checkpoint is unusable: {error}")
            return
        self.origin, self._journal = manifest, journal
        self._records.skip(manifest.done)
        self._skipped += manifest.skipped
        self._began = monotonic() - checkpoint.seconds
        self._due = monotonic() + interval(checkpoint.seconds)

    def pairs(self, mapped: Mapped) -> Iterator[Any]:
        """Once logging ends, no frame of ours is left between the map and its consumer."""
        records = iter(self._records)
        return chain.from_iterable(chain(self._watched(mapped, records), mapped(records)))

    def hold(self, counters: dict[str, int]) -> list[Any]:
        """The list in which `skip_bad` is to gather the pairs of the record that starts now."""
        held = self._held if self._held and self._resuming() else []
        self._holding = held, counters
        return held

    def unrepeated(self, pairs: Iterable[Any]) -> Iterable[Any]:
        """What a resumed record yields before it calls `restore` is in the checkpoint already."""
        if self.origin and self._resuming():
            return dropwhile(lambda _: self._restorable != self._records.position, pairs)
        return pairs

    def restore(self) -> Any:
        first, self._restorable = self._restorable != self._records.position, self._records.position
        if not (inside := self._resuming()):
            return None
        if first:
            task.counters = dict(inside.counters)
        return codec.decode(self._state)[0]

    def checkpoint(self, state: Any) -> None:
        if monotonic() < self._due or self._records.exhausted:
            return
        if self._owner == (os.getpid(), threading.get_ident()):
            self._save(lambda: self._inside(state))

    def _resuming(self) -> Inside | None:
        origin = self.origin
        return origin.inside if origin and origin.done + 1 == self._records.position else None

    def _watched(self, mapped: Mapped, records: Iterator[Any]) -> Iterator[Iterable[Any]]:
        if self.origin:
            yield from self._journal.replay(self.origin.log)
            task.counters = dict(self.origin.counters)  # only now: `combine` may count too
        start, quick = self._records.position, 0
        for first in records:
            if monotonic() >= self._due and self._records.position > start + 1:
                self._save(lambda: None)
            # The longer records have been quick, the more of them pass between looks at the clock.
            stride, began = min(_MAX_STRIDE, 1 + quick // 32), monotonic()
            some = chain((first,), islice(records, stride - 1))
            pairs = iter(self.unrepeated(chain.from_iterable(mapped(some))))
            yield self._logged(pairs)
            if not self._logging:
                yield pairs
                return
            quick = quick + stride if monotonic() - began < stride * _QUICK_RECORD_SECONDS else 0

    def _logged(self, pairs: Iterator[Any]) -> Iterator[Any]:
        journal = self._journal
        for pair in pairs:
            try:
                match pair:
                    case (key, value) if self._logging:
                        if journal.add(key, value) and not journal.keep_up(
                            monotonic() - self._began
                        ):
                            self._give_up()
                    case _:
                        self._give_up()
            except Exception:  # whether the pair fails the task is not for us to say
                self._give_up()
            yield pair
            if not self._logging:
                return

    def _give_up(self) -> None:
        self._logging, self._due = False, math.inf
        self.idle = not self.origin
        self._shelf.keep_only(())

    def _inside(self, state: Any) -> Inside:
        # In either case a resumed record would start again, and repeat its pairs.
        if self._restorable != self._records.position:
            raise BitdewError("the map must call task.restore() before task.checkpoint()")
        if state is None:
            raise BitdewError("the state is None, which task.restore() keeps for a fresh start")
        packed, held = Cutting(self._shelf), Cutting(self._shelf)
        packed.write(codec.encode([state]))
        if self._holding:
            blocks.write_blocks(held.write, self._holding[0], [None] * len(self._holding[0]))
        folders, bundles = self._shelf.pack(self._scratch.current())
        return Inside(packed.so_far(), dict(task.counters), held.so_far(), folders, bundles)

    def _save(self, describe: Callable[[], Inside | None]) -> None:
        """Never raises: when a save falls due is chance, and must not show in the outcome."""
        try:
            self._journal.flush()
        except Exception as error:
            self._tell(f"no more checkpoints: {error}")
            self._give_up()
            return
        try:
            inside = describe()
            counters = self._holding[1] if inside and self._holding else task.counters
            done, log = self._records.position - 1, self._journal.log.so_far()
            manifest = Manifest(done, counters, self._skipped, log, inside)
            checkpoint = self._shelf.seal(manifest, monotonic() - self._began)
        except Exception as error:
            self._tell(f"no checkpoint was made: {error}")
            self._shelf.keep_only(self._journal.log.full)
        else:
            self._shelf.keep_only(checkpoint.chunks)
            self._saving.announce(checkpoint)
        self._due = monotonic() + interval(monotonic() - self._began)

    def _tell(self, line: str) -> None:
        if (kind := line.partition(":")[0]) not in self._told:
            self._told.add(kind)
            with suppress(OSError, ValueError):
                print(f"bitdew: {line}", file=sys.stderr)
