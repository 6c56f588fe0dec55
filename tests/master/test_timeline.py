"""The record of runs, fed by the real scheduler and make-believe hosts."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew.jobs.spec import Certify, TaskId
from bitdew.wire.api import LogEntry
from bitdew.wire.timelines import Bar, Fate, Kind, TimelineQuery
from master.timeline import history as histories
from master.timeline.history import History, thin
from master.timeline.load import Load
from master.timeline.recording import Recorder
from master.timeline.showing import masked_logs, show
from support.model import pool

times = st.floats(0, 5000).map(lambda seconds: round(seconds, 3))
stretches = st.lists(st.tuples(times, times).map(sorted), min_size=1, max_size=60)


def recorded(model, maps, **plan):
    job = model.submit("job", maps, **plan)
    recorder = Recorder(job, History(), model.now)
    model.scheduler.watch_runs(recorder.add)

    def look(withheld=False, **query):
        history, under_way = recorder.catch_up(model.now), recorder.under_way(model.now)
        query = TimelineQuery(**query)
        return show(model.status("job"), history, under_way, query, withheld=withheld)

    return look


def bars(timeline):
    return [(lane.owner, bar) for lane in timeline.lanes for bar in lane.bars]


def test_every_task_has_a_first_run_and_then_a_check_by_another_owner():
    model = pool("a", "b", "c", arbiter=False)
    look = recorded(model, 12, partitions=2, fan_in=4)
    model.run()
    timeline = look()
    returned = [(owner, bar) for owner, bar in bars(timeline) if bar.fate is Fate.RETURNED]
    firsts = {bar.task: (owner, bar) for owner, bar in returned if bar.kind is not Kind.CHECK}
    checks = {bar.task: (owner, bar) for owner, bar in returned if bar.kind is Kind.CHECK}
    assert len(firsts) == timeline.status.tasks == 20
    assert len(checks) > 15  # the rest were backed up
    for task, (checker, check) in checks.items():
        assert checker != firsts[task][0]
        assert check.start >= firsts[task][1].end
        assert check.fold == (task.stage > 0)
    phases = [(phase.name, phase.tasks, phase.certified) for phase in timeline.phases]
    assert phases == [("Maps", 12, 12), ("Folds, level 1", 6, 6), ("Reduce", 2, 2)]


def test_a_liar_is_refuted_by_a_ruling_and_a_lost_run_is_marked():
    model = pool("a", "b", "c", "d", "liar")
    model.liars.add("liar")
    look = recorded(model, 20)
    model.now += 1
    model.act()
    model.lose(model.scheduler.hosts["d3"])
    model.run()
    timeline = look()
    assert [lane.owner for lane in timeline.lanes[:2]] == ["liar", "d"]
    assert [bar.fate for bar in timeline.lanes[1].bars] == [Fate.LOST]
    refuted = [(owner, bar.task) for owner, bar in bars(timeline) if bar.fate is Fate.REFUTED]
    assert {owner for owner, _ in refuted} == {"liar"}
    ruled = {bar.task for owner, bar in bars(timeline) if bar.kind is Kind.RULING}
    assert {task for _, task in refuted} <= ruled
    assert Fate.RETURNED not in {bar.fate for bar in timeline.lanes[0].bars}


def test_a_difference_in_rounding_is_no_dispute():
    model = pool("a", "b")
    model.rounding["a"] = b"other bits"
    look = recorded(model, 6)
    model.run()
    assert model.status("job").checks.rounded
    assert not [b for _, b in bars(look()) if b.fate is Fate.DISPUTED or b.kind is Kind.RULING]


def test_a_stalled_run_is_cancelled_when_its_backup_wins():
    model = pool("a", "stalls", arbiter=False)
    look = recorded(model, 6, certify=Certify.OFF)
    while "job" not in model.finished:
        model.now += 1
        model.act()
        for run in [run for run, (host, _) in model.pending.items() if host.owner == "a"][:1]:
            model.complete(run)
    backups = {bar.task for _, bar in bars(look()) if bar.kind is Kind.BACKUP}
    cancelled = {bar.task for _, bar in bars(look(search="STALLS")) if bar.fate is Fate.CANCELLED}
    assert backups
    assert backups <= cancelled


def test_nothing_says_who_checks_what_while_that_is_withheld():
    model = pool("a", "b", "liar")
    model.liars.add("liar")
    look = recorded(model, 10)
    seen = Counter()
    while model.pending:
        seen.update((bar.kind, bar.fate) for _, bar in bars(look()))
        timeline = look(withheld=True)
        assert timeline.activity.series.keys() == {"maps", "folds"}
        for _, bar in bars(timeline):
            assert (bar.task, bar.kind) == (None, Kind.WITHHELD)
            assert bar.fate in (Fate.RETURNED, Fate.CANCELLED)
            seen["withheld"] += 1
        model.step()
    assert seen["withheld"]
    assert seen[Kind.CHECK, Fate.RUNNING]


@given(stretches)
def test_the_load_is_the_mean_number_of_runs_in_each_step(runs):
    load, seconds = Load(), max(end for _, end in runs)
    for start, end in runs:
        load.add(start, end)
    means = load.means(seconds)
    assert len(means) * load.step >= seconds
    for n, mean in enumerate(means):
        since, until = n * load.step, min(seconds, (n + 1) * load.step)
        busy = sum(max(0, min(end, until) - max(start, since)) for start, end in runs)
        assert mean == pytest.approx(busy / (until - since), abs=1e-3)


@given(stretches, st.integers(2, 30), st.randoms())
def test_thinning_keeps_every_run_inside_a_bar_of_its_kind(runs, room, rng):
    given = [
        Bar(start, end, False, rng.choice([Kind.FIRST, Kind.CHECK]), Fate.RETURNED, TaskId(0, 0, n))
        for n, (start, end) in enumerate(runs)
    ]
    kept = thin(given, room, {TaskId(0, 0, 0)})
    assert len(kept) <= room + 1
    assert given[0] in kept
    assert sum(bar.count for bar in kept) == len(given)
    for run in given:
        assert any(b.kind is run.kind and b.start <= run.start <= run.end <= b.end for b in kept)


def test_the_record_is_bounded_and_counts_every_run(monkeypatch):
    monkeypatch.setattr(histories, "BARS", 3200)
    history = History()
    for n in range(60_000):
        host = str(n % (1 + n // 600))  # up to 100, who come one by one
        track = history.tracks.get(host) or history.open(host, host, False)
        kind, fate = [Kind.FIRST, Kind.CHECK][n % 7 % 2], Fate.RETURNED if n % 997 else Fate.LOST
        history.add(track, Bar(n, n + 1, False, kind, fate, TaskId(0, 0, n)))
    assert history.size <= 3200
    fates = Counter()
    for track in history.tracks.values():
        for bar in track.bars:
            fates[bar.fate] += bar.count
    assert fates == {Fate.LOST: 61, Fate.RETURNED: 60_000 - 61}


def test_masked_logs_do_not_tell_that_a_task_was_checked():
    first, check = (LogEntry("map 0", host, "hello") for host in ("ada/pc", "bob/pc"))
    assert masked_logs([first, check]) == masked_logs([first]) == [LogEntry("map 0", "", "hello")]
