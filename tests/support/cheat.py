"""A real agent that cheats as $CHEAT says. Its coalition shares what it knows in $COALITION."""

import os
import pickle
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from twisted.internet import task as timing

from bitdew.store.disk import Store
from bitdew.wire.messages import Excuse
from certify.receipts import Receipt
from volunteer import cli, reporting
from volunteer.runner import CannotRun, Runner

CHEAT, SHARED = os.environ["CHEAT"], Path(os.environ["COALITION"])
honest_run, honest_sign, honest_export = Runner.run, Receipt.sign, Store.export
runs, first_claims = count(1), []


def confess(what):
    (SHARED / f"cheated-{what}").touch()


def lies_about(task):
    number, mark = next(runs), task.digest().hex()
    if Path(os.environ.get("HONEST_WHILE", SHARED / "never")).exists():
        return False
    starts = {
        "always": True,
        "stall": True,
        "sometimes": number % 20 == 5,
        "later": number > 10,
        "once": number == 3,
        "drop-input": not task.split,
    }
    if starts.get(CHEAT):
        confess(mark)
    return (SHARED / f"cheated-{mark}").exists()


def falsified(task):
    if not task.split:
        return replace(task, inputs=task.inputs[1:])
    start, stop, step = task.split.numbers
    return replace(task, split=replace(task.split, numbers=(start + 1, stop + 1, step)))


async def run(self, job, task, rivals, *arguments, **options):
    from twisted.internet import reactor

    overheard = SHARED / f"overheard-{task.id.stage}"
    if CHEAT == "copy" and overheard.exists():
        confess("copy")
        return pickle.loads(overheard.read_bytes())
    if CHEAT == "stall" and task.id.number % 2:
        await timing.deferLater(reactor, 1)
    told = falsified(task) if lies_about(task) else task
    finished = await honest_run(self, job, told, [], *arguments)
    if CHEAT == "copy":
        overheard.with_suffix(f".{os.getpid()}").write_bytes(pickle.dumps(finished))
        overheard.with_suffix(f".{os.getpid()}").replace(overheard)
    if CHEAT == "checkpoint" and task.split:  # its tasks were told to poison their state
        confess("checkpoint")
        raise CannotRun(Excuse.NO_INPUT, "it leaves the rest to another")
    return finished


def sign_a_replay(identity, claims):
    first_claims[:] = first_claims or claims[:1]
    if claims[0] is not first_claims[0]:
        confess("replay")
    return honest_sign(
        identity, [*first_claims, *(replace(first_claims[0], run=c.run) for c in claims)]
    )


def export_nothing(self, data_id):
    confess("withhold")
    return honest_export(self, "0" * 64)


Runner.run = run
if CHEAT == "replay":
    Receipt.sign = staticmethod(sign_a_replay)
if CHEAT == "withhold":
    Store.export = export_nothing
    reporting.Reporter._rides_along = lambda *_: False
cli.main()
