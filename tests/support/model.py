"""Drives the scheduler with make-believe hosts, whose outputs are hashes of their inputs."""

from random import Random

from bitdew.data.names import DataChunk, part_of, whole
from bitdew.jobs.spec import MAP_STAGE, Code, JobSpec, Plan, Split, Submission
from bitdew.wire.api import JobStatus
from bitdew.wire.messages import Assign, Cancel, Evict, Excuse, Fetch
from certify.receipts import Claim, Outcome
from master.core.hosts import MASTER, Host
from master.core.instructions import Audit, Finish, Probe, Send
from master.core.scheduler import Scheduler


class Model:
    def __init__(self, seed=0):
        self.rng = Random(f"{seed} hosts")
        self.scheduler = Scheduler(Random(seed), bytes(32))
        self.placement = self.scheduler.placement
        self.now = 0.0
        self.pending = {}  # run -> host, task
        self.assigned = []
        self.assignments = {}
        self.fetches = []
        self.evicted = []
        self.finished = {}
        self.step_seconds = 1
        self.claimed_seconds = 1.0
        self.probed = []
        self.audits = True
        self.liars = set()
        self.plans = {}
        self.rounding = {}  # owner -> what sets the last bits of their results apart
        self._truths = {}  # output -> the output that it is alike to

    def host(self, name, owner=None, slots=1, room=10**12, holding=(), **options):
        host = Host(name, owner or name, slots, (3, 11), **options)
        self.scheduler.host_up(host)
        for data_id in holding:
            self.placement.stored(host.site, data_id)
        self.placement.room_reported(host, room)
        return host

    def lose(self, host):
        self.scheduler.host_down(host, self.now)
        self.pending = {run: entry for run, entry in self.pending.items() if entry[0] is not host}

    def submit(self, job, maps, partitions=0, fan_in=2, submitter="ada", sampled=False, **options):
        self.plans[job] = plan = Plan(maps, partitions, fan_in)
        spec = JobSpec(
            id=job,
            submitter=submitter,
            name=job,
            code=Code(Split(), Split(), ""),
            params=b"",
            plan=plan,
            **options,
        )
        splits = tuple(Split((DataChunk.of(f"{job} {n}".encode()),)) for n in range(maps))
        record = JobStatus.of(spec, submitter, 0)
        submission = Submission(spec, splits, splits[0] if sampled else None)
        running = self.scheduler.submit(submission, record, self.now)
        for chunk in submission.chunks:
            self.placement.stored(MASTER, chunk.id)
        self.act()
        return running

    def act(self):
        while (instructions := self.scheduler.instructions(self.now)) or self.placement.busy:
            for instruction in instructions:
                self._carry_out(instruction)

    def _carry_out(self, instruction):
        match instruction:
            case Send(to, Assign(run, task) as assign):
                self.assignments[run] = assign
                self.pending[run] = self.scheduler.hosts[to], task
                self.assigned.append((to, task))
            case Send(_, Cancel(run)):
                self.pending.pop(run, None)
            case Send(to, Fetch(chunks)):
                self.fetches += [(to, chunk.id) for chunk in chunks]
                for chunk in chunks:
                    if part_of(chunk.id) is None:
                        arrived = self.placement.holders(chunk.id)
                        (self.placement.stored if arrived else self.placement.lost)(to, chunk.id)
            case Send(to, Evict(ids)):
                self.evicted += [(to, data_id) for data_id in ids]
            case Audit(site, chunk) if self.audits:
                self.placement.verified(site, chunk.id)
            case Probe(host):
                self.probed.append(host)
            case Finish(status, output):
                self.finished[status.id] = status, output
                self.scheduler.release(status.id)
                self.pending = {r: e for r, e in self.pending.items() if e[1].job != status.id}

    def outcome(self, task, lie=False, rounding=b""):
        name = DataChunk.of(task.digest() + bytes([lie]) + rounding).id
        self._truths[name] = task.digest(), lie
        sliced = task.id.stage == MAP_STAGE and self.plans[task.job].partitions
        return Outcome(name + ".x" * bool(sliced), 100_000)

    def complete(self, run, outcome=None):
        host, task = self.pending.pop(run)
        self.now += self.step_seconds
        if all(self.placement.holders(whole(chunk.id)) for chunk in task.needs):
            assert all(self.placement.grant(host.site, chunk.id) for chunk in task.needs)
            claim = self._claim(host, self.assignments[run], outcome)
            self.scheduler.claim(host, claim, [] if claim.outcome.failed else [host.site], self.now)
        else:
            self.scheduler.abandon(host, run, Excuse.NO_INPUT, "gone")
        self.act()

    def _claim(self, host, assign, outcome):
        unread = tuple(rival for rival in assign.rivals if not self.placement.holders(rival.output))

        def alike(ours):
            truth = self._truths.get(ours.output[:64], ours)
            others = [rival for rival in assign.rivals if rival != ours and rival not in unread]
            return tuple(rival for rival in others if self._truths.get(rival.output[:64]) == truth)

        task, rivals = assign.task, assign.rivals
        if (
            assign.compare_first
            and not (outcome or unread)
            and list(alike(rivals[0])) == rivals[1:]
        ):
            return Claim(assign.run, task.digest(), rivals[0], 0, alike(rivals[0]), computed=False)
        lie, rounding = host.owner in self.liars, self.rounding.get(host.owner, b"")
        outcome = outcome or self.outcome(task, lie, rounding)
        return Claim(
            assign.run, task.digest(), outcome, self.claimed_seconds, alike(outcome), unread
        )

    def step(self):
        self.complete(self.rng.choice(list(self.pending)))

    def run(self):
        self.act()
        for _ in range(100_000):
            if not self.pending:
                return
            self.step()
        raise AssertionError("the work never ends")

    def status(self, job):
        if job in self.finished:
            return self.finished[job][0]
        return self.scheduler.status(self.scheduler.jobs[job], self.now)


def truth(job, *arguments, **options):
    """The output of a job that one trusted host ran."""
    model = Model()
    model.host("trusted", trusted=True)
    model.submit(job, *arguments, **options)
    model.run()
    return model.finished[job][1]


def pool(*owners, arbiter=True, seed=0):
    model = Model(seed)
    if arbiter:
        model.host("own", MASTER, trusted=True, own=True, reserved=True)
    for number, owner in enumerate(owners):
        model.host(f"{owner}{number}", owner)
    return model
