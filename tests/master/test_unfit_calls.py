"""A call that imports what some hosts lack, on a grid with no trusted slot."""

from bitdew.jobs.spec import Split
from bitdew.wire.messages import Excuse
from support.model import pool


def answered(lacking, *owners):
    model = pool(*owners, arbiter=False)
    job = model.submit("calls", 1, executor=True)
    job.add(0, Split(inline=b"call"), divisible=False)
    model.act()
    while model.pending:
        run, (host, _) = next(iter(model.pending.items()))
        if lacking:
            lacking -= 1
            del model.pending[run]
            model.scheduler.abandon(host, run, Excuse.UNFIT, "no such module")
            model.act()
        else:
            model.complete(run)
    assert not job.ledger.tasks
    return model.status("calls").certified


def test_it_goes_to_the_others_though_they_have_no_more_memory():
    assert answered(1, "ada", "bob", "cyd") == 1


def test_it_fails_once_all_have_tried():
    assert answered(3, "ada", "bob", "cyd") == 0
