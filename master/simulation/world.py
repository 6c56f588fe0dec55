"""Plays the agents' part: carries out the scheduler's instructions, on simulated time."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any

from bitdew.data.names import DataChunk, part_of, whole
from bitdew.errors import BitdewError
from bitdew.jobs.spec import MAP_STAGE, Checkpoint, Code, JobSpec, Plan, Split, Submission
from bitdew.wire import messages as m
from bitdew.wire.api import JobState, JobStatus
from certify.receipts import Claim, Outcome
from master.core.hosts import MASTER, Host
from master.core.instructions import Finish, Probe, Send
from master.core.scheduler import Scheduler
from master.core.tasks import Task
from master.simulation import invariants
from master.simulation.scenario import FOLD_BYTES_PER_SECOND, HORIZON, TRUSTED, Desktop, Scenario

_JOB = "simulated"
_LEASE_SECONDS = 30.0
_LATENCY_SECONDS = 0.05
_SILENT_SHARE = 0.5  # of departures, which close no socket
_TURNS_PER_TASK = 200
_CHECKPOINT_LAG = 0.05  # the mean share of a run's work that its last checkpoint lacks


@dataclass(eq=False)
class _Agent:
    desktop: Desktop
    host: Host | None = None  # set while the master thinks that it is online
    awake: bool = False
    store: dict[str, None] = field(default_factory=dict)
    queue: dict[int, m.Assign] = field(default_factory=dict)
    done: float = 0.0  # seconds spent on the first of the queue
    since: float | None = None
    stint: int = 0  # changes whenever a pending completion becomes void


@dataclass
class Report:
    status: JobStatus
    seconds: float
    wrong: int  # tasks whose certified result is a lie
    departures: int


class World:
    def __init__(self, scenario: Scenario, desktops: list[Desktop]) -> None:
        self._scenario = scenario
        self._rng = Random(f"{scenario.seed} world")
        self._work = scenario.task_work()
        self._scheduler = Scheduler(Random(f"{scenario.seed} master"), bytes(32))
        self._placement = self._scheduler.placement
        self._agents = {desktop.name: _Agent(desktop) for desktop in desktops}
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()
        self._touched: dict[Task, None] = {}
        self._departures = 0
        self._finished: JobStatus | None = None
        self._now = 0.0

    def run(self) -> Report:
        for agent in self._agents.values():
            self._change(agent)
        job = self._scheduler.submit(*self._submission(), self._now)
        turn = self._scenario.task_seconds / _TURNS_PER_TASK
        while not self._finished:
            if self._now > HORIZON:
                raise BitdewError(
                    "the job does not end within ten days, which is all that is simulated"
                )
            end = self._now + turn
            while self._events and self._events[0][0] <= end:
                self._now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            self._now = end
            self._act()
            for task in self._touched if not (self._finished or job.ledger.to_review) else ():
                invariants.check_task(job, task)
            self._touched.clear()
        wrong = 0
        for task in job.ledger.tasks.values():
            invariants.check_task(job, task)
            wrong += not task.output.id.startswith(DataChunk.of(task.digest).id)
        return Report(self._finished, self._now, wrong, self._departures)

    def _submission(self) -> tuple[Submission, JobStatus]:
        scenario = self._scenario
        plan = Plan(scenario.tasks, scenario.partitions, scenario.fan_in)
        code = Code(Split(), Split(), "")
        spec = JobSpec(
            id=_JOB, name=_JOB, code=code, params=b"", plan=plan, certify=scenario.certify
        )
        splits = tuple(Split(numbers=(number, number + 1, 1)) for number in range(scenario.tasks))
        return Submission(spec, splits), JobStatus.of(spec, "operator", 0.0)

    def _after(self, seconds: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (self._now + seconds, next(self._order), action, arguments))

    def _act(self) -> None:
        while True:
            for instruction in self._scheduler.instructions(self._now):
                match instruction:
                    case Send(to, message):
                        self._deliver(to, message)
                    case Probe(name) if not self._agents[name].awake:
                        self._after(1, self._notice, self._agents[name], self._agents[name].host)
                    case Finish(status):
                        invariants.require(
                            status.state is JobState.DONE, f"no failure: {status.error}"
                        )
                        self._finished = status
            if self._finished or not self._placement.busy:
                return

    def _deliver(self, to: str, message: m.Message) -> None:
        agent = self._agents[TRUSTED.name if to == MASTER else to]
        if isinstance(message, m.Assign) and agent.host:
            invariants.check_assignment(self._scheduler, agent.host, message)
            invariants.check_host(agent.host)
        if not agent.awake:
            return
        match message:
            case m.Assign():
                agent.queue[message.run] = message
                self._proceed(agent)
            case m.Cancel(run):
                self._drop(agent, run)
            case m.CloseJob():
                for run in reversed(list(agent.queue)):
                    self._drop(agent, run)
            case m.Evict(ids):
                for data_id in ids:
                    agent.store.pop(data_id, None)
            case m.Fetch(chunks) if not message.job:  # a fold pays for its slices when it starts
                for chunk in chunks:
                    self._after(
                        self._transfer(agent, [chunk]), self._fetched, agent, agent.host, chunk
                    )

    def _change(self, agent: _Agent) -> None:
        desktop = agent.desktop
        if (when := desktop.next_change(self._now)) < HORIZON:
            heapq.heappush(self._events, (when, next(self._order), self._change, (agent,)))
        if desktop.is_up(self._now):
            self._connect(agent)
        elif agent.awake:
            self._departures += 1
            self._pause(agent)
            self._save(agent)
            agent.awake = False
            silent = self._rng.random() < _SILENT_SHARE
            self._after(_LEASE_SECONDS * silent, self._notice, agent, agent.host)

    def _connect(self, agent: _Agent) -> None:
        self._notice(agent, agent.host)
        name, own = agent.desktop.name, agent.desktop is TRUSTED
        host = Host(name, MASTER if own else name, 1, (3, 11), trusted=own, own=own, reserved=own)
        agent.host, agent.awake = host, True
        self._scheduler.host_up(host)
        if agent.queue:
            runs = [
                m.Carried(a.run, _JOB, a.task.id, a.seal, a.partners) for a in agent.queue.values()
            ]
            self._scheduler.resume(host, m.Resume([_JOB], runs), self._now)
        for data_id in agent.store:
            self._placement.stored(host.site, data_id)
        self._placement.room_reported(host, 10**11)
        self._proceed(agent)

    def _notice(self, agent: _Agent, host: Host | None) -> None:
        if host and agent.host is host and not agent.awake:
            self._touched.update(dict.fromkeys(run.task for run in host.runs.values()))
            agent.host = None
            self._scheduler.host_down(host, self._now)

    def _save(self, agent: _Agent) -> None:
        """Only a departing host's last checkpoint matters, so only that one is played out."""
        assign = next(iter(agent.queue.values()), None)
        if assign and agent.host and assign.task.id.stage == MAP_STAGE:
            earlier = assign.resume.seconds if assign.resume else 0.0
            work = earlier + agent.done * agent.desktop.speed
            work *= 1 - self._rng.uniform(0, 2 * _CHECKPOINT_LAG)
            chunk = DataChunk.of(f"{assign.run} {work}".encode())
            self._scheduler.saved(agent.host, assign.run, Checkpoint((chunk,), work), self._now)
            self._placement.stored(MASTER, chunk.id)

    def _pause(self, agent: _Agent) -> None:
        if agent.since is not None:
            agent.done += self._now - agent.since
        agent.since, agent.stint = None, agent.stint + 1

    def _drop(self, agent: _Agent, run: int) -> None:
        if next(iter(agent.queue), None) == run:
            self._pause(agent)
            agent.done = 0.0
        agent.queue.pop(run, None)
        self._proceed(agent)

    def _proceed(self, agent: _Agent) -> None:
        if agent.since is None and agent.queue:
            agent.since = self._now
            left = self._seconds(agent, next(iter(agent.queue.values()))) - agent.done
            self._after(max(0.0, left), self._complete, agent, agent.stint)

    def _seconds(self, agent: _Agent, assign: m.Assign) -> float:
        task, speed = assign.task, agent.desktop.speed
        if task.id.stage == MAP_STAGE:
            saved = assign.resume.seconds if assign.resume else 0.0
            return _LATENCY_SECONDS + max(0.0, self._work[task.id.number] - saved) / speed
        compute = sum(map(self._size, task.inputs)) / FOLD_BYTES_PER_SECOND / speed
        return compute + self._transfer(agent, list(task.inputs))

    def _size(self, chunk: DataChunk) -> float:
        return chunk.size if part_of(chunk.id) is None else chunk.size / self._scenario.partitions

    def _transfer(self, agent: _Agent, chunks: list[DataChunk]) -> float:
        """All at once: as slow as this host's downlink, or the uplink of the largest's holder."""
        absent = [chunk for chunk in chunks if chunk.id not in agent.store]
        if not absent:
            return _LATENCY_SECONDS
        largest = max(absent, key=lambda chunk: chunk.size)
        holders = self._placement.holders(whole(largest.id))
        uplink = self._agents.get(
            holders[-1] if holders else "", self._agents[TRUSTED.name]
        ).desktop.uplink
        downloading = sum(map(self._size, absent)) / agent.desktop.downlink
        return _LATENCY_SECONDS + max(downloading, self._size(largest) / uplink)

    def _reachable(self, chunk: DataChunk) -> bool:
        holders = self._placement.holders(whole(chunk.id))
        return any(site == MASTER or self._agents[site].awake for site in holders)

    def _fetched(self, agent: _Agent, host: Host, chunk: DataChunk) -> None:
        if agent.host is host and agent.awake:
            if self._reachable(chunk):
                agent.store[chunk.id] = None
                self._placement.stored(host.site, chunk.id)
            else:
                self._placement.failed(host.site, chunk.id, self._now)

    def _complete(self, agent: _Agent, stint: int) -> None:
        host = agent.host
        if stint != agent.stint or host is None:
            return
        assign, seconds = (
            next(iter(agent.queue.values())),
            agent.done + self._now - (agent.since or 0),
        )
        task = assign.task
        if run := host.runs.get(assign.run):
            self._touched[run.task] = None
        if absent := [chunk for chunk in task.inputs if not self._reachable(chunk)]:
            for site in self._placement.holders(whole(absent[0].id)):
                self._notice(self._agents[site], self._agents[site].host)
            self._scheduler.abandon(host, assign.run, m.Excuse.NO_INPUT, "its holder left")
        else:
            digest, scenario = task.digest(), self._scenario
            name = DataChunk.of(digest + b"!" * agent.desktop.lies).id
            size = scenario.shrink * sum(map(self._size, task.inputs)) or scenario.output_bytes
            sliced = task.id.stage == MAP_STAGE and scenario.partitions > 0
            outcome = Outcome(name + ".x" * sliced, int(size))
            inline = m.rides_along(outcome.size, seconds)
            agent.store[outcome.output] = None
            holders = [host.site, *[MASTER] * inline]
            self._scheduler.claim(
                host, Claim(assign.run, digest, outcome, seconds), holders, self._now
            )
        invariants.check_host(host)
        self._drop(agent, assign.run)
