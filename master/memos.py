"""What jobs with `reuse` leave for their next run: votes, the receipts behind them, and outputs."""

from itertools import filterfalse
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack
from twisted.internet.threads import deferToThread

from bitdew.data.attributes import Attributes
from bitdew.jobs.spec import Precedent, Submission
from master.certificates.statement import Signed
from master.core.data.holdings import Kind
from master.core.hosts import MASTER
from master.core.reusing import Memo, Memory

if TYPE_CHECKING:
    from master.hub import Hub

JOBS_PER_SUBMITTER = 8


class _Legacy(Struct):
    memos: dict[bytes, Memo]
    receipts: list[Signed]


class Memos:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._journal = hub.journal

    def restore(self) -> None:
        query = "SELECT job, submitter, precedent, legacy FROM memos ORDER BY rowid"
        for job, submitter, precedent, legacy in self._journal.read(query):
            memos = msgpack.decode(legacy, type=_Legacy).memos
            self._hold(job, submitter, msgpack.decode(precedent, type=Precedent), memos)

    def jobs(self) -> set[str]:
        return {job for (job,) in self._journal.read("SELECT job FROM memos")}

    def precedent(self, submitter: str, recipe: bytes) -> Precedent | None:
        rows = self._rows("precedent", submitter, recipe)
        return msgpack.decode(rows[-1], type=Precedent) if rows else None

    async def check(self, submission: Submission) -> None:
        """Strike off what has rotted here, or the job would end at once on a damaged output."""
        hub, spec = self._hub, submission.spec
        held = {
            output.id
            for row in self._rows("legacy", spec.submitter, spec.recipe())
            for memo in msgpack.decode(row, type=_Legacy).memos.values()
            for output in memo.outputs
            if MASTER in hub.placement.holders(output.id)
        }
        for data_id in await deferToThread(list, filterfalse(hub.store.has_intact, held)):
            hub.scheduler.withheld(MASTER, data_id, hub.now())

    def open(self, submission: Submission, *, fresh: bool) -> Memory:
        """A `fresh` job is given the old receipts, which its certificate will need."""
        hub, spec = self._hub, submission.spec
        memos: dict[bytes, list[Memo]] = {}
        for row in self._rows("legacy", spec.submitter, spec.recipe()):
            legacy = msgpack.decode(row, type=_Legacy)
            for key, memo in legacy.memos.items():
                memos.setdefault(key, []).append(memo)
            for entry in legacy.receipts if fresh else ():
                self._enter(spec.id, entry)
        refuted = {owner for owner, reputation in hub.reputations.items() if reputation.lost}
        return Memory(
            memos,
            # A loss enters a reputation only when its job ends, which an executor's may not soon.
            frozenset(refuted.union(*(job.record.expelled for job in hub.scheduler.jobs.values()))),
            frozenset(member.owner for member in hub.members.hosts() if member.revoked),
        )

    async def close(self, job: str, memos: dict[bytes, Memo] | None) -> None:
        """Part of the commit that ends the job."""
        if memos is None:
            return
        await self._hub.sync(output for memo in memos.values() for output in memo.outputs)
        submission = self._journal.submission(job)
        assert submission.reuse
        spec, wanted = submission.spec, {d for memo in memos.values() for d in memo.digests}
        receipts = [
            Signed(*row)
            for row in dict.fromkeys(self._journal.receipts(job))
            if any(claim.task in wanted for claim in row[-1].claims())
        ]
        self._journal.write("DELETE FROM receipts WHERE job = ?", job)
        for entry in receipts:
            self._enter(job, entry)
        if not memos:  # its sample may be what failed it, and must not fail the next run too
            return
        precedent = Precedent(submission.reuse, spec.plan, submission.sample)
        query = "SELECT job FROM memos WHERE submitter = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        oldest = self._journal.read(query, spec.submitter, JOBS_PER_SUBMITTER - 1)
        self._journal.write(
            "INSERT OR REPLACE INTO memos VALUES (?, ?, ?, ?, ?)",
            *(job, spec.submitter, spec.recipe()),
            *map(msgpack.encode, (precedent, _Legacy(memos, receipts))),
        )
        self._hold(job, spec.submitter, precedent, memos)
        for (old,) in oldest:
            self._journal.write("DELETE FROM memos WHERE job = ?", old)
            self.let_go(old)

    def let_go(self, job: str) -> None:
        self._hub.scheduler.leftovers.drop(f"memos/{job}")
        self._hub.placement.drop(f"sample/{job}")

    def _hold(
        self, job: str, submitter: str, precedent: Precedent, memos: dict[bytes, Memo]
    ) -> None:
        hub, now = self._hub, self._hub.now()
        outputs = (output for memo in memos.values() for output in memo.outputs)
        hub.scheduler.leftovers.keep(f"memos/{job}", submitter, outputs, now)
        if precedent.sample:
            at_master = Attributes(master_copy=True)
            hub.placement.declare(f"sample/{job}", submitter, at_master, now, Kind.RELEASED)
            hub.placement.add(f"sample/{job}", precedent.sample.chunks)

    def _rows(self, column: str, submitter: str, recipe: bytes) -> list[bytes]:
        query = f"SELECT {column} FROM memos WHERE submitter = ? AND recipe = ? ORDER BY rowid"
        return [content for (content,) in self._journal.read(query, submitter, recipe)]

    def _enter(self, job: str, entry: Signed) -> None:
        receipt = entry.receipt
        self._journal.write(
            "INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?)",
            *(job, entry.owner, entry.trusted, entry.key, receipt.payload, receipt.signature),
        )
