"""Input lingers on its hosts after a job, within bounds."""

from bitdew.jobs.spec import Certify
from master.core.leftovers import INPUT_SECONDS
from support.model import Model


def finished(model, name):
    job = model.submit(name, 3, certify=Certify.OFF, replica=1)
    model.run()
    return {chunk.id for chunk in job.given}


def held(model):
    model.act()
    return {datum.id for datum in model.placement.holdings.at["ada"]}


def test_the_last_few_inputs_stay_for_an_hour():
    model = Model()
    model.host("ada", trusted=True)
    inputs = [finished(model, f"job{number}") for number in range(5)]
    assert held(model) == set().union(*inputs[1:])
    model.scheduler.leftovers.tick(model.now + INPUT_SECONDS)
    assert not held(model)


def test_the_oldest_go_when_a_host_is_short_of_room():
    model = Model()
    host = model.host("ada", trusted=True)
    _, latest = finished(model, "job1"), finished(model, "job2")
    model.placement.room_reported(host, 4 * 3 * len("job2 0"))
    model.scheduler.leftovers.make_room(host)
    assert held(model) == latest
