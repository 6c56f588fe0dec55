import pickle
import random

import cloudpickle
import numpy as np
import pytest

from bitdew import BitdewError, task
from bitdew.jobs.caching import cached


def test_a_loader_runs_once_for_each_set_of_arguments():
    calls = []
    load = cached(lambda key: calls.append(key) or [key])
    assert load(1) is load(1)
    assert type(load(1.0)[0]) is float
    assert len(calls) == 2


def test_the_task_that_loads_ends_like_one_that_does_not(monkeypatch):
    @cached
    def load():
        task.count("loads")
        random.random(), np.random.random()
        return task.source

    def one_task():
        monkeypatch.setattr(task, "counters", {"records": 1})
        monkeypatch.setattr(task, "source", "first.txt")
        random.seed(1), np.random.seed(1)
        return load(), random.random(), np.random.random(), task.counters, task.source

    cold, warm = one_task(), one_task()
    assert cold == warm
    assert (cold[0], *cold[3:]) == (None, {"records": 1}, "first.txt")


def test_a_task_cannot_spoil_what_the_next_one_gets():
    with pytest.raises(ValueError, match="read-only"):
        cached(lambda: {"weights": (np.zeros(3),)})()["weights"][0][1] = 1
    with pytest.raises(BitdewError, match="would use up"):
        cached(lambda: (n for n in range(3)))()


def test_a_pickled_loader_travels_empty_and_stays_warm_until_it_changes():
    size = 100_000

    @cached
    def load(depth):
        return load(depth - 1) if depth else bytearray(size)

    load(1)
    assert len(cloudpickle.dumps(load)) < 10_000
    first = pickle.loads(cloudpickle.dumps(load))(1)
    assert pickle.loads(cloudpickle.dumps(load))(1) is first
    size = 5
    assert len(pickle.loads(cloudpickle.dumps(load))(1)) == 5
