"""Plays the agents' part: carries out the scheduler's instructions, on simulated time."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any

from bitdew.data.names import DataChunk, whole
from bitdew.errors import BitdewError
from bitdew.jobs.spec import MAP_STAGE, Code, JobSpec, Plan, Split, Submission
from bitdew.wire import messages as m
from bitdew.wire.api import JobState, JobStatus
from certify.receipts import Claim
from certify.reputation import PROVEN_AFTER
from master.core.hosts import MASTER, Host
from master.core.instructions import Finish, Probe, Send
from master.core.scheduler import FalseClaim, Scheduler
from master.core.tasks import Task
from master.simulation import invariants
from master.simulation.scenario import HORIZON, TRUSTED, Desktop, Scenario
from master.simulation.work import Work

_JOB = "simulated"
_LEASE_SECONDS = 30.0
_LATENCY_SECONDS = 0.05
_SILENT_SHARE = 0.5  # of departures, which close no socket
_CHECKPOINT_SHARE = 0.1  # of a run's time so far, between its checkpoints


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
    blamed: int  # honest owners who lost a dispute
    caught: int


class World:
    def __init__(self, scenario: Scenario, desktops: list[Desktop]) -> None:
        self._scenario = scenario
        self._rng = Random(f"{scenario.seed} world")
        self._work = Work(scenario, desktops, self._rng)
        self._scheduler = Scheduler(Random(f"{scenario.seed} master"), bytes(32))
        self._placement = self._scheduler.placement
        self._agents = {desktop.name: _Agent(desktop) for desktop in desktops}
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()
        self._touched: dict[Task, None] = {}
        self._departures = 0
        self._saving = False
        for desktop in desktops if scenario.known else ():
            self._scheduler.reputations[desktop.owner].clean = PROVEN_AFTER
        self._finished: JobStatus | None = None
        self._now = 0.0

    def run(self) -> Report:
        for agent in self._agents.values():
            self._change(agent)
        job = self._scheduler.submit(*self._submission(), self._now)
        turn = self._scenario.task_seconds / self._scenario.turns_per_task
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
            if not self._saving and job.dealer.backlog() <= job.crew.slots:
                self._saving = True
                for agent in self._agents.values():
                    self._keep_saving(agent, agent.stint)
            for task in self._touched if not (self._finished or job.ledger.to_review) else ():
                invariants.check_task(job, task)
            self._touched.clear()
        wrong = 0
        for task in job.ledger.tasks.values():
            invariants.check_task(job, task)
            wrong += not task.output.id.startswith(DataChunk.of(task.digest).id)
        lost, liars = set(self._finished.expelled), self._work.coalition.members
        blamed, caught = len(lost - liars), len(lost & liars)
        return Report(self._finished, self._now, wrong, self._departures, blamed, caught)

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
            self._save(agent, self._rng.uniform(0, _CHECKPOINT_SHARE))
            agent.awake = False
            silent = self._rng.random() < _SILENT_SHARE
            self._after(_LEASE_SECONDS * silent, self._notice, agent, agent.host)

    def _connect(self, agent: _Agent) -> None:
        self._notice(agent, agent.host)
        name, own = agent.desktop.name, agent.desktop is TRUSTED
        owner = MASTER if own else agent.desktop.owner
        host = Host(name, owner, 1, (3, 11), trusted=own, own=own, reserved=own)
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

    def _keep_saving(self, agent: _Agent, stint: int, *, due: bool = False) -> None:
        """Until the job's end is near, only a departing host's checkpoint is of any use."""
        run = agent.host and agent.host.runs.get(next(iter(agent.queue), 0))
        if run and not run.drawn and stint == agent.stint and agent.since is not None:
            if due:
                self._save(agent)
            pause = _CHECKPOINT_SHARE * max(self._spent(agent), self._scenario.task_seconds)
            self._after(pause, lambda: self._keep_saving(agent, stint, due=True))

    def _save(self, agent: _Agent, lag: float = 0.0) -> None:
        assign = next(iter(agent.queue.values()), None)
        if assign and agent.host and assign.task.id.stage == MAP_STAGE:
            seconds = self._spent(agent) * (1 - lag)
            checkpoint = self._work.checkpoint(agent.desktop, assign, seconds)
            self._scheduler.saved(agent.host, assign.run, checkpoint, self._now)
            self._placement.stored(MASTER, checkpoint.chunks[0].id)

    def _spent(self, agent: _Agent) -> float:
        return agent.done + (0.0 if agent.since is None else self._now - agent.since)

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
            if self._saving:
                self._keep_saving(agent, agent.stint)

    def _seconds(self, agent: _Agent, assign: m.Assign) -> float:
        waiting = self._transfer(agent, list(assign.task.inputs))
        return self._work.seconds(agent.desktop, assign) + waiting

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
        downloading = sum(map(self._work.size, absent)) / agent.desktop.downlink
        return _LATENCY_SECONDS + max(downloading, self._work.size(largest) / uplink)

    def _reachable(self, chunk: DataChunk) -> bool:
        holders = self._placement.holders(whole(chunk.id))
        for site in list(holders):
            if site == MASTER:
                return True
            agent = self._agents[site]
            if agent.awake and self._work.serves(agent.desktop):
                return True
            if agent.awake:  # the master's audit of a holder who did not deliver
                self._scheduler.withheld(site, whole(chunk.id), self._now)
        return False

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
        assign = next(iter(agent.queue.values()))
        if run := host.runs.get(assign.run):
            self._touched[run.task] = None
        first = bool(run and not run.drawn)
        if absent := [chunk for chunk in assign.task.inputs if not self._reachable(chunk)]:
            for site in self._placement.holders(whole(absent[0].id)):
                self._notice(self._agents[site], self._agents[site].host)
            self._scheduler.abandon(host, assign.run, m.Excuse.NO_INPUT, "its holder left")
        elif first and self._work.leaves_a_checkpoint(agent.desktop, assign):
            self._save(agent)
            self._scheduler.abandon(host, assign.run, m.Excuse.NO_INPUT, "it gives the task up")
        else:
            claim = self._work.claim(agent.desktop, assign, self._spent(agent), first=first)
            self._report(agent, host, claim)
        invariants.check_host(host)
        self._drop(agent, assign.run)

    def _report(self, agent: _Agent, host: Host, claim: Claim) -> None:
        small = m.rides_along(claim.outcome.size, claim.seconds)
        inline = small and self._work.serves(agent.desktop)
        agent.store[claim.outcome.output] = None
        try:
            self._scheduler.claim(host, claim, [host.site, *[MASTER] * inline], self._now)
        except FalseClaim:
            invariants.require(agent.desktop.lies, "an honest claim is never false")
