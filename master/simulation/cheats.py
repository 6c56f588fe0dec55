"""Ways to cheat. The cheaters share what they know, and confirm each other's lies.

A host is not told whether its run is a check. SPARING and ONCE are played as if it could tell.
"""

from collections import Counter
from enum import StrEnum
from random import Random

from bitdew.jobs.spec import MAP_STAGE, TaskSpec

HOSTS_OF_A_HOARDER = 4
_SOMETIMES = 1 / 20
_HONEST_AT_FIRST = 10
_STALL_FACTOR = 4
_LIE = b"!"


class Cheat(StrEnum):
    ALONE = "alone"  # each tells a lie of their own
    ALWAYS = "always"
    SOMETIMES = "sometimes"
    SPARING = "sparing"  # the same, but never in a check, where a lie could gain nothing
    LATER = "later"  # after earning trust
    ONCE = "once"  # half of them do; the rest only confirm
    COPY = "copy"  # claim, at once, a digest that an honest host reported
    REPLAY = "replay"  # send their first receipt again and again
    WITHHOLD = "withhold"  # claim the right result, and never serve it
    MANY_HOSTS = "many-hosts"
    STALL = "stall"  # sit on first runs, so that a partner may get the backup
    DROP_INPUT = "drop-input"  # in every fold
    CHECKPOINT = "checkpoint"  # leave a false one behind


class Coalition:
    def __init__(self, cheat: Cheat, members: list[str], tasks_each: int, rng: Random) -> None:
        self.cheat = cheat
        self.members = set(members)
        self._rng = rng
        self._lied_about: set[bytes] = set()
        self._runs: Counter[str] = Counter()
        self._first_runs: Counter[str] = Counter()
        self._moment = {owner: rng.randint(1, max(1, tasks_each)) for owner in members[::2]}

    def does(self, cheat: Cheat, owner: str) -> bool:
        return self.cheat is cheat and owner in self.members

    def slowdown(self, owner: str, run: int) -> float:
        if self.does(Cheat.COPY, owner) or self.does(Cheat.CHECKPOINT, owner):
            return 0.5
        return _STALL_FACTOR if self.does(Cheat.STALL, owner) and run % 2 else 1

    def falsehood(self, owner: str, task: TaskSpec, *, first: bool, misled: bool) -> bytes:
        """What sets this owner's result apart from the true one; nothing if it is true."""
        if owner not in self.members and not misled:
            return b""
        if self.cheat is Cheat.ALONE:
            return owner.encode()
        digest = task.digest()
        if misled or self._starts_a_lie(owner, task, first=first):
            self._lied_about.add(digest)
        return _LIE if digest in self._lied_about else b""

    def _starts_a_lie(self, owner: str, task: TaskSpec, *, first: bool) -> bool:
        self._runs[owner] += 1
        self._first_runs[owner] += first
        match self.cheat:
            case Cheat.ALWAYS | Cheat.MANY_HOSTS | Cheat.STALL | Cheat.COPY:
                return True
            case Cheat.SOMETIMES:
                return self._rng.random() < _SOMETIMES
            case Cheat.SPARING:
                return first and self._rng.random() < _SOMETIMES
            case Cheat.LATER:
                return self._runs[owner] > _HONEST_AT_FIRST
            case Cheat.ONCE:
                return first and self._first_runs[owner] == self._moment.get(owner)
            case Cheat.DROP_INPUT:
                return task.id.stage > MAP_STAGE
        return False
