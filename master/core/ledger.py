"""Which of a job's tasks are certified, on which inputs, and what follows when that changes."""

from collections import Counter, OrderedDict, defaultdict

from bitdew.data.names import whole
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Submission, TaskId, TaskSpec
from certify.receipts import Outcome
from master.core.data.placement import Placement
from master.core.flow import Flow
from master.core.hosts import MASTER
from master.core.progress import Progress
from master.core.tasks import Task
from master.core.tree import SAMPLE, Tree


class Ledger:
    def __init__(
        self, submission: Submission, tree: Tree, flow: Flow, placement: Placement
    ) -> None:
        self._submission = submission
        self._tree = tree
        self._flow = flow
        self._placement = placement
        self.progress = Progress(tree)
        self.tasks: dict[TaskId, Task] = {}
        """Tasks come into being when they are first needed."""
        self.to_review: OrderedDict[Task, None] = OrderedDict()
        self._certified_children: Counter[TaskId] = Counter()
        self._readers_done: defaultdict[TaskId, set[int]] = defaultdict(set)
        self._producers: defaultdict[str, dict[Task, None]] = defaultdict(dict)
        self._undelivered: set[Task] = set()
        self._lost: set[Task] = set()

    @property
    def complete(self) -> bool:
        return self.progress.certified.total() == self._tree.size and not self._undelivered

    @property
    def maps_may_start(self) -> bool:
        sample = self.tasks.get(SAMPLE)
        return not self._tree.sampled or bool(sample and sample.winner and sample not in self._lost)

    def task(self, task_id: TaskId) -> Task:
        if task_id not in self.tasks:
            self.tasks[task_id] = Task(task_id)
        return self.tasks[task_id]

    def review(self, *tasks: Task) -> None:
        self.to_review.update(dict.fromkeys(tasks))

    def spec(self, task: Task) -> TaskSpec:
        inputs = [self.tasks[child].output for child in self._tree.children(task.id)]
        return self._submission.task(task.id, inputs)

    def inputs_certified(self, task: Task) -> bool:
        certified = self._certified_children[self._tree.group_of(task.id)]
        return certified == self._tree.child_count(task.id)

    def inputs_unchanged(self, task: Task) -> bool:
        """Whether the inputs that its votes are about are still the likely ones, and at hand."""
        if not all(
            c in self.tasks and self.tasks[c].last_winner for c in self._tree.children(task.id)
        ):
            return False
        spec, holders = self.spec(task), self._placement.holders
        return spec.digest() == task.digest and all(holders(whole(c.id)) for c in spec.inputs)

    def lost_inputs(self, task: Task) -> list[Task]:
        if not self._lost:
            return []
        children = (self.tasks[child] for child in self._tree.children(task.id))
        return [child for child in children if child in self._lost]

    def absent_chunk(self, task: Task) -> str | None:
        chunks = (
            self._submission.splits[task.id.number].chunks if task.id.stage == MAP_STAGE else ()
        )
        return next((c.id for c in chunks if not self._placement.holders(c.id)), None)

    def must_recompute(self, task: Task) -> bool:
        """Whether a certified output has no copy left, and something still has to read it."""
        if task not in self._lost:
            return False
        if task.id.stage in (SAMPLE_STAGE, self._tree.top):
            return True
        readers = (self.tasks.get(parent) for parent in self._tree.parents(task.id))
        return any(not (r and r.winner) or self.must_recompute(r) for r in readers)

    def set_winner(self, task: Task, winner: Outcome | None) -> None:
        if task.winner is winner:
            return
        if (task.winner and task.winner.verdict) == (winner and winner.verdict):
            return
        group = self._tree.group_fed_by(task.id)
        if task.winner:
            self.progress.count(task.id.stage, task.winner, -1)
            self._certified_children[group] -= 1
            del self._producers[task.winner.output][task]
            self._undelivered.discard(task)
            self._lost.discard(task)
            self.review(*self._readers(task))
        task.winner = winner
        if winner:
            if task.last_winner and task.last_winner.verdict != winner.verdict:
                self.review(*self._readers(task))
            task.last_winner = winner
            self.progress.count(task.id.stage, winner, +1)
            self._certified_children[group] += 1
            self._producers[winner.output][task] = None
            self._flow.certified(task.id, task.output)
            self._note_read(task)
            self._locate(task)
            if task.id.stage < self._tree.top and self.inputs_certified(Task(group)):
                self._wake_readers(task)

    def skipped(self) -> list[tuple[str, str]]:
        tasks = sorted(self.tasks.values(), key=lambda task: task.id)
        return [entry for task in tasks if task.winner for entry in task.winner.skipped]

    def is_output(self, data_id: str) -> bool:
        return bool(self._producers.get(data_id))

    def is_intermediate(self, data_id: str) -> bool:
        return any(task.id.stage < self._tree.top for task in self._producers.get(data_id, ()))

    def data_changed(self, data_id: str) -> None:
        for task in self._producers.get(data_id, ()):
            was_lost = task in self._lost
            self._locate(task)
            if was_lost != (task in self._lost):
                self.review(task, *self._readers(task))

    def _note_read(self, task: Task) -> None:
        if task.id.stage > MAP_STAGE:
            group = self._tree.group_of(task.id)
            self._readers_done[group].add(task.id.part)
            if task.id.stage > 1 or len(self._readers_done[group]) == self._tree.plan.partitions:
                children = (self.tasks.get(child) for child in self._tree.children(task.id))
                self._flow.consumed(task.id.part, [c.output for c in children if c and c.winner])

    def _locate(self, task: Task) -> None:
        holders = self._placement.holders(task.output.id)
        (self._lost.discard if holders else self._lost.add)(task)
        if task.id.stage == self._tree.top:
            (self._undelivered.discard if MASTER in holders else self._undelivered.add)(task)

    def _readers(self, task: Task) -> list[Task]:
        if task.id == SAMPLE:
            return [other for other in self.tasks.values() if other.id.stage == MAP_STAGE]
        return [self.tasks[p] for p in self._tree.parents(task.id) if p in self.tasks]

    def _wake_readers(self, task: Task) -> None:
        if task.id != SAMPLE:
            for parent in self._tree.parents(task.id):
                self.task(parent)
        for reader in self._readers(task):
            reader.stale = True
            self.review(reader)
