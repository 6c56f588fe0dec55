"""What the deaths of a task's processes mean: bad luck, a bad record, or too little memory."""

import re
from collections import Counter

from bitdew.jobs.spec import TaskSpec
from volunteer.task_process import Crashed

_ATTEMPTS = 3  # a process that dies once may have been the system's victim
# Native code that is refused memory often aborts instead of raising.
_STARVED = re.compile(
    r"bad_alloc|MemoryError|cannot allocate memory|memory allocation .*failed", re.IGNORECASE
)


def place(task: TaskSpec) -> str:
    return f"{task.id} ({task.split})" if task.split else str(task.id)


class Deaths:
    def __init__(self, task: TaskSpec, *, skip_bad: bool, capped: bool) -> None:
        self._task = task
        self._skip_bad = skip_bad
        self._capped = capped
        self._strikes: Counter[int] = Counter()
        self._kills = 0
        self._crashes = 0
        self._false_starts = 0
        self.careful = False
        self.crashers: dict[int, str] = {}  # why each is to be skipped, by its position
        self.failure = ""
        self.out_of_memory = False
        self.cannot_start = False

    def add(self, crash: Crashed) -> None:
        self.careful = True
        # What depends on the host convicts no record: hosts have to agree on what is skipped.
        if crash.by_system or (self._capped and _STARVED.search(crash.last_words[-2000:])):
            self._kills += 1
            self.out_of_memory = self._kills >= _ATTEMPTS
            return
        if not crash.started:
            self._false_starts += 1
            self.cannot_start = self._false_starts >= _ATTEMPTS
            return
        self._crashes += 1
        if suspect := crash.suspect:
            self._strikes[suspect.position] += 1
        if suspect and self._strikes[suspect.position] == 2:
            if self._skip_bad:
                self.crashers[suspect.position] = f"the task's process {crash.how}"
                self._kills = self._crashes = 0
            else:
                self.failure = f"map failed on {suspect.description}\n{crash}"
        elif self._crashes >= _ATTEMPTS + bool(suspect):
            self.failure = f"{place(self._task)} failed: {crash}"
