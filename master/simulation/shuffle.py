"""The shuffle under the one-port model: a host sends or receives one transfer at a time.

Mappers and reducers are different hosts, each mapper has as much for every reducer, and the switch
carries only so many transfers at once. Times are in those of one average transfer.
"""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from bitdew.data.names import DataChunk, part_of, whole
from bitdew.jobs.spec import MAP_STAGE, Certify, Code, JobSpec, Plan, Split, Submission
from bitdew.wire import messages as m
from bitdew.wire.api import JobStatus
from certify.receipts import Claim, Outcome
from master.core.hosts import Host
from master.core.instructions import Send
from master.core.scheduler import Scheduler

Transfer = tuple[int, int]  # mapper, reducer

_OUTPUT_BYTES = 10**8


@dataclass(frozen=True)
class Shuffle:
    ready: list[float]
    """When each mapper's output is there, in rising order."""
    lengths: list[float]
    """Of each of that mapper's transfers."""
    reducers: int
    channels: int

    @classmethod
    def drawn(cls, seed: int, mappers: int, reducers: int, channels: int) -> "Shuffle":
        """Mappers end about one transfer apart, as the divisible-load split has them do.

        Their shares are unequal, as they are among nodes that start late or differ in speed.
        """
        rng = Random(f"{seed} shuffle")
        lengths = [rng.uniform(0.5, 1.5) for _ in range(mappers)]
        return cls(
            [sum(lengths[:number]) for number in range(mappers)], lengths, reducers, channels
        )

    @property
    def lower_bound(self) -> float:
        """The switch, each mapper's port, or a reducer's."""
        return max(
            self.reducers * sum(self.lengths) / self.channels,
            *(
                at + self.reducers * length
                for at, length in zip(self.ready, self.lengths, strict=True)
            ),
            sum(self.lengths),
        )


def _fixed_order(shuffle: Shuffle) -> list[list[Transfer]]:
    """Each mapper serves the reducers in turn, a step behind the mapper before it.

    One that finds the switch full takes the channel of the mapper that is that many ahead.
    """
    steps: list[list[Transfer]] = []
    first: list[int] = []
    for mapper in range(len(shuffle.ready)):
        behind = first[-1] + 1 if first else 0
        channel = first[-shuffle.channels] + shuffle.reducers if mapper >= shuffle.channels else 0
        first.append(max(behind, channel))
        steps += [[] for _ in range(first[-1] + shuffle.reducers - len(steps))]
        for reducer in range(shuffle.reducers):
            steps[first[-1] + reducer].append((mapper, reducer))
    return steps


def static(shuffle: Shuffle) -> float:
    """The fixed order in steps: the next begins when all of this one's transfers have ended."""
    now = 0.0
    for step in _fixed_order(shuffle):
        now = max(now, *(shuffle.ready[mapper] for mapper, _ in step))
        now += max(shuffle.lengths[mapper] for mapper, _ in step)
    return now


def as_soon_as_possible(shuffle: Shuffle) -> float:
    """The same order at every port, with no waiting for a step: the paper's improvement."""
    order = [transfer for step in _fixed_order(shuffle) for transfer in step]
    return _play(shuffle, [(shuffle.ready[t[0]], t) for t in order], overtaking=False)


def production(shuffle: Shuffle) -> float:
    """The transfers when, and in the order in which, the scheduler asks for them.

    An agent begins each one as soon as it is asked. Here the model holds it until both ports and
    a channel are free.
    """
    return _play(shuffle, requests(shuffle), overtaking=True)


def requests(shuffle: Shuffle) -> list[tuple[float, Transfer]]:
    """Runs the maps through the scheduler, and notes each slice that a reducer is to fetch."""
    scheduler, mappers = Scheduler(Random(0), bytes(32)), len(shuffle.ready)
    plan = Plan(mappers, shuffle.reducers, max(2, mappers))
    code = Code(Split(), Split(), "")
    spec = JobSpec(id="job", name="job", code=code, params=b"", plan=plan, certify=Certify.OFF)
    splits = tuple(Split(numbers=(number, number + 1, 1)) for number in range(mappers))
    job = scheduler.submit(Submission(spec, splits), JobStatus.of(spec, "operator", 0.0), 0.0)

    def connect(name: str, slots: int) -> Host:
        host = Host(name, name, slots, (3, 11), trusted=True)
        scheduler.host_up(host)
        scheduler.placement.room_reported(host, 10**12)
        return host

    hosts = [connect(f"mapper {number}", 1) for number in range(mappers)]
    for part in range(shuffle.reducers):
        job.flow.move_token(part, connect(f"reducer {part}", 0))
    scheduler.instructions(0.0)
    runs = [next(iter(host.runs.values())) for host in hosts]
    asked: list[tuple[float, Transfer]] = []
    makers: dict[str, int] = {}
    for mapper, (run, now) in enumerate(zip(runs, shuffle.ready, strict=True)):
        assert run.task.id.stage == MAP_STAGE and run.id in run.host.runs
        outcome = Outcome(DataChunk.of(run.task.digest).id + ".x", _OUTPUT_BYTES)
        makers[outcome.output] = mapper
        claim = Claim(run.id, run.task.digest, outcome, now)
        scheduler.claim(run.host, claim, [run.host.site], now)
        for instruction in scheduler.instructions(now):
            match instruction:
                case Send(to, m.Fetch(chunks)) if to.startswith("reducer"):
                    slices = ((makers[whole(c.id)], part_of(c.id)) for c in chunks)
                    asked += [(now, (maker, part)) for maker, part in slices if part is not None]
    return asked


def _play(shuffle: Shuffle, asked: Iterable[tuple[float, Transfer]], *, overtaking: bool) -> float:
    """Each transfer starts once it can. With `overtaking`, also ahead of one that cannot yet."""
    waiting, now = list(asked), 0.0
    active: list[tuple[float, Transfer]] = []
    while waiting or active:
        senders, receivers = {t[0] for _, t in active}, {t[1] for _, t in active}
        held = []
        for at, (mapper, reducer) in waiting:
            free = mapper not in senders and reducer not in receivers
            starts = at <= now and free and len(active) < shuffle.channels
            if starts:
                heapq.heappush(active, (now + shuffle.lengths[mapper], (mapper, reducer)))
            else:
                held.append((at, (mapper, reducer)))
            if starts or not overtaking:
                senders.add(mapper)
                receivers.add(reducer)
        waiting = held
        later = min((at for at, _ in waiting if at > now), default=math.inf)
        now = min(later, active[0][0] if active else math.inf)
        while active and active[0][0] <= now:
            heapq.heappop(active)
    return now
