"""How far a job has come, and how long the rest will take."""

from collections import Counter, defaultdict

from bitdew.jobs.spec import MAP_STAGE
from certify.receipts import Outcome
from master.core.tree import Tree

_UNSEEN_FOLD_SHARE = 0.1  # of the maps' time, until a fold has been timed


class Progress:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.certified: Counter[int] = Counter()
        self.counters: Counter[str] = Counter()
        self.skipped = 0
        self._timed: Counter[int] = Counter()
        self._seconds: defaultdict[int, float] = defaultdict(float)

    def count(self, stage: int, outcome: Outcome, sign: int) -> None:
        self.certified[stage] += sign
        self.skipped += sign * len(outcome.skipped)
        for name, amount in outcome.counters:
            self.counters[name] += sign * amount

    def time(self, stage: int, seconds: float) -> None:
        self._timed[stage] += 1
        self._seconds[stage] += seconds

    def task_seconds(self, stage: int) -> float | None:
        return self._seconds[stage] / self._timed[stage] if self._timed[stage] else None

    def remaining_seconds(self, elapsed: float) -> float | None:
        """Assumes that the pool keeps the pace it has had."""
        map_seconds = self.task_seconds(MAP_STAGE)
        if not map_seconds or not self.certified[MAP_STAGE]:
            return None
        done = left = 0.0
        for stage, size in self._tree.sizes.items():
            if stage >= MAP_STAGE:
                unseen = _UNSEEN_FOLD_SHARE * map_seconds * self._tree.plan.maps / size
                each = self.task_seconds(stage) or unseen
                done += each * self.certified[stage]
                left += each * (size - self.certified[stage])
        return elapsed * left / done
