"""The master's end of an executor's connection. Nothing of its calls is journalled."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import msgpack
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.wire import calls
from bitdew.wire.api import JobStatus
from bitdew.wire.framing import DEFAULT_LEASE, Framed, ProtocolError
from master.core.executors import ExecutorJob
from master.core.instructions import Settle

if TYPE_CHECKING:
    from master.hub import Hub


class Caller(Framed):
    decoder = msgpack.Decoder(calls.FromExecutor)

    def __init__(self, hub: "Hub", authenticate: Callable[[bytes], str | None]) -> None:
        super().__init__(hub.reactor)
        self._hub = hub
        self._authenticate = authenticate
        self._job: ExecutorJob | None = None
        self._slots = -1

    def message_received(self, message: Any) -> None:
        match message:
            case calls.Attach() if not self.greeted:
                self._attach(message)
            case calls.Perform() if self._job:
                self._perform(self._job, message)
            case calls.Withdraw() if self._job:
                self._job.withdraw(message.number)
            case _:
                raise ProtocolError(f"{type(message).__name__} is out of place")

    def dataReceived(self, data: bytes) -> None:
        super().dataReceived(data)
        self.beat()
        self._hub.act()

    def bytes_received(self, stream: int, content: memoryview) -> None:
        raise ProtocolError("an executor sends no streams")

    def beat(self) -> None:
        if (
            self._job
            and (slots := min(self._job.crew.slots, limits.OPEN_BATCHES // 4)) != self._slots
        ):
            self._slots = slots
            self.send(calls.Capacity(slots))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        if job := self._detach():
            self._hub.jobs.close_executor(job.spec.id)

    def settle(self, settle: Settle) -> None:
        outcome, content = settle.outcome, None
        if settle.inline and not outcome.failed:
            try:
                content = self._hub.store.path(outcome.output).read_bytes()
            except OSError as error:
                self.drop(f"the master cannot read a result: {error.strerror}")
        self.send(calls.Settled(settle.number, outcome, settle.seconds, content))

    def ended(self, status: JobStatus) -> None:
        self._detach()
        why = f"failed: {status.error}" if status.error else f"is {status.state}"
        self.drop(f"the executor's job {status.id} {why}", final=True)

    def _detach(self) -> ExecutorJob | None:
        job, self._job = self._job, None
        if job:
            del self._hub.callers[job.spec.id]
        return job

    def _attach(self, attach: calls.Attach) -> None:
        hub, submitter = self._hub, self._authenticate(attach.token)
        job = hub.scheduler.jobs.get(attach.job)
        free = attach.job not in hub.callers
        if not (free and isinstance(job, ExecutorJob) and job.record.submitter == submitter):
            self.drop("there is no such executor of yours")
            return
        self._job, hub.callers[attach.job] = job, self
        self.greet(DEFAULT_LEASE)

    def _perform(self, job: ExecutorJob, perform: calls.Perform) -> None:
        split = perform.split
        if job.open_tasks >= limits.OPEN_BATCHES or len(msgpack.encode(split)) > limits.SPEC_BYTES:
            # Final, or the executor would send the same again for ever.
            self.drop("an executor's batches are too many or too large", final=True)
            return
        try:
            self._hub.check_uploaded(split.chunks, job.record.submitter)
            job.add(perform.number, split, divisible=perform.divisible)
        except (BitdewError, ValueError) as error:
            raise ProtocolError(str(error)) from None
