"""One running job: its parts, and what each event means for them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from msgspec import structs

from bitdew.data.names import DataChunk, DataCollection, is_item, part_of
from bitdew.jobs.spec import MAP_STAGE, Certify, Submission, TaskSpec
from bitdew.wire.api import JobStatus
from certify.receipts import Outcome
from certify.reputation import Reputations
from certify.tally import MAX_QUORUM
from master.core.checkpoints import Checkpoints, Save
from master.core.churn import Churn
from master.core.counting import Teller
from master.core.crew import Crew
from master.core.data.placement import Placement
from master.core.dealing import Dealer
from master.core.flow import Flow
from master.core.hosts import MASTER, Host
from master.core.instructions import Instruction, StrikeVotes
from master.core.laggers import Laggers
from master.core.ledger import Ledger
from master.core.reckoning import Accounts
from master.core.reusing import Memory, Reuser
from master.core.review import review
from master.core.sampling import SpotChecks
from master.core.tasks import For, Lanes, Run, Task
from master.core.tree import SAMPLE, Tree

_STRIKES = 3
_RETURN_SECONDS = 10.0


@dataclass
class Surroundings:
    """What all jobs share."""

    placement: Placement
    churn: Churn
    reputations: Reputations
    rng: Random
    outbox: list[Instruction]
    cancel: Callable[[Run], None]


class RunningJob:
    ledger_kind = Ledger

    def __init__(
        self,
        submission: Submission,
        record: JobStatus,
        around: Surroundings,
        now: float,
        memory: Memory | None = None,
    ) -> None:
        self.spec = submission.spec
        self.record = record
        self.outbox = around.outbox
        self.tree = Tree(self.spec.plan, sampled=submission.sample is not None)
        self.flow = Flow(submission, record.submitter, self.tree, around.placement, now)
        self.ledger = self.ledger_kind(submission, self.tree, self.flow, around.placement)
        self.crew = Crew(self.spec, around.rng)
        self.crew.expelled = record.expelled
        self.lanes = Lanes()
        self.laggers = Laggers(self.crew)
        self.dealer = Dealer(self, submission)
        self.checkpoints = Checkpoints(self.spec.id, record.submitter, around.placement)
        self.spot_checks = SpotChecks(self.ledger, around.rng)
        self.unserved: set[tuple[str, str]] = set()
        """Owners, each with a result that they claimed and did not deliver."""
        self.given = submission.chunks
        self.uploaded = {chunk.id for chunk in self.given}
        self.names = submission.names
        self.teller = Teller(self, around.reputations, around.rng)
        self.reuser = Reuser(self, submission, memory) if memory else None
        self.accounts = Accounts(self)
        self.last_served = 0
        self.failure: str | None = None
        self.failed_task: TaskSpec | None = None
        self.awaits_hosts = False
        """After a restart: results that seem lost may only be on hosts that are dialling in."""
        self.woken: dict[Host, None] = {}
        """Hosts that have new work meant for them. The reader empties it."""
        self.losers: list[str] = []
        """Owners whose results were refuted. The reader empties it."""
        self._around = around
        self._now = self._loaded = now
        self._began = now - record.seconds
        self._strikes: Counter[str] = Counter()
        for owner in record.expelled:
            around.reputations[owner].clean = 0
        for data_id in self.dealer.maps_of:
            self.data_changed(data_id)
        if self.tree.sampled:
            self.ledger.review(self.ledger.task(SAMPLE))

    @property
    def running(self) -> int:
        return len(self.laggers.runs)

    def host_up(self, host: Host) -> None:
        self.crew.unfit.pop(host.name, None)  # its owner may have mended it
        if self.crew.admit(host):
            self.ledger.review(*self.lanes.tasks(For.NOBODY))
            self.woken[host] = None

    def host_down(self, host: Host) -> None:
        if self.crew.dismiss(host):
            self.flow.free_tokens(host)
            self.dealer.local_maps.pop(host.name, None)
            self.ledger.review(*self.lanes.tasks(For.HOST, host.name))
            if host.owner not in self.crew.voters:
                self.ledger.review(*self.lanes.tasks(For.OWNER, host.owner))
            if host.trusted and not self.crew.arbiters:
                self.ledger.review(*self.lanes.tasks(For.TRUSTED), *self.lanes.tasks(For.ABLE))

    def excuse(self, host: Host, reason: str) -> None:
        """The host leaves this job, and nobody is blamed."""
        self.crew.unfit[host.name] = reason
        self._send_away(host)

    def strike(self, host: Host, reason: str) -> None:
        """Something went wrong that may be bad luck, unless it keeps happening."""
        self._strikes[host.name] += 1
        if self._strikes[host.name] >= _STRIKES + host.record.finished // 10:
            self.excuse(host, reason)

    def strike_owner(self, owner: str) -> None:
        for host in list(self.crew.voters.get(owner, ())):
            self.strike(host, "it failed tasks that succeed elsewhere")

    def expel(self, owner: str) -> None:
        if owner not in self.crew.expelled:
            self.crew.expelled.append(owner)
            self._around.reputations[owner].clean = 0
            for host in list(self.crew.voters.get(owner, ())):
                self._send_away(host)
            self.raise_quorum()

    def raise_quorum(self) -> None:
        if self.spec.certify.votes:
            self.record.quorum = min(MAX_QUORUM, self.record.quorum + 1)
        self.ledger.review(*self.ledger.tasks.values())

    def refute(self, owner: str) -> None:
        if owner not in self.record.refuted:
            self.record.refuted.append(owner)

    def may_rest_on(self, partners: tuple[str, ...]) -> bool:
        trusting = self.record.resumes_strangers
        return not partners or (trusting and set(partners).isdisjoint(self.crew.expelled))

    def checkpoint_for(self, task: Task, host: Host, *, drawn: int) -> Save | None:
        strangers = self.record.resumes_strangers
        return self.checkpoints.best_for(task, host, drawn=bool(drawn), strangers=strangers)

    def is_lost(self, task: Task) -> bool:
        return bool(task.winner) and not self._around.placement.holders(task.output.id)

    def awaits_check_of(self, owner: str) -> bool:
        return any(not t.winner and owner in t.tally.owners for t in self.ledger.tasks.values())

    def void(self, owner: str, *, even_trusted: bool = False) -> None:
        if self.reuser:
            self.reuser.forbid(owner, even_trusted=even_trusted)
        tasks = self.ledger.tasks.values()
        self.ledger.review(*(t for t in tasks if t.tally.void(owner, even_trusted=even_trusted)))
        self.outbox.append(StrikeVotes(self.spec.id, owner, even_trusted=even_trusted))
        self.checkpoints.discard_those_of(owner)
        self.cancel([run for run in self.laggers.runs if owner in run.partners])

    def data_changed(self, data_id: str) -> None:
        self.ledger.data_changed(data_id)
        if numbers := self.dealer.maps_of.get(data_id):
            self.ledger.review(*self.lanes.tasks(For.DATA, data_id))
            if new := list(filter(self.dealer.is_new, numbers)):
                for site in self._around.placement.holders(data_id):
                    self.dealer.local_maps[site] += new

    def fits(self, task: Task, outcome: Outcome) -> bool:
        """Whether a claimed output is even of the kind that the task makes."""
        sliced = task.id.stage == MAP_STAGE and self.tree.top > MAP_STAGE
        return outcome.failed or (
            is_item(outcome.output) == sliced and part_of(outcome.output) is None
        )

    def begin(self, run: Run) -> None:
        run.task.runs.append(run)
        if run.drawn:
            run.task.drawn.pop(run.host.owner, None)
        self.laggers.runs[run], self.laggers.last_start = None, run.assigned
        review(self, run.task)

    def end(self, run: Run, *, done: bool) -> None:
        run.task.runs.remove(run)
        del self.laggers.runs[run]
        self.record.runs -= run.started is None and not run.adopted and not done
        self.ledger.review(run.task)

    def cancel(self, runs: list[Run]) -> None:
        for run in runs:
            self.laggers.pace.observe(run, self._now, finished=False)
            self._around.cancel(run)

    def barred_from_checking(self, task: Task) -> set[str]:
        owners = task.tally.spent(self.record.quorum) | {run.host.owner for run in task.runs}
        if task.too_big_for:
            owners |= {
                o
                for o, hosts in self.crew.voters.items()
                if not any(map(task.may_be_checked_by, hosts))
            }
        return owners

    def claimed(self, task: Task, output: DataChunk) -> None:
        self.flow.claimed(output)

    def certified(self, task: Task, *, newly: bool) -> None:
        if newly and task not in self.teller.reused:
            self._protect(task)
            if self.spec.certify.votes and not task.tally.ruling and self.spot_checks.add(task):
                self.woken.update(dict.fromkeys(self.crew.arbiters.values()))

    def fail(self, task: Task, why: str) -> None:
        if not self.failure:
            self.failure, self.failed_task = why, self.ledger.spec(task)

    def conclude(self) -> None:
        """Called when all events so far have had their consequences, in every job."""

    def _protect(self, task: Task) -> None:
        """Ask for a second copy of a certified output, if that is cheaper than the risk."""
        around, output = self._around, task.output
        if task.id.stage < self.tree.top and MASTER not in around.placement.holders(output.id):
            left = self.ledger.progress.remaining_seconds(self._now - self._began) or 0.0
            if around.churn.worth_copying(output.size, task.seconds, left):
                self.flow.protect(output)

    def settle(self, now: float) -> None:
        self._now = now
        if self.awaits_hosts and now > self._loaded + _RETURN_SECONDS:
            self.awaits_hosts = False
            self.ledger.review(*self.lanes.tasks(For.LATER))
        while self.ledger.to_review or (self.reuser and self.reuser.recall_maps()):
            review(self, self.ledger.to_review.popitem(last=False)[0])
        if self.ledger.progress.certified[MAP_STAGE]:
            self.place_tokens()

    def place_tokens(self) -> None:
        self.flow.place_tokens((self.crew.workers or self.crew.hosts).values())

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
            backups=self.laggers.backups,
            reused=len(self.teller.reused),
            remaining_seconds=progress.remaining_seconds(elapsed),
            waiting=self._waiting(pool),
            counters={n: c for n, c in sorted(progress.counters.items()) if abs(c) < 1 << 63},
            skipped=self.ledger.skipped() if progress.skipped else [],
        )

    def _waiting(self, pool: list[Host]) -> str | None:
        crew = self.crew
        if not crew.hosts:
            if self.spec.certify is Certify.TRUSTED and not any(host.trusted for host in pool):
                return "waiting for a trusted host"
            for host in sorted(pool, key=lambda host: host.name not in crew.unfit)[:1]:
                return f"waiting for a host that can run it ({host.name}: {crew.objection(host)})"
            return "waiting for a host to come online"
        if not self.running and self.lanes.first_of_any(For.DATA):
            return "waiting for a host that holds part of its input to come online"
        if not self.running and (task := self.lanes.first(For.ABLE)) and task.too_big_for:
            return f"waiting for a host with more memory for {task.id}"
        stuck = self.lanes.first(For.NOBODY)
        if stuck is None:
            return None
        if stuck.tally.disputed(self.record.quorum):
            return "waiting for a trusted slot, or for more owners, to settle a dispute"
        if self.record.quorum == 2 and len(stuck.tally.owners) == 1:
            return "waiting for a second owner"
        return f"waiting for more owners to check a result; {len(crew.voters)} online"

    def _send_away(self, host: Host) -> None:
        self.host_down(host)
        self.woken.update(dict.fromkeys(self.crew.arbiters.values()))
        self.cancel([run for run in host.runs.values() if run.job == self.spec.id])
