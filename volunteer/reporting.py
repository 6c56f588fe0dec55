"""Signs finished runs and sends them, again if the connection or the master was lost."""

from collections import deque
from itertools import groupby
from typing import Any, NamedTuple

from bitdew import limits
from bitdew.wire import messages as m
from bitdew.wire.transfers import Link
from certify.keys import Identity
from certify.receipts import Claim, Receipt
from volunteer.keeping import Keeper
from volunteer.runner import Finished

_CLAIMS_PER_REPORT = 16
_KEEP_SECONDS = 120  # a dead connection is noticed, and a vote journalled, well within this
_KEEP_CLAIMS = 2000


class _Entry(NamedTuple):
    assign: m.Assign
    finished: Finished
    when: float


class Reporter:
    def __init__(self, reactor: Any, identity: Identity, keeper: Keeper) -> None:
        self._next: Any = None
        self._reactor = reactor
        self._identity = identity
        self._keeper = keeper
        self._unsent: list[_Entry] = []
        self._sent: deque[_Entry] = deque(maxlen=_KEEP_CLAIMS)
        self.link: Link | None = None

    def add(self, assign: m.Assign, finished: Finished) -> None:
        if not (self._next and self._next.active()):
            self._next = self._reactor.callLater(0, self.flush)
        self._unsent.append(_Entry(assign, finished, self._reactor.seconds()))

    def unsent(self) -> list[m.Assign]:
        return [entry.assign for entry in self._unsent]

    def disconnected(self) -> None:
        self.link, self._unsent = None, [*self._sent, *self._unsent]
        self._sent.clear()

    def forget(self, job: str) -> None:
        self._unsent = [entry for entry in self._unsent if entry.assign.task.job != job]
        self._sent = deque((e for e in self._sent if e.assign.task.job != job), _KEEP_CLAIMS)

    def flush(self, *, paced: bool = True) -> None:
        while self.link and self._unsent:
            meter = self.link.bandwidth.up
            # A receipt goes into its job's certificate, which must say nothing of other jobs.
            jobs = groupby(self._unsent[:_CLAIMS_PER_REPORT], lambda entry: entry.assign.task.job)
            batch = list(next(jobs)[1])
            del self._unsent[: len(batch)]
            claims = [
                Claim(a.run, a.task.digest(), f.outcome, f.seconds, f.alike, f.unread, f.computed)
                for a, f, _ in batch
            ]
            inline = {
                claim.outcome.output: self._keeper.store.path(claim.outcome.output).read_bytes()
                for claim in claims
                if self._rides_along(claim)
            }
            logs = {assign.run: finished.log for assign, finished, _ in batch if finished.log}
            self.link.send(m.Report(Receipt.sign(self._identity, claims), inline, logs))
            while self._sent and self._sent[0].when < batch[0].when - _KEEP_SECONDS:
                self._sent.popleft()
            self._sent += batch
            pause = meter.charge(sum(map(len, [*inline.values(), *logs.values()])))
            if pause and paced:
                if self._next and self._next.active():
                    self._next.cancel()
                self._next = self._reactor.callLater(pause, self.flush)
                return

    def _rides_along(self, claim: Claim) -> bool:
        outcome, keeper = claim.outcome, self._keeper
        small = claim.computed and not outcome.failed and m.rides_along(outcome.size, claim.seconds)
        if self.link and self.link.bandwidth.up.rate:  # a message cannot be sent slowly
            small = small and outcome.size <= limits.SMALL_BYTES
        return small and not keeper.shared and keeper.store.has(outcome.output)
