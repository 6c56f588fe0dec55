"""Picks one job's next task for a host, and hurries the runs that lag."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from bitdew.jobs.spec import MAP_STAGE, Submission, TaskId
from master.core.hosts import Host
from master.core.review import review
from master.core.tasks import For, Run, Task

if TYPE_CHECKING:
    from master.core.job import RunningJob

_BATCH_SECONDS = 0.02
_MAX_BATCH = 32
_LOOK_AHEAD = 8
_OPEN_DISPUTES = 5


class Dealer:
    def __init__(self, job: "RunningJob", submission: Submission) -> None:
        self._job = job
        self._lanes = job.lanes
        self._ledger = job.ledger
        self._laggers = job.laggers
        self._next_map = 0
        self._on_hold: set[str] = set()
        self.maps_of: defaultdict[str, list[int]] = defaultdict(list)
        self.local_maps: defaultdict[str, deque[int]] = defaultdict(deque)
        for number, split in enumerate(submission.splits):
            for chunk in split.chunks:
                self.maps_of[chunk.id].append(number)

    @property
    def has_open_work(self) -> bool:
        """Whether there is work that is not meant for a particular host."""
        lanes = For.THIEF, For.ABLE, For.BACKUP
        return self.backlog() > 0 or any(map(self._lanes.total, lanes))

    def backlog(self) -> int:
        maps = self._job.spec.plan.maps
        while self._next_map < maps and not self.is_new(self._next_map):
            self._next_map += 1
        new = maps - self._next_map if self._ledger.maps_may_start else 0
        return new + self._lanes.total(For.ANYONE)

    def is_new(self, number: int) -> bool:
        return (MAP_STAGE, 0, number) not in self._ledger.tasks

    def take(self, host: Host, *, steal: bool, contested: bool) -> tuple[Task, int] | None:
        """The host's next task, and the seat for which its owner was drawn to check it, if any.

        If another job would fill the host's queue, waiting for a free slot would never end.
        """
        crew, lanes = self._job.crew, self._lanes
        queued, depth = len(host.runs) - host.slots, 1 if contested else self._depth()
        if host.name not in crew.hosts or queued >= host.slots * depth:
            return None
        if host.trusted and (task := lanes.first(For.TRUSTED)):
            return task, 0
        if not host.trusted and host.owner in self._on_hold and lanes.total(For.TRUSTED):
            return None
        if not host.trusted and (task := self._suitable(host, For.OWNER, host.owner)):
            return task, task.drawn[host.owner]
        if task := self._suitable(host, For.ABLE):
            return task, 0
        if not (host.reserved and crew.workers):
            # Near the end, a task that waits behind another could have run on a free slot.
            ending = queued >= 0 and self.backlog() <= crew.slots * min(depth, queued + 1)
            if ending and not contested:
                return None
            if task := self._first_run(host, steal=steal or contested, contested=contested):
                return task, 0
        task = self._backup(host) if steal and queued < 0 else None
        return (task, 0) if task else None

    def hurry(self, now: float) -> Iterator[Host]:
        """Queue backups and draw again for slow checkers. Yields the hosts to ping."""
        job, lanes, laggers, ledger = self._job, self._lanes, self._laggers, self._ledger
        if not laggers.due(now, self.backlog() * job.record.quorum + lanes.total(For.OWNER)):
            return
        lanes.stirred = True
        self._hold_back_the_disputed()
        yield from laggers.suspects(now)
        outliers = laggers.outliers(now)
        self._relieve_slow_owners(outliers)
        lanes.clear(For.BACKUP)
        for task in [] if self.backlog() > job.crew.slots else laggers.candidates(now):
            settled = task.winner and not ledger.must_recompute(task)
            if settled or not ledger.inputs_certified(task) or ledger.lost_inputs(task):
                continue
            checks = [run for run in task.runs if run.drawn]
            lagging = checks and all(run.host.owner in outliers for run in checks)
            if lagging and not task.drawn and laggers.gains(task, laggers.pace.slowness):
                self._hurry_checks(task, checks)
            if task.runs:
                lanes.add(task, For.BACKUP)

    def _hold_back_the_disputed(self) -> None:
        """Until a trusted slot has caught up, more runs of theirs would likely be wasted."""
        waiting = islice(self._lanes.scan(For.TRUSTED), self._job.record.disputes)
        parties = Counter(v.owner for task in waiting if task.disputed for v in task.tally.votes)
        self._on_hold = {owner for owner, count in parties.items() if count >= _OPEN_DISPUTES}

    def _hurry_checks(self, task: Task, checks: list[Run]) -> None:
        """Who backs up a check is drawn too, or stalling would hand it to a partner."""
        job, laggers = self._job, self._laggers
        waiting = [run for run in checks if run.started is None]
        if waiting and task.needs_seconds <= laggers.horizon(task.id.stage):
            return
        if drawn := job.crew.draw_prompt(job.barred_from_checking(task)):
            job.cancel(waiting[:1])
            task.drawn[drawn] = (waiting or checks)[0].drawn
            if not waiting:
                laggers.backed_up(task)
            review(job, task)

    def _relieve_slow_owners(self, outliers: set[str]) -> None:
        job, lanes = self._job, self._lanes
        room = {owner: self._laggers.checks_in_time(owner) for owner in outliers}
        job.crew.slow = {o for o in outliers if len(lanes.tasks(For.OWNER, o)) >= room[o]}
        for owner in sorted(job.crew.slow):
            for task in lanes.tasks(For.OWNER, owner)[room[owner] :]:
                if drawn := job.crew.draw_prompt(job.barred_from_checking(task) | {*task.drawn}):
                    task.drawn[drawn] = task.drawn.pop(owner)
                    review(job, task)

    def _suitable(self, host: Host, kind: For, name: str = "") -> Task | None:
        alone = len(self._job.crew.arbiters) <= 1
        for task in islice(self._lanes.scan(kind, name), _LOOK_AHEAD):
            arbitration = kind is For.ABLE and (
                task.failed_on or (task.tally.votes and not task.winner)
            )
            avoided = task.failed_on == host.name and not alone
            suits = task.may_be_checked_by(host) if kind is For.OWNER else task.suits(host)
            if suits and not avoided and (host.trusted or not arbitration):
                return task
        return None

    def _first_run(self, host: Host, *, steal: bool, contested: bool) -> Task | None:
        lanes, in_time = self._lanes, partial(self._laggers.in_time, contested=contested)
        for task in lanes.first(For.HOST, host.name), lanes.first(For.ANYONE):
            if task and in_time(host, task.id.stage):
                return task
        if in_time(host, MAP_STAGE) and (task := self._new_map(host)):
            return task
        if steal and (task := lanes.first(For.THIEF)) and in_time(host, task.id.stage):
            return task
        task = lanes.first_of_any(For.OWNER) if steal and host.trusted else None
        return task if task and task.suits(host) else None

    def _backup(self, host: Host) -> Task | None:
        for task in islice(self._lanes.scan(For.BACKUP), _LOOK_AHEAD):
            checking = bool(task.tally.votes) and not task.winner
            spare = host.reserved and not checking and self._job.crew.workers
            if spare or (checking and not host.trusted) or not task.suits(host):
                continue
            here = any(run.host is host for run in task.runs)
            resuming = bool(self._job.checkpoint_for(task, host, drawn=False))
            if not here and self._laggers.gains(task, host.record.slowness, resuming=resuming):
                self._job.cancel(self._laggers.surplus(task))
                if task.runs:
                    self._laggers.backed_up(task)
                return task
        return None

    def _depth(self) -> int:
        """How many tasks may wait for each slot: one to hide the fetch, more if they are short."""
        seconds = self._ledger.progress.task_seconds(MAP_STAGE)
        return max(1, min(_MAX_BATCH, int(_BATCH_SECONDS / seconds))) if seconds else 1

    def _new_map(self, host: Host) -> Task | None:
        local = self.local_maps.get(host.site)
        while self.backlog() > self._lanes.total(For.ANYONE):
            while local and not self.is_new(local[0]):
                local.popleft()
            task = self._ledger.task(TaskId(MAP_STAGE, 0, local[0] if local else self._next_map))
            review(self._job, task)
            if (For.ANYONE, "") in task.lanes:
                return task
        return None
