"""A submitted job, as its submitter sees it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote

from bitdew.client.progress import Progress
from bitdew.client.results import Result
from bitdew.data.names import DataCollection
from bitdew.errors import JobFailed, Unreachable
from bitdew.wire.api import JobState, JobStatus, LogEntry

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
        status = self.wait(timeout, progress=progress)
        if status.state is JobState.CANCELLED:
            raise JobFailed(f"job {status.id} was cancelled")
        if status.state is JobState.FAILED:
            raise JobFailed(f"job {status.id} failed: {status.error}")
        output = self._grid.api.call("GET", f"{self._path}/output", DataCollection)
        result = Result(self._grid.transport, status, output, self._grid)
        self._grid.results.add(result)
        return result

    def logs(self) -> list[LogEntry]:
        return self._grid.api.call("GET", f"{self._path}/logs", list[LogEntry])

    def cancel(self) -> JobStatus:
        self._grid.api.call("POST", f"{self._path}/cancel", JobStatus)
        return self.wait()

    def forget(self) -> None:
        """Remove an ended job, with its output and logs, from the master."""
        self._grid.api.send("DELETE", self._path)
