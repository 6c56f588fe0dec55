"""Holds all tasks together to as many cores as there are slots."""

import os
import random
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

_SHORTEST_SECONDS = 1.0  # the kernel counts CPU time in coarse ticks
_SPARE_CORES = 0.25


def cpu_seconds(members: list[psutil.Process]) -> float:
    total = 0.0
    for process in members:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # its own, and its finished children's
    return total


class CoreLimit:
    """Pins tasks only once they take too much, since a pinned task cannot move to an idle core."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        allowed = list(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        self._cores = random.sample(allowed, len(allowed))  # not those of another agent here
        self._pinned: dict[object, int] = {}
        self._spent: dict[object, float] = {}
        self._since = 0.0

    def enforce(self, trees: Mapping[Any, list[psutil.Process]], now: float) -> None:
        if not self._cores or (elapsed := now - self._since) < _SHORTEST_SECONDS:
            return
        spent = {tree: cpu_seconds(members) for tree, members in trees.items()}
        used = sum(max(0.0, total - self._spent.get(tree, total)) for tree, total in spent.items())
        self._spent, self._since = spent, now
        count = max(self.slots, 1)
        greedy = used > (count + _SPARE_CORES) * elapsed
        pinned = {tree: count for tree in trees if greedy or tree in self._pinned}
        for tree in pinned:
            if greedy or self._pinned[tree] != count:
                _pin(trees[tree], self._cores[:count])
        self._pinned = pinned


def _pin(members: list[psutil.Process], cores: list[int]) -> None:
    if sys.platform == "linux":
        for process in members:
            with suppress(psutil.Error):
                for thread in process.threads():
                    with suppress(OSError):
                        os.sched_setaffinity(thread.id, cores)
