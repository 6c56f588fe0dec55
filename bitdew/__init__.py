"""MapReduce with certified results on volunteers' desktops."""

from typing import TYPE_CHECKING, Any

from bitdew.errors import BitdewError, JobFailed
from bitdew.jobs.caching import cached
from bitdew.jobs.context import task
from bitdew.jobs.job import Job

if TYPE_CHECKING:
    from bitdew.client.debugging import run_here
    from bitdew.client.grid import Grid

__all__ = ["BitdewError", "Grid", "Job", "JobFailed", "cached", "run_here", "task"]


def __getattr__(name: str) -> Any:
    # Task processes import this package, and should not pay for the HTTP client.
    if name == "Grid":
        from bitdew.client.grid import Grid

        return Grid
    if name == "run_here":
        from bitdew.client.debugging import run_here

        return run_here
    raise AttributeError(f"module 'bitdew' has no attribute {name!r}")
