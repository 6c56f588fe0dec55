"""The thread that carries an executor's calls to the master and their results back."""

import logging
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import count
from typing import TYPE_CHECKING, Any

from bitdew.client.executor.batching import Backlog, Call
from bitdew.client.executor.cargo import Cargo, Load
from bitdew.client.executor.channel import Channel
from bitdew.client.executor.freezing import Freezer
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError, JobFailed, Unreachable, printable
from bitdew.jobs import blocks, raising
from bitdew.wire import calls
from bitdew.wire.messages import Goodbye, Heartbeat

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

_BATCHES_PER_SLOT = 2
_PATIENT_SECONDS = 5.0
_BEAT_SECONDS = 0.25
_SILENT_BEATS = 240
_RETRY_SECONDS = 0.5
_PORTERS = 3

Pairs = list[tuple[Any, Any]]

log = logging.getLogger("bitdew")


@dataclass(slots=True)
class _Flight:
    batch: list[Call]
    load: Load
    sent: float = 0.0
    fetching: Future[Pairs] | None = None


class Pump:
    def __init__(self, grid: "Grid", open_job: Callable[[str], str], freezer: Freezer) -> None:
        self._grid = grid
        self._open_job = open_job
        self._freezer = freezer
        self.arrivals: deque[Call] = deque()
        self.lock = threading.Lock()
        """Held to add an arrival, or to say that there will be no more."""
        self.closing = False
        self.cancelling = False
        self.broken: str | None = None
        self._backlog = Backlog()
        self._loading: list[_Flight] = []
        self._flights: dict[int, _Flight] = {}
        self._numbers = count()
        self._porters = ThreadPoolExecutor(_PORTERS, "bitdew-executor")
        self._alarm, self._bell = socket.socketpair()
        self._rung = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._channel: Channel | None = None
        self.job = ""
        self._asked = 0.0
        self._waiting: str | None = None
        self._connect()
        self.thread = threading.Thread(target=self._run, name="bitdew-executor", daemon=True)
        self.thread.start()

    def wake(self) -> None:
        if not self._rung:
            self._rung = True
            with suppress(OSError):  # the thread has ended
                self._bell.send(b".")

    def close(self, *, cancel: bool = False, broken: str | None = None) -> None:
        with self.lock:
            self.closing, self.cancelling = True, self.cancelling or cancel
            self.broken = self.broken or broken
        self.wake()

    def _connect(self) -> None:
        self.job = self._open_job(self.job)
        transport, login = self._grid.transport, self._grid.login
        self._channel = Channel(login)
        self._channel.send(calls.Attach(login.token.encode(), self.job))
        self._selector.register(self._channel.socket, selectors.EVENT_READ)
        self._cargo = Cargo(transport, self._porters, self.wake)
        self._slots, self._silent_beats, self._next_beat = 1, 0, 0.0
        self._writing = False

    def _disconnect(self) -> None:
        """The master keeps nothing of the calls, so they all wait again."""
        if channel := self._channel:
            self._channel = None
            self._selector.unregister(channel.socket)
            channel.socket.close()
            for flight in reversed([*self._flights.values(), *self._loading]):
                self._backlog.put_back(flight.batch, apart=False)
                self._cargo.unload(flight.load)
            self._flights, self._loading = {}, []
            self._cargo.trim(0)

    def _run(self) -> None:
        try:
            while not self.broken and self._has_work_ahead():
                try:
                    self._turn()
                except (OSError, Unreachable):
                    self._disconnect()
                    self._wait(_RETRY_SECONDS)
        except BaseException as error:
            self.close(broken=str(error) if isinstance(error, BitdewError) else repr(error))
        finally:
            self._disconnect()
            for call in [*self._backlog.all(), *self.arrivals]:
                if call.begun or call.future.set_running_or_notify_cancel():
                    _deliver(call.future.set_exception, BrokenExecutor(self.broken))
            self._porters.shutdown(wait=not self.broken)
            for resource in self._selector, self._alarm, self._bell:
                resource.close()

    def _has_work_ahead(self) -> bool:
        closing, cancelling = self.closing, self.cancelling  # before the last arrivals are taken
        while self.arrivals:
            self._backlog.add(self.arrivals.popleft())
        if cancelling:
            self._backlog.cancel()
        return not closing or bool(self._backlog or self._flights or self._loading)

    def _turn(self) -> None:
        if not self._channel and self._backlog:
            self._grid.reconnect()
            self._connect()
        if not (channel := self._channel):
            self._wait(None)
            return
        if (now := time.monotonic()) >= self._next_beat:
            self._beat(channel, now)
        self._dispatch(channel, now)
        channel.flush()
        if self._writing != bool(channel.unsent):
            self._writing = not self._writing
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * self._writing
            self._selector.modify(channel.socket, events)
        if self.closing and not (self._backlog or self._flights or self._loading):
            return
        if self._wait(_BEAT_SECONDS):
            for message in channel.receive():
                self._silent_beats = 0
                self._handle(channel, message)
        self._land_fetched(channel)

    def _wait(self, seconds: float | None) -> bool:
        """Says whether the channel is ready."""
        ready = {key.fileobj for key, _ in self._selector.select(seconds)}
        if self._alarm in ready:
            self._alarm.recv(4096)
            self._rung = False
        return bool(ready - {self._alarm})

    def _beat(self, channel: Channel, now: float) -> None:
        self._next_beat, self._silent_beats = now + _BEAT_SECONDS, self._silent_beats + 1
        if self._silent_beats > _SILENT_BEATS:
            raise TimeoutError
        channel.send(Heartbeat())
        oldest = next(iter(self._flights.values()), None)
        if oldest and now > max(oldest.sent, self._asked) + _PATIENT_SECONDS:
            self._asked = now
            self._porters.submit(self._explain_delay)

    def _explain_delay(self) -> None:
        """A future cannot say that no host will take its call."""
        waiting = self._grid.job(self.job).status().waiting
        if waiting and waiting != self._waiting:
            log.warning("the executor's job %s is %s", self.job, printable(waiting))
        self._waiting = waiting

    def _dispatch(self, channel: Channel, now: float) -> None:
        window = _BATCHES_PER_SLOT * max(self._slots, 1)
        while self._backlog and len(self._flights) + len(self._loading) < window:
            if batch := self._backlog.take():
                self._loading.append(_Flight(batch, self._cargo.load(self._freezer.modules, batch)))
        for flight in list(self._loading):
            if split := self._cargo.split(flight.load):
                self._loading.remove(flight)
                flight.sent, self._flights[number := next(self._numbers)] = now, flight
                channel.send(calls.Perform(number, split, len(flight.batch) > 1))

    def _handle(self, channel: Channel, message: Any) -> None:
        match message:
            case calls.Settled(number, outcome, seconds, content) if number in self._flights:
                flight = self._flights[number]
                if seconds:
                    self._backlog.timed(flight.batch, seconds)
                if outcome.failed:
                    self._fail(self._retire(number), outcome.failure)
                elif content is None:
                    chunk = DataChunk(outcome.output, outcome.size)
                    flight.fetching = self._porters.submit(self._fetch, chunk)
                    flight.fetching.add_done_callback(lambda _: self.wake())
                else:
                    _resolve(self._retire(number), lambda: _pairs(BytesIO(content)))
            case calls.Capacity(slots):
                self._slots = slots
            case Goodbye(reason, final=True):
                raise BitdewError(printable(reason))
            case Goodbye():
                raise ConnectionResetError

    def _fail(self, batch: list[Call], why: str) -> None:
        if len(batch) > 1:  # until the guilty or slow call stands alone
            self._backlog.put_back(batch, apart=True)
        else:
            _deliver(batch[0].future.set_exception, JobFailed(why))

    def _fetch(self, chunk: DataChunk) -> Pairs:
        with self._grid.transport.opened(chunk) as span, open(span.path, "rb") as file:  # noqa: PTH123
            return _pairs(file)

    def _land_fetched(self, channel: Channel) -> None:
        for number, flight in list(self._flights.items()):
            if flight.fetching and flight.fetching.done():
                if isinstance(error := flight.fetching.exception(), Unreachable):
                    raise error
                channel.send(calls.Withdraw(number))
                _resolve(self._retire(number), flight.fetching.result)

    def _retire(self, number: int) -> list[Call]:
        flight = self._flights.pop(number)
        self._cargo.unload(flight.load)
        return flight.batch


def _pairs(stream: Any) -> Pairs:
    found = blocks.scan_stream(stream)
    return [pair for block in found for pair in zip(block.keys, block.read_values(), strict=True)]


def _resolve(batch: list[Call], read: Callable[[], Pairs]) -> None:
    try:
        pairs = read()
        if len(pairs) != len(batch):
            raise BitdewError("malformed data (the results do not match the calls)")
    except Exception as error:  # such as that an array came, and NumPy is missing here
        for call in batch:
            _deliver(call.future.set_exception, error)
        return
    for call, (raised, value) in zip(batch, pairs, strict=True):
        if raised:
            _deliver(call.future.set_exception, raising.rebuild(value))
        else:
            _deliver(call.future.set_result, value)


def _deliver(setter: Callable[[Any], None], value: Any) -> None:
    """A callback that exits, or a future that its user has set, must not strand the others."""
    try:
        setter(value)
    except BaseException:
        log.exception("a future could not be resolved cleanly")
