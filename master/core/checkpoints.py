"""The checkpoints of a job's maps: which are kept, and who may go on from one."""

from dataclasses import dataclass
from itertools import count

from bitdew import limits
from bitdew.data.attributes import Attributes
from bitdew.jobs.spec import MAP_STAGE, Checkpoint
from master.core.data.placement import Placement
from master.core.hosts import MASTER, Host
from master.core.tasks import Run, Task


@dataclass(slots=True)
class Save:
    key: str
    checkpoint: Checkpoint
    authors: tuple[str, ...]  # the untrusted owners whose word it rests on
    drawn: bool
    seconds: float  # the work that it saves, as far as the master can tell
    work: float  # the same, on the usual host


class Checkpoints:
    def __init__(self, job: str, submitter: str, placement: Placement) -> None:
        self._job = job
        self._submitter = submitter
        self._placement = placement
        self._saves: dict[Task, list[Save]] = {}
        self._numbers = count()

    def offer(self, run: Run, checkpoint: Checkpoint, now: float) -> None:
        """Keep the best one that the master holds, and one that is on its way there."""
        saves = self._saves.setdefault(run.task, [])
        if run.task.id.stage != MAP_STAGE or not self._is_own_data(checkpoint, saves):
            return
        run.saved, seconds = now, min(checkpoint.seconds, now - run.assigned + run.head_start)
        work = run.work_done + max(0.0, seconds - run.head_start) / run.host.record.slowness
        held = [save for save in saves if self._is_held(save)]
        if any(save not in held and self._can_arrive(save) for save in saves):
            return
        best = max(held, key=lambda save: save.work, default=None)
        if best and best.work >= work:
            return
        key = f"{self._job}/checkpoint/{next(self._numbers)}"
        self._placement.declare(
            key, self._submitter, Attributes(master_copy=True, lifetime=self._job), now
        )
        self._placement.add(key, checkpoint.chunks)
        for save in saves:
            if save is not best:
                self._placement.drop(save.key)
        authors = {*run.partners} if run.host.trusted else {*run.partners, run.host.owner}
        new = Save(key, checkpoint, tuple(sorted(authors)), bool(run.drawn), seconds, work)
        saves[:] = filter(None, [best, new])

    def best_for(self, task: Task, host: Host, *, drawn: bool, strangers: bool) -> Save | None:
        """Only a stranger's first run may rest on another stranger's word."""
        first_run = not host.trusted and not drawn
        usable = [
            save
            for save in self._saves.get(task, ())
            if self._is_held(save)
            and (host.trusted or strangers)
            and (
                not save.authors
                or (first_run and not save.drawn)
                or (not host.trusted and save.authors == (host.owner,))
            )
        ]
        return max(usable, key=lambda save: save.work, default=None)

    def discard(self, task: Task) -> None:
        for save in self._saves.pop(task, ()):
            self._placement.drop(save.key)

    def discard_those_of(self, owner: str) -> None:
        for task, saves in list(self._saves.items()):
            if any(owner in save.authors for save in saves):
                self.discard(task)

    def _is_held(self, save: Save) -> bool:
        return all(MASTER in self._placement.holders(c.id) for c in save.checkpoint.chunks)

    def _can_arrive(self, save: Save) -> bool:
        return all(self._placement.holders(chunk.id) for chunk in save.checkpoint.chunks)

    def _is_own_data(self, checkpoint: Checkpoint, saves: list[Save]) -> bool:
        """Naming other data in a checkpoint must not hand it to whoever resumes."""
        data, keys = self._placement.holdings.data, {save.key for save in saves}
        return sum(chunk.size for chunk in checkpoint.chunks) <= limits.CHECKPOINT_BYTES and all(
            len(chunk.id) == 64
            and (chunk.id not in data or keys.issuperset(c.key for c in data[chunk.id].collections))
            for chunk in checkpoint.chunks
        )
