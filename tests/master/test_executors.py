"""An executor's job among make-believe hosts: liars, churn and withdrawals."""

import gc

import pytest

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Split
from bitdew.wire.messages import Excuse
from certify.receipts import Outcome
from master.core.hosts import MASTER
from master.core.instructions import Settle
from master.core.tasks import Task
from support.model import Model


class Calling(Model):
    def __init__(self, *owners, arbiter=True, seed=0):
        super().__init__(seed)
        self.step_seconds = 0.01
        self.answers, self.truths = {}, {}
        if arbiter:
            self.host("own", MASTER, trusted=True, own=True, reserved=True)
        for owner in owners:
            self.host(owner)
        self.job = self.submit("calls", 1, executor=True)

    def call(self, *chunks, divisible=False):
        number = len(self.truths)
        self.job.add(number, Split(chunks, inline=b"%d" % number), divisible=divisible)
        for chunk in chunks:
            self.placement.stored(MASTER, chunk.id)
        ledger = self.job.ledger
        self.truths[number] = self.outcome(ledger.spec(ledger.tasks[0, 0, number]))
        self.act()
        return number

    def wait(self, seconds):
        self.now += seconds
        self.act()

    def _carry_out(self, instruction):
        if isinstance(instruction, Settle):
            assert instruction.number not in self.answers
            self.answers[instruction.number] = instruction.outcome
        super()._carry_out(instruction)


@pytest.mark.parametrize("seed", range(12))
def test_every_call_gets_one_true_answer_and_nothing_is_left(seed):
    owners = ["ada", "bob", "cyd", "dan", "eve"]
    model = Calling(*owners, seed=seed)
    rng, job, hosts = model.rng, model.job, model.scheduler.hosts
    model.liars, withdrawn, divisible = {"eve"}, set(), set()
    large = [DataChunk.of(b"%d" % number) for number in range(3)]
    for _ in range(400):
        dice, owner = rng.random(), rng.choice(owners)
        if dice < 0.22:
            apart = rng.random() < 0.5
            number = model.call(*rng.sample(large, rng.randrange(3)), divisible=apart)
            divisible |= {number} if apart else set()
        elif dice < 0.25 and job.ledger.tasks:
            withdrawn.add(number := rng.choice(list(job.ledger.tasks)).number)
            job.withdraw(number)
        elif dice < 0.30:
            model.lose(hosts[owner]) if owner in hosts else model.host(owner)
        elif dice < 0.32:
            model.wait(rng.uniform(0, 3))
        elif dice < 0.33 and model.pending:
            host, _ = model.pending.pop(run := rng.choice(list(model.pending)))
            if host.trusted:
                model.scheduler.abandon(host, run, Excuse.NO_INPUT, "gone")
            else:
                model.scheduler.abandon(host, run, Excuse.UNFIT, "no such module")
        elif model.pending:
            model.step()
        model.act()
    for _ in range(3):
        model.run()
        model.wait(30)

    assert model.answers.keys() == model.truths.keys() - withdrawn
    for number, answer in model.answers.items():
        assert answer == model.truths[number] or (answer.failed and number in divisible)
    assert set(job.record.expelled) <= {"eve"}
    assert set(model.placement.holdings.data) == job.uploaded and not job.open_tasks
    for part in job, job.ledger, job.dealer, job.teller, job.laggers:
        sizes = {k: len(v) for k, v in vars(part).items() if isinstance(v, dict | set | list)}
        assert max(sizes.values(), default=0) <= len(owners) + 1, sizes


def test_no_task_outlives_its_answer():
    def tasks():
        gc.collect()
        return sum(type(thing) is Task for thing in gc.get_objects())

    model, before = Calling("ada", "bob"), tasks()
    for _ in range(50):
        model.call()
        model.run()
    assert len(model.answers) == 50 and tasks() <= before


def test_a_batch_is_given_back_only_while_it_runs_without_a_result():
    model = Calling("eve", arbiter=False)
    model.liars = {"eve"}
    slow, queued = model.call(divisible=True), model.call(divisible=True)
    model.wait(2)
    assert model.answers[slow].failed and queued not in model.answers

    # Were it given back now, the lie would have cost nothing.
    model.step()
    model.host("ada")
    model.wait(0)
    model.wait(2)
    model.host("own", MASTER, trusted=True, own=True, reserved=True)
    model.run()
    assert model.answers[queued] == model.truths[queued] and model.job.record.refuted == ["eve"]


def test_a_call_that_differs_between_hosts_marks_nobody():
    model = Calling("ada", "bob")
    model.call()
    model.run()
    model.call()
    while model.pending:
        run, (host, _) = next(iter(model.pending.items()))
        model.complete(run, Outcome(DataChunk.of(host.name.encode()).id, 10))
    assert model.job.record.expelled
    model.scheduler.close(model.job, model.now)
    assert not any(reputation.lost for reputation in model.scheduler.reputations.values())
