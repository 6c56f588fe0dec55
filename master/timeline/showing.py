"""One page of a job's history, as much of it as its reader may know."""

from heapq import nsmallest

from msgspec.structs import replace

from bitdew.client import checking
from bitdew.wire.api import JobStatus, LogEntry
from bitdew.wire.timelines import Activity, Bar, Fate, Kind, Lane, Timeline, TimelineQuery
from master.timeline.history import SERIES, History, series_of, thin

_BARS_PER_PAGE = 8000
_LEAST_BARS_PER_LANE = 400


def show(
    status: JobStatus,
    history: History,
    under_way: dict[str, Lane],
    query: TimelineQuery,
    *,
    withheld: bool,
) -> Timeline:
    """A submitter may own hosts, so while their job runs, who checks what is `withheld`.

    They get no task's name, no run's kind, no verdict, and no run that has yet to end.
    """
    known: dict[str, Lane] = {**({} if withheld else under_way), **history.tracks}
    search = query.search.casefold()
    matches = [lane for lane in known.values() if search in lane.host.casefold()]
    expelled = set(status.expelled)
    troubled = {name for name, track in history.tracks.items() if track.mishaps}
    page = nsmallest(
        query.offset + query.limit,
        matches,
        lambda h: (h.owner not in expelled, h.host not in troubled, not h.trusted, h.host),
    )[query.offset :]
    lanes, room = [], max(_LEAST_BARS_PER_LANE, _BARS_PER_PAGE // max(1, len(page)))
    for lane in page:
        parts = history.tracks.get(lane.host), None if withheld else under_way.get(lane.host)
        bars = [
            _masked(bar) if withheld else _judged(bar, lane, history, expelled)
            for part in parts
            if part
            for bar in part.bars
            if bar.end >= query.since and bar.start <= query.until
        ]
        bars = sorted(thin(bars, room), key=lambda bar: bar.start)
        lanes.append(Lane(lane.host, lane.owner, lane.trusted, bars))
    activity = _activity(history, under_way, withheld=withheld)
    notes = list(checking.describe(status))
    return Timeline(status, notes, history.phases, activity, len(matches), lanes, withheld)


def masked_logs(entries: list[LogEntry]) -> list[LogEntry]:
    """For the same reason: neither who ran a task, nor that it was run again."""
    printed = dict.fromkeys((entry.task, entry.text) for entry in entries)
    return [LogEntry(task, "", text) for task, text in printed]


def _masked(bar: Bar) -> Bar:
    return replace(bar, kind=Kind.WITHHELD, task=None)


def _judged(bar: Bar, lane: Lane, history: History, expelled: set[str]) -> Bar:
    losers = history.disputes.get(bar.task) if bar.task else None
    if losers is not None and lane.trusted and bar.kind is not Kind.FIRST:
        return replace(bar, kind=Kind.RULING)
    if bar.fate is not Fate.RETURNED or lane.trusted:
        return bar
    if losers is not None:
        return replace(bar, fate=Fate.REFUTED if lane.owner in losers else Fate.DISPUTED)
    return replace(bar, fate=Fate.VOID) if lane.owner in expelled else bar


def _activity(history: History, under_way: dict[str, Lane], *, withheld: bool) -> Activity:
    loads = [load.copy() for load in history.loads]
    for load in loads:
        load.cover(history.seconds)
    for lane in under_way.values():
        for bar in lane.bars:
            loads[series_of(bar)].add(bar.start, bar.end)
    series = {name: load.means(history.seconds) for name, load in zip(SERIES, loads, strict=True)}
    if withheld:
        series = {
            name: list(map(sum, zip(series[name], series[checks], strict=True)))
            for name, checks in (SERIES[:2], SERIES[2:])
        }
    return Activity(loads[0].step, series)
