"""Lets a task stand on the votes that an earlier job got for the same code and the same input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from blake3 import blake3
from msgspec import Struct, msgpack, structs

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import MAP_STAGE, Certify, Origin, Submission, TaskId, TaskSpec
from certify.tally import Tally, Vote
from master.core.tasks import Task

if TYPE_CHECKING:
    from master.core.job import RunningJob


class Memo(Struct, array_like=True):
    """A certified result. Each of its votes names its origin."""

    votes: list[Vote]
    digests: list[bytes]  # of the tasks that the votes' receipts are about

    @property
    def outputs(self) -> list[DataChunk]:
        return [DataChunk(v.outcome.output, v.outcome.size) for v in self.votes if v.outcome.output]


@dataclass
class Memory:
    """What the jobs with the same recipe left, and whose word no longer counts."""

    memos: Mapping[bytes, list[Memo]] = field(default_factory=dict)
    refuted: frozenset[str] = frozenset()
    revoked: frozenset[str] = frozenset()


class Reuser:
    def __init__(self, job: "RunningJob", submission: Submission, memory: Memory) -> None:
        self._job = job
        self._submission = submission
        self._memory = memory
        self._looked_at_maps = False

    def recall_maps(self) -> bool:
        """Reused maps need not wait for a host to ask for work. Says whether there are any."""
        ledger = self._job.ledger
        if ledger.maps_may_start and not self._looked_at_maps:
            self._looked_at_maps = True
            for number in range(self._submission.spec.plan.maps):
                task = Task(TaskId(MAP_STAGE, 0, number))
                if self._key(ledger.spec(task)) in self._memory.memos:
                    ledger.review(ledger.task(task.id))
        return bool(ledger.to_review)

    def recall(self, task: Task, spec: TaskSpec) -> list[Vote]:
        """Earlier votes, if they certify a result by this job's rules."""
        memos = self._memory.memos.get(self._key(spec), [])
        return next(filter(None, (self._believed(memo, spec) for memo in reversed(memos))), [])

    def _believed(self, memo: Memo, spec: TaskSpec) -> list[Vote]:
        job, tally = self._job, Tally()
        for vote in memo.votes:
            tally.add(vote)
        for owner in tally.owners:
            if owner in self._memory.revoked:
                tally.void(owner, even_trusted=True)
            elif owner in self._memory.refuted or owner in job.record.expelled:
                tally.void(owner)
        mode, votes = job.spec.certify, [*tally.votes, *tally.comparisons]
        if mode is not Certify.ADAPTIVE:
            votes = [structs.replace(vote, waived=False) for vote in votes]
        waived = votes and votes[0].waived and not job.record.expelled
        winner = tally.standing(1 if waived else job.record.quorum, arbiter=False).winner
        if not winner or winner.failed or not all(job.may_rest_on(v.partners) for v in votes):
            return []
        # Skipped records are listed by their lines.
        moved = spec.split and any(_origin(vote).lines != spec.split.lines for vote in votes)
        return [] if moved and winner.skipped else votes

    def forbid(self, owner: str, *, even_trusted: bool) -> None:
        if even_trusted:
            self._memory.revoked |= {owner}
        self._memory.refuted |= {owner}

    def memos(self) -> dict[bytes, Memo]:
        ledger, memos = self._job.ledger, {}
        for task in ledger.tasks.values():
            if task.winner and not task.stale and ledger.inputs_certified(task):
                spec = ledger.spec(task)
                here = msgpack.encode(
                    Origin(spec.job, spec.id, spec.split.lines if spec.split else ())
                )
                votes = [
                    structs.replace(vote, origin=vote.origin or here)
                    for vote in (*task.tally.votes, *task.tally.comparisons)
                ]
                digests = {_origin(vote).of(spec).digest() for vote in votes}
                memos[self._key(spec)] = Memo(votes, sorted(digests))
        return memos

    def _key(self, spec: TaskSpec) -> bytes:
        """All that a task's output depends on, given the recipe. Its number is not."""
        tree, stage = self._job.tree, spec.id.stage
        split = spec.split and spec.split.at_lines([0] * len(spec.split.pieces))
        role = min(stage, 1), stage == tree.top, spec.id.part, tree.plan.partitions
        return blake3(msgpack.encode([role, split, spec.inputs])).digest()


def _origin(vote: Vote) -> Origin:
    return msgpack.decode(vote.origin, type=Origin)
