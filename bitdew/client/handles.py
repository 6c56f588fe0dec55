"""A submitted job, as its submitter sees it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote

from bitdew.client.goals import Duration, read_goal
from bitdew.client.progress import Progress
from bitdew.client.results import Result
from bitdew.data.names import DataCollection
from bitdew.errors import JobFailed, Unreachable
from bitdew.wire.api import JobState, JobStatus, LogEntry
from bitdew.wire.debugging import FailedTask
from bitdew.wire.renting import Forecast, Outlook, PlanRequest, Prospect

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

_RETRY_SECONDS = 0.5


class Handle:
    def __init__(self, grid: "Grid", job: str, submitted: JobStatus | None = None) -> None:
        self._submitted = submitted  # so that waiting needs no answer from the master to begin
        self.id = job
        self._grid = grid
        self._path = f"/jobs/{quote(job.strip().lower(), safe='') or '-'}"

    def __repr__(self) -> str:
        return f"<Handle of job {self.id}>"

    def status(self) -> JobStatus:
        return self._grid.api.call("GET", self._path, JobStatus)

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> JobStatus:
        """The status once the job has ended. Waits on through a restart of the master."""
        deadline = None if timeout is None else time.monotonic() + timeout
        display, status = Progress(), self._submitted or self.status()
        show: Callable[..., None] = display.show if progress else lambda *_: None
        try:
            if status.outlook:
                show(status)
            while status.state is JobState.RUNNING:
                if deadline is not None and time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} is still running")
                try:
                    status = self._grid.api.call("GET", f"{self._path}/next", JobStatus)
                except Unreachable as error:
                    show(status, f"{error}; trying again")
                    time.sleep(_RETRY_SECONDS)
                    self._grid.reconnect()
                    continue
                if status.state is JobState.RUNNING:
                    show(status)
        finally:
            display.close()
        return status

    def result(self, timeout: float | None = None, *, progress: bool = False) -> Result:
        """Wait for the output. Raises JobFailed if there will be none."""
        result = Result(self._grid.transport, *self.outcome(timeout, progress=progress), self._grid)
        self._grid.results.add(result)
        return result

    def outcome(
        self, timeout: float | None = None, *, progress: bool = False
    ) -> tuple[JobStatus, DataCollection]:
        status = self.wait(timeout, progress=progress)
        if status.state is JobState.CANCELLED:
            raise JobFailed(f"job {status.id} was cancelled")
        if status.state is JobState.FAILED:
            raise JobFailed(f"job {status.id} failed: {status.error}")
        return status, self._grid.api.call("GET", f"{self._path}/output", DataCollection)

    def outlook(self, patience: float = 0.0) -> Outlook | None:
        """What will become of its goal. Waits so many seconds for its first tasks to be timed."""
        end, outlook = time.monotonic() + patience, self.status().outlook
        while outlook and outlook.prospect is Prospect.LEARNING and time.monotonic() < end:
            outlook = self._grid.api.call("GET", f"{self._path}/next", JobStatus).outlook
        return outlook

    def plan(
        self,
        *,
        deadline: Duration | None = None,
        fastest: bool = False,
        max_cost: float | None = None,
    ) -> Forecast:
        """Time against cost for what is left of it. Nothing is rented."""
        request = PlanRequest(self.id.strip().lower(), read_goal(deadline, fastest, max_cost))
        return self._grid.api.call("POST", "/plans", Forecast, request)

    def hurry(
        self,
        *,
        deadline: Duration | None = None,
        fastest: bool = False,
        max_cost: float | None = None,
        task_time: Duration | None = None,
    ) -> JobStatus:
        """Replace its goal. The deadline counts from now. With neither, nothing more is rented."""
        goal = read_goal(deadline, fastest, max_cost, task_time)
        return self._grid.api.call("POST", f"{self._path}/goal", JobStatus, goal)

    def logs(self) -> list[LogEntry]:
        return self._grid.api.call("GET", f"{self._path}/logs", list[LogEntry])

    def failed_task(self) -> FailedTask:
        return self._grid.api.call("GET", f"{self._path}/failed-task", FailedTask)

    def cancel(self) -> JobStatus:
        self._grid.api.call("POST", f"{self._path}/cancel", JobStatus)
        return self.wait()

    def keep(self) -> None:
        """Exempt an ended job from the master's retention rule."""
        self._grid.api.call("POST", f"{self._path}/keep", JobStatus)

    def forget(self) -> None:
        """Remove an ended job, with its output and logs, from the master."""
        self._grid.api.send("DELETE", self._path)
