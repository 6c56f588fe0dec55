"""One job's ended runs, by host. Past a bound, neighbours that are alike become one bar."""

from collections.abc import Container

from msgspec import Struct, field

from bitdew.jobs.spec import TaskId
from bitdew.wire.timelines import Bar, Fate, Kind, Lane, Phase
from master.timeline.load import Load

BARS = 250_000
DISPUTES = 2000
_MOST_ROOM = 2048
_LEAST_ROOM = 32

SERIES = "maps", "map checks", "folds", "fold checks"
_CHECKING = Kind.CHECK, Kind.RULING
_MISHAPS = Fate.LOST, Fate.FAILED, Fate.ABANDONED


def series_of(bar: Bar) -> int:
    return 2 * bar.fold + (bar.kind in _CHECKING)


def thin(bars: list[Bar], room: int, spared: Container[TaskId | None] = ()) -> list[Bar]:
    """At most `room` bars if joining alike ones can do that, besides those of the spared tasks."""
    kept = [bar for bar in bars if bar.task in spared]
    bars = [bar for bar in bars if bar.task not in spared]
    if len(bars) <= room:
        return kept + bars
    origin = min(bar.start for bar in bars)
    extent, cells = max(bar.start for bar in bars) - origin + 1e-6, room
    while len(bars) > room and cells > 1:
        cells //= 2
        scale, joined = cells / extent, dict[object, Bar]()
        for bar in bars:
            key = int((bar.start - origin) * scale), bar.fold, bar.kind, bar.fate
            if other := joined.get(key):
                start, end = min(bar.start, other.start), max(bar.end, other.end)
                bar = Bar(start, end, bar.fold, bar.kind, bar.fate, None, bar.count + other.count)
            joined[key] = bar
        bars = list(joined.values())
    return kept + bars


class Track(Lane):
    mishaps: int = 0
    thinned: int = 0  # its length after it was last thinned


class History(Struct):
    tracks: dict[str, Track] = {}
    loads: list[Load] = field(default_factory=lambda: [Load() for _ in SERIES])
    disputes: dict[TaskId, tuple[str, ...]] = {}
    """For each disputed task, the owners who lost."""
    phases: list[Phase] = []
    seconds: float = 0.0
    room: int = _MOST_ROOM

    @property
    def size(self) -> int:
        return sum(len(track.bars) for track in self.tracks.values())

    def open(self, host: str, owner: str, trusted: bool) -> Track:
        track = self.tracks[host] = Track(host, owner, trusted)
        if len(self.tracks) * self.room > BARS and self.room > _LEAST_ROOM:
            self.room //= 2
            for other in self.tracks.values():
                if len(other.bars) > self.room:
                    self._thin(other)
        return track

    def add(self, track: Track, bar: Bar) -> None:
        self.loads[series_of(bar)].add(bar.start, bar.end)
        track.bars.append(bar)
        if bar.fate in _MISHAPS:
            track.mishaps += 1
        if len(track.bars) > self.room and len(track.bars) > 2 * track.thinned:
            self._thin(track)

    def _thin(self, track: Track) -> None:
        """The newest stay as they are, since a check may yet dispute them."""
        newest = self.room // 4
        track.bars[:-newest] = thin(track.bars[:-newest], self.room // 4, self.disputes)
        track.thinned = len(track.bars)
