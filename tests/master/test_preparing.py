"""The time in which a host builds a job's libraries."""

from support.model import Model


def slowness_after(*, tells, again=False):
    """That of a host whose first task, of a second, comes after a minute of building."""
    model = Model()
    quick, builder = (model.host(name, trusted=True) for name in ("quick", "builder"))
    model.submit("j", 1000)
    model.complete(next(iter(quick.runs)))
    model.step_seconds = 0
    for _ in range(1 + again):
        if tells:
            model.scheduler.preparing(builder, "j", model.now, done=False)
        model.now += 60
        if tells:
            model.scheduler.preparing(builder, "j", model.now, done=True)
    model.now += 1
    model.complete(next(iter(builder.runs)))
    return builder.record.slowness


def test_it_does_not_make_the_host_slow():
    assert slowness_after(tells=True) < 1.1
    assert slowness_after(tells=False) > 10


def test_it_excuses_a_host_only_once():
    assert slowness_after(tells=True, again=True) > 10
