"""What a simulated desktop makes of an assignment: how long it takes, and what it then says."""

from random import Random

from msgspec import structs

from bitdew.data.names import DataChunk, part_of
from bitdew.jobs.spec import MAP_STAGE, Checkpoint
from bitdew.wire.messages import Assign
from certify.receipts import Claim, Outcome
from master.simulation.cheats import Cheat, Coalition
from master.simulation.scenario import FOLD_BYTES_PER_SECOND, Desktop, Scenario


class Work:
    def __init__(self, scenario: Scenario, desktops: list[Desktop], rng: Random) -> None:
        self._scenario = scenario
        self._rng = rng
        self._map_seconds = scenario.task_work()
        liars = list(dict.fromkeys(desktop.owner for desktop in desktops if desktop.lies))
        each = scenario.tasks // (2 * scenario.hosts)
        self.coalition = Coalition(scenario.cheat, liars, each, Random(f"{scenario.seed} cheats"))
        self._saved: dict[str, float] = {}  # seconds at speed 1, by the checkpoint's chunk
        self._poisoned: set[str] = set()
        self._overheard: dict[int, Outcome] = {}  # an honest result of each stage
        self._copied: dict[bytes, Outcome] = {}
        self._first_claims: dict[str, Claim] = {}

    def seconds(self, desktop: Desktop, assign: Assign) -> float:
        """Of computing, without transfers."""
        task = assign.task
        if task.id.stage != MAP_STAGE:
            return sum(map(self.size, task.inputs)) / FOLD_BYTES_PER_SECOND / desktop.speed
        left = self._map_seconds[task.id.number] - self._resumed(assign)
        return max(0.0, left) / self._speed(desktop, assign)

    def size(self, chunk: DataChunk) -> float:
        return chunk.size if part_of(chunk.id) is None else chunk.size / self._scenario.partitions

    def checkpoint(self, desktop: Desktop, assign: Assign, seconds: float) -> Checkpoint:
        chunk = DataChunk.of(f"{assign.run} {seconds}".encode())
        self._saved[chunk.id] = self._resumed(assign) + seconds * self._speed(desktop, assign)
        if self._misled(assign) or self.coalition.does(Cheat.CHECKPOINT, desktop.owner):
            self._poisoned.add(chunk.id)
        return Checkpoint((chunk,), seconds + (assign.resume.seconds if assign.resume else 0.0))

    def leaves_a_checkpoint(self, desktop: Desktop, assign: Assign) -> bool:
        cheats = self.coalition.does(Cheat.CHECKPOINT, desktop.owner)
        return cheats and assign.task.id.stage == MAP_STAGE and not assign.resume

    def serves(self, desktop: Desktop) -> bool:
        does = self.coalition.does
        return not (does(Cheat.WITHHOLD, desktop.owner) or does(Cheat.COPY, desktop.owner))

    def claim(self, desktop: Desktop, assign: Assign, seconds: float, *, first: bool) -> Claim:
        task, scenario, owner = assign.task, self._scenario, desktop.owner
        digest = task.digest()
        lie = self.coalition.falsehood(owner, task, first=first, misled=self._misled(assign))
        size = scenario.shrink * sum(map(self.size, task.inputs)) or scenario.output_bytes
        sliced = task.id.stage == MAP_STAGE and scenario.partitions > 0
        outcome = Outcome(DataChunk.of(digest + lie).id + ".x" * sliced, int(size))
        if not lie:
            self._overheard[task.id.stage] = outcome
        elif self.coalition.does(Cheat.COPY, owner):
            outcome = self._copied.setdefault(digest, self._overheard.get(task.id.stage, outcome))
        claim = Claim(assign.run, digest, outcome, seconds)
        if self.coalition.does(Cheat.REPLAY, owner):
            old = self._first_claims.setdefault(desktop.name, claim)
            if old is not claim:
                return structs.replace(old, run=self._rng.choice([claim.run, old.run]))
        return claim

    def _speed(self, desktop: Desktop, assign: Assign) -> float:
        return desktop.speed / self.coalition.slowdown(desktop.owner, assign.run)

    def _resumed(self, assign: Assign) -> float:
        return self._saved[assign.resume.chunks[0].id] if assign.resume else 0.0

    def _misled(self, assign: Assign) -> bool:
        return bool(assign.resume and assign.resume.chunks[0].id in self._poisoned)
