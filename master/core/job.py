"""One running job: what each of its tasks needs next, and from whom."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from random import Random

from msgspec import structs

from bitdew.data.names import DataChunk, DataCollection, is_item, part_of
from bitdew.jobs.spec import MAP_STAGE, Certify, Submission, TaskId
from bitdew.wire.api import JobStatus
from certify.receipts import Outcome
from certify.tally import MAX_QUORUM, Standing, Tally, Vote
from master.core.crew import Crew
from master.core.data.placement import Placement
from master.core.flow import Flow
from master.core.hosts import Host
from master.core.instructions import Instruction, StrikeVotes
from master.core.ledger import Ledger
from master.core.tasks import For, Lanes, Run, Task
from master.core.tree import SAMPLE, Tree

_BATCH_SECONDS = 0.02
_MAX_BATCH = 32
_STRIKES = 3


class RunningJob:
    def __init__(
        self,
        submission: Submission,
        record: JobStatus,
        placement: Placement,
        rng: Random,
        now: float,
        cancel: Callable[[Run], None],
        outbox: list[Instruction],
    ) -> None:
        self.spec = submission.spec
        self.record = record
        self.tree = Tree(self.spec.plan, sampled=submission.sample is not None)
        self.flow = Flow(submission, record.submitter, self.tree, placement, now)
        self.ledger = Ledger(submission, self.tree, self.flow, placement)
        self.crew = Crew(self.spec, rng)
        self.crew.expelled = record.expelled
        self.running = 0
        self.last_served = 0
        self.failure: str | None = None
        self.woken: dict[Host, None] = {}
        """Hosts that have new work meant for them. The reader empties it."""
        self.losers: list[str] = []
        """Owners whose results were refuted. The reader empties it."""
        self.uploaded = {chunk.id for chunk in submission.chunks}
        self._placement = placement
        self._cancel = cancel
        self._outbox = outbox
        self._began = now - record.seconds
        self._lanes = Lanes()
        self._next_map = 0
        self._maps_of: defaultdict[str, list[int]] = defaultdict(list)
        self._local_maps: defaultdict[str, deque[int]] = defaultdict(deque)
        self._strikes: Counter[str] = Counter()
        for number, split in enumerate(submission.splits):
            for chunk in split.chunks:
                self._maps_of[chunk.id].append(number)
        for data_id in self._maps_of:
            self.data_changed(data_id)
        if self.tree.sampled:
            self.ledger.review(self.ledger.task(SAMPLE))

    def host_up(self, host: Host) -> None:
        self.crew.unfit.pop(host.name, None)  # its owner may have mended it
        if self.crew.admit(host):
            self.ledger.review(*self._lanes.tasks(For.NOBODY))
            self.woken[host] = None

    def host_down(self, host: Host) -> None:
        if self.crew.dismiss(host):
            self.flow.free_tokens(host)
            self._local_maps.pop(host.name, None)
            self.ledger.review(*self._lanes.tasks(For.HOST, host.name))
            if host.owner not in self.crew.voters:
                self.ledger.review(*self._lanes.tasks(For.OWNER, host.owner))
            if host.trusted and not self.crew.arbiters:
                self.ledger.review(*self._lanes.tasks(For.TRUSTED))

    def excuse(self, host: Host, reason: str) -> None:
        """The host leaves this job, and nobody is blamed."""
        self.crew.unfit[host.name] = reason
        self._send_away(host)

    def strike(self, host: Host, reason: str) -> None:
        """Something went wrong that may be bad luck, unless it keeps happening."""
        self._strikes[host.name] += 1
        if self._strikes[host.name] >= _STRIKES + self.ledger.progress.certified.total() // 20:
            self.excuse(host, reason)

    def expel(self, owner: str) -> None:
        if owner not in self.crew.expelled:
            self.crew.expelled.append(owner)
            if self.spec.certify is Certify.VOTE:
                self.record.quorum = min(MAX_QUORUM, self.record.quorum + 1)
            for host in list(self.crew.voters.get(owner, ())):
                self._send_away(host)
            self.ledger.review(*self.ledger.tasks.values())

    def void(self, owner: str, *, even_trusted: bool = False) -> None:
        tasks = self.ledger.tasks.values()
        self.ledger.review(*(t for t in tasks if t.tally.void(owner, even_trusted=even_trusted)))
        self._outbox.append(StrikeVotes(self.spec.id, owner, even_trusted=even_trusted))

    def data_changed(self, data_id: str) -> None:
        self.ledger.data_changed(data_id)
        if numbers := self._maps_of.get(data_id):
            self.ledger.review(*self._lanes.tasks(For.DATA, data_id))
            for site in self._placement.holders(data_id):
                self._local_maps[site].extend(n for n in numbers if self._is_new(n))

    def fits(self, task: Task, outcome: Outcome) -> bool:
        """Whether a claimed output is even of the kind that the task makes."""
        sliced = task.id.stage == MAP_STAGE and self.tree.top > MAP_STAGE
        return outcome.failed or (
            is_item(outcome.output) == sliced and part_of(outcome.output) is None
        )

    def count(self, task: Task, vote: Vote) -> None:
        if self.spec.certify is Certify.OFF:
            task.tally = Tally()  # a recomputation replaces what was lost, even if it differs
        task.tally.add(vote)
        if not vote.outcome.failed:
            self.flow.claimed(DataChunk(vote.outcome.output, vote.outcome.size))
        self.ledger.review(task)

    def restore(self, task_id: TaskId, digest: bytes, vote: Vote) -> None:
        task = self.ledger.task(task_id)
        if task.digest != digest:
            task.digest, task.tally = digest, Tally()
        self.count(task, vote)
        task.disputed = task.tally.disputed

    @property
    def has_open_work(self) -> bool:
        """Whether there is work that is not meant for a particular host."""
        return self.backlog() > 0 or self._lanes.first(For.THIEF) is not None

    def take(self, host: Host, *, steal: bool, contested: bool) -> tuple[Task, bool] | None:
        """The host's next task, and whether the host was drawn to check it.

        If another job would fill the host's queue, waiting for a free slot would never end.
        """
        if host.name not in self.crew.hosts:
            return None
        lanes, queued = self._lanes, len(host.runs) - host.slots
        if queued >= host.slots * (depth := 1 if contested else self._depth()):
            return None
        if host.trusted and (task := lanes.first(For.TRUSTED)):
            return task, False
        if not host.trusted and (task := lanes.first(For.OWNER, host.owner)):
            return task, True
        if host.reserved and self.crew.workers:
            return None
        # Near the end, a task that waits behind another could have run on a free slot.
        ending = queued >= 0 and self.backlog() <= self.crew.slots * min(depth, queued + 1)
        if ending and not contested:
            return None
        task = lanes.first(For.HOST, host.name) or lanes.first(For.ANYONE) or self._new_map(host)
        if not task and (steal or contested):
            if task := lanes.first(For.THIEF):
                self.flow.move_token(task.id.part, host)
            elif host.trusted:
                task = lanes.first_of_any(For.OWNER)
        return (task, False) if task else None

    def begin(self, run: Run) -> None:
        run.task.runs.append(run)
        if run.drawn:
            run.task.drawn.remove(run.host.owner)
        self.running += 1
        self.record.runs += 1
        self._review(run.task)

    def end(self, run: Run) -> None:
        run.task.runs.remove(run)
        self.running -= 1
        self.ledger.review(run.task)

    def settle(self) -> None:
        while self.ledger.to_review:
            self._review(self.ledger.to_review.popitem(last=False)[0])
        if self.ledger.progress.certified[MAP_STAGE]:
            self.flow.place_tokens(self._first_runners())

    def output(self) -> DataCollection:
        return DataCollection(tuple(self.ledger.tasks[root].output for root in self.tree.roots()))

    def snapshot(self, now: float) -> JobStatus:
        """What a restart cannot derive from the votes."""
        return structs.replace(self.record, seconds=now - self._began)

    def status(self, now: float, pool: list[Host]) -> JobStatus:
        progress, elapsed = self.ledger.progress, now - self._began
        return structs.replace(
            self.record,
            seconds=elapsed,
            tasks=self.tree.size,
            certified=progress.certified.total(),
            remaining_seconds=progress.remaining_seconds(elapsed),
            waiting=self._waiting(pool),
            counters={n: c for n, c in sorted(progress.counters.items()) if abs(c) < 1 << 63},
            skipped=self._skipped() if progress.skipped else [],
        )

    def _skipped(self) -> list[tuple[str, str]]:
        tasks = sorted(self.ledger.tasks.values(), key=lambda task: task.id)
        return [entry for task in tasks if task.winner for entry in task.winner.skipped]

    def _waiting(self, pool: list[Host]) -> str | None:
        if not self.crew.hosts:
            if self.spec.certify is Certify.TRUSTED and not any(host.trusted for host in pool):
                return "waiting for a trusted host"
            for host in sorted(pool, key=lambda host: host.name not in self.crew.unfit)[:1]:
                return (
                    f"waiting for a host that can run it ({host.name}: {self.crew.objection(host)})"
                )
            return "waiting for a host to come online"
        if not self.running and self._lanes.first_of_any(For.DATA):
            return "waiting for a host that holds part of its input to come online"
        stuck = self._lanes.first(For.NOBODY)
        if stuck is None:
            return None
        if stuck.tally.disputed:
            return "waiting for a trusted slot, or for more owners, to settle a dispute"
        if self.record.quorum == 2:
            return "waiting for a second owner"
        return f"waiting for {self.record.quorum} owners to agree; {len(self.crew.voters)} online"

    def _first_runners(self) -> list[Host]:
        return list((self.crew.workers or self.crew.hosts).values())

    def _send_away(self, host: Host) -> None:
        self.host_down(host)
        self.woken.update(dict.fromkeys(self.crew.arbiters.values()))
        for run in [run for run in host.runs.values() if run.job == self.spec.id]:
            self._cancel(run)

    def _depth(self) -> int:
        """How many tasks may wait for each slot: one to hide the fetch, more if they are short."""
        seconds = self.ledger.progress.task_seconds(MAP_STAGE)
        return max(1, min(_MAX_BATCH, int(_BATCH_SECONDS / seconds))) if seconds else 1

    def backlog(self) -> int:
        while self._next_map < self.spec.plan.maps and not self._is_new(self._next_map):
            self._next_map += 1
        new = self.spec.plan.maps - self._next_map if self.ledger.maps_may_start else 0
        return new + self._lanes.length(For.ANYONE)

    def _is_new(self, number: int) -> bool:
        return (MAP_STAGE, 0, number) not in self.ledger.tasks

    def _new_map(self, host: Host) -> Task | None:
        local = self._local_maps.get(host.site)
        while self.backlog():
            while local and not self._is_new(local[0]):
                local.popleft()
            task = self.ledger.task(TaskId(MAP_STAGE, 0, local[0] if local else self._next_map))
            self._review(task)
            if (For.ANYONE, "") in task.lanes:
                return task
        return None

    def _review(self, task: Task) -> None:
        """Derive all about a task from its votes, its runs and its inputs."""
        self._lanes.remove(task)
        ready = self.ledger.inputs_certified(task)
        if ready and task.stale:
            self._bind_to_inputs(task)
        standing = task.tally.standing(self.record.quorum, arbiter=bool(self.crew.arbiters))
        if task.tally.disputed and not task.disputed:
            task.disputed = True
            self.record.disputes += 1
        if standing.winner and standing.winner.failed:
            self.ledger.set_winner(task, None)
            if ready:
                self.failure = self.failure or standing.winner.failure
            return
        self.ledger.set_winner(task, standing.winner)
        if standing.winner:
            self._judge(task, standing.winner)
            if not self.ledger.must_recompute(task):
                self._cancel_runs(task)
                return
        if not ready:
            return
        if lost := self.ledger.lost_inputs(task):
            self.ledger.review(*(child for child in lost if not child.runs and not child.lanes))
        elif absent := self.ledger.absent_chunk(task):
            self._lanes.add(task, For.DATA, absent)
        elif task.tally.votes and not standing.winner:
            self._queue_checks(task, standing)
        elif not task.runs:
            self._queue_first_run(task)

    def _bind_to_inputs(self, task: Task) -> None:
        """Start over if the task's votes were cast on other inputs than it has now."""
        digest, task.stale = self.ledger.spec(task).digest(), False
        if digest != task.digest:
            task.digest, task.tally, task.disputed = digest, Tally(), False
            self._cancel_runs(task)

    def _cancel_runs(self, task: Task) -> None:
        task.drawn.clear()
        for run in list(task.runs):
            self._cancel(run)

    def _judge(self, task: Task, winner: Outcome) -> None:
        for vote in task.tally.losers(winner):
            if vote.outcome.failed:
                # A failure forges nothing, and is most often a host's own trouble.
                task.tally.void(vote.owner)
                self._outbox.append(StrikeVotes(self.spec.id, vote.owner, task.id))
                for host in list(self.crew.voters.get(vote.owner, ())):
                    self.strike(host, "it failed tasks that succeed elsewhere")
            else:
                self.losers.append(vote.owner)
        for name, _ in winner.counters:
            if abs(self.ledger.progress.counters[name]) >= 1 << 63:
                self.failure = f"the total of the counter {name!r} does not fit in 64 bits"
        if self.ledger.progress.skipped > self.spec.skip_bad:
            where, why = self._skipped()[self.spec.skip_bad]
            self.failure = f"more than skip_bad={self.spec.skip_bad} bad records; {where}: {why}"

    def _queue_first_run(self, task: Task) -> None:
        if task.id.stage > MAP_STAGE:
            if task.id.part not in self.flow.tokens:
                self.flow.place_tokens(self._first_runners())
            if host := self.flow.tokens.get(task.id.part):
                self._lanes.add(task, For.HOST, host.name)
                self._lanes.add(task, For.THIEF)
                self.woken[host] = None
                return
        self._lanes.add(task, For.ANYONE)

    def _queue_checks(self, task: Task, standing: Standing) -> None:
        if any(run.host.trusted for run in task.runs):
            return
        checking = {run.host.owner for run in task.runs if run.drawn}
        missing = max(0, standing.checks_missing - len(checking))
        # A draw stands while its owner is online: nobody can cause another by waiting.
        task.drawn = [owner for owner in task.drawn if owner in self.crew.voters][:missing]
        taken = {*task.tally.owners, *task.drawn, *(run.host.owner for run in task.runs)}
        more = None if standing.needs_arbiter else self.crew.draw(missing - len(task.drawn), taken)
        if more is None:
            self._lanes.add(task, For.TRUSTED if self.crew.arbiters else For.NOBODY)
            self.woken.update(dict.fromkeys(self.crew.arbiters.values()))
            return
        task.drawn += more
        for owner in task.drawn:
            self._lanes.add(task, For.OWNER, owner)
            self.woken.update(dict.fromkeys(self.crew.voters[owner]))
