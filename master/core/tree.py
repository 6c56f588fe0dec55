"""The shape of a job: which task feeds which."""

from bisect import bisect_right
from itertools import accumulate

from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Plan, TaskId

SAMPLE = TaskId(SAMPLE_STAGE, 0, 0)


class Tree:
    def __init__(self, plan: Plan, *, sampled: bool) -> None:
        self.plan = plan
        self.sampled = sampled
        self.widths = plan.widths()
        self.top = len(self.widths) - 1
        self.sizes = {SAMPLE_STAGE: int(sampled), MAP_STAGE: plan.maps} | {
            stage: self.widths[stage] * plan.partitions for stage in range(1, self.top + 1)
        }
        self.size = sum(self.sizes.values())
        self._starts = [[0, *accumulate(level)] for level in plan.groups]

    def roots(self) -> list[TaskId]:
        """The tasks whose outputs, in this order, are the job's."""
        if self.plan.partitions:
            return [TaskId(self.top, part, 0) for part in range(self.plan.partitions)]
        return [TaskId(MAP_STAGE, 0, number) for number in range(self.plan.maps)]

    def has_map(self, task: TaskId) -> bool:
        """Whether this is one of the job's maps. Other tasks exist once they can run."""
        return task.stage == MAP_STAGE and task.part == 0 and 0 <= task.number < self.plan.maps

    def children(self, task: TaskId) -> list[TaskId]:
        if task.stage <= MAP_STAGE:
            return [SAMPLE] if task.stage == MAP_STAGE and self.sampled else []
        part = task.part if task.stage > 1 else 0
        return [TaskId(task.stage - 1, part, number) for number in self._span(task)]

    def child_count(self, task: TaskId) -> int:
        if task.stage > MAP_STAGE:
            return len(self._span(task))
        return int(task.stage == MAP_STAGE and self.sampled)

    def parents(self, task: TaskId) -> list[TaskId]:
        """The folds that read a map or a fold."""
        if task.stage == self.top:
            return []
        parts = range(self.plan.partitions) if task.stage == MAP_STAGE else [task.part]
        return [TaskId(task.stage + 1, part, self._reader(task)) for part in parts]

    def group_fed_by(self, task: TaskId) -> TaskId:
        """Tasks with the same children form a group, which is named after its first."""
        return TaskId(task.stage + 1, task.part, self._reader(task))

    def group_of(self, task: TaskId) -> TaskId:
        if task.stage == MAP_STAGE:
            return TaskId(MAP_STAGE, 0, 0)
        return TaskId(1, 0, task.number) if task.stage == 1 else task

    def _reader(self, task: TaskId) -> int:
        if MAP_STAGE <= task.stage < len(self._starts):
            return bisect_right(self._starts[task.stage], task.number) - 1
        return task.number // self.plan.fan_in

    def _span(self, task: TaskId) -> range:
        if task.stage <= len(self._starts):
            return range(*self._starts[task.stage - 1][task.number : task.number + 2])
        start = task.number * self.plan.fan_in
        return range(start, min(start + self.plan.fan_in, self.widths[task.stage - 1]))
