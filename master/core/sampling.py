"""Agreed results that a trusted slot runs again when it has nothing else to do."""

from random import Random

from master.core.hosts import Host
from master.core.ledger import Ledger
from master.core.tasks import Task

_RESULTS_PER_SPOT_CHECK = 50
_TRIES = 8


class SpotChecks:
    def __init__(self, ledger: Ledger, rng: Random) -> None:
        self._ledger = ledger
        self._rng = rng
        self._agreed: list[Task] = []
        self._seen: set[Task] = set()
        self._taken = 0

    def add(self, task: Task) -> bool:
        """Note a result that strangers alone certified. Says whether one more check is due."""
        if task in self._seen:
            return False
        self._seen.add(task)
        self._agreed.append(task)
        return len(self._agreed) % _RESULTS_PER_SPOT_CHECK == 0

    def take(self, host: Host) -> Task | None:
        ledger = self._ledger
        for _ in range(_TRIES if self._taken < len(self._agreed) // _RESULTS_PER_SPOT_CHECK else 0):
            task = self._rng.choice(self._agreed)
            resting = task.winner and not (task.runs or task.lanes or task.tally.ruling)
            ready = resting and ledger.inputs_certified(task) and not task.stale
            fed = ready and not ledger.lost_inputs(task) and not ledger.absent_chunk(task)
            if fed and task.suits(host):
                self._taken += 1
                return task
        return None
