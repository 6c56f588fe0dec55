"""The Python interface to a grid."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from msgspec import structs

from bitdew import limits
from bitdew.client import drafting, homes, sampling
from bitdew.client.drafting import Input, PathLike
from bitdew.client.goals import Duration, read_goal
from bitdew.client.handles import Handle
from bitdew.client.local import LocalMaster
from bitdew.client.results import Result
from bitdew.client.storage import Storage
from bitdew.client.transport import Transport
from bitdew.errors import BitdewError
from bitdew.jobs.goals import Goal
from bitdew.jobs.job import Job, check_whole
from bitdew.jobs.spec import Certify
from bitdew.wire.api import HostStatus, JobStatus, OwnerStatus
from bitdew.wire.credentials import Login
from bitdew.wire.renting import Forecast, PlanRequest, Rentals, Sketch
from certify.tally import MAX_QUORUM

if TYPE_CHECKING:
    from bitdew.client.executor.executor import Executor

__all__ = ["Grid", "Input", "PathLike"]


class Grid(Storage):
    """The grid that this user is logged in to; or, from `Grid.local`, a private one."""

    def __init__(self, _local: LocalMaster | None = None) -> None:
        self._local = _local
        self._transport: Transport | None = None
        if not _local:
            self._log_in(homes.current_login())
        self._closed = False
        self.local_env = _local.env if _local else None
        self._executors: weakref.WeakSet[Executor] = weakref.WeakSet()
        self.results: weakref.WeakSet[Result] = weakref.WeakSet()

    @classmethod
    def local(
        cls,
        slots: int | None = None,
        volunteers: int = 0,
        env: Mapping[str, str] | None = None,
        keep: PathLike | None = None,
    ) -> Self:
        """Start a master and agents on this machine, reachable from it alone.

        What `reuse` needs stays in the folder `keep`, for the next grid that is given it.
        """
        return cls(LocalMaster(slots, volunteers, dict(env or {}), keep))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        for executor in list(self._executors):
            executor.abort("its grid was closed")
        self._closed = True
        if self._transport:
            self._transport.api.close()
        if self._local:
            for result in self.results:
                result.outlive_grid()
            self._local.stop()

    @property
    def transport(self) -> Transport:
        if self._closed and self._local:
            raise BitdewError("this local grid has been closed")
        if self._transport is None:
            assert self._local
            return self._log_in(self._local.login)
        return self._transport

    def _log_in(self, login: Login) -> Transport:
        self.login, self._transport = login, Transport(login)
        return self._transport

    def reconnect(self) -> None:
        if self._local and not self._local.alive:
            raise BitdewError("the local master has stopped")
        with suppress(BitdewError):  # with no login to be found, the old one is the best guess
            if not self._local and (login := homes.current_login()).pin == self.transport.pin:
                self.api.close()  # a restarted master may have another port
                self._log_in(login)

    def run(
        self, job: Job | PathLike, *data: Input, progress: bool = True, **options: Any
    ) -> Result:
        """Submit a job with `submit`'s options and wait for it. Ctrl-C cancels it."""
        handle = self.submit(job, *data, **options)
        try:
            return handle.result(progress=progress)
        except KeyboardInterrupt:
            handle.cancel()
            raise

    def submit(
        self,
        job: Job | PathLike,
        *data: Input,
        files: PathLike | Iterable[PathLike] = (),
        params: Mapping[str, Any] | None = None,
        requirements: Iterable[str] = (),
        chunk_size: int | None = None,
        chunk_records: int | None = None,
        certify: str = "vote",
        quorum: int = 2,
        replica: int = 0,
        task_timeout: float | None = None,
        reuse: bool = False,
        deadline: Duration | None = None,
        fastest: bool = False,
        max_cost: float | None = None,
        task_time: Duration | None = None,
    ) -> Handle:
        """Upload a job and its input, and return without waiting for it to run."""
        goal = read_goal(deadline, fastest, max_cost, task_time)
        with self.transport.uploading() as upload:
            submission = drafting.draft(
                self,
                upload.keep,
                job,
                data,
                files=files,
                params=params,
                requirements=requirements,
                chunk_size=chunk_size,
                chunk_records=chunk_records,
                certify=certify,
                quorum=quorum,
                replica=replica,
                task_timeout=task_timeout,
                reuse=reuse,
                may_rent=goal.hurried,
            )
        submission = structs.replace(submission, goal=None if goal == Goal() else goal)
        status = self.api.call("POST", "/jobs", JobStatus, submission)
        return Handle(self, status.id, status)

    def plan(
        self,
        job: Job | PathLike | None = None,
        *data: Input,
        tasks: int | None = None,
        task_time: Duration | None = None,
        deadline: Duration | None = None,
        fastest: bool = False,
        max_cost: float | None = None,
        certify: str = "vote",
        quorum: int = 2,
        **options: Any,
    ) -> Forecast:
        """Time against cost for a job, or for so many tasks. Nothing is uploaded or rented.

        Without `task_time`, the job's first map is run on this machine, to time it.
        """
        goal = read_goal(deadline, fastest, max_cost, task_time)
        seconds, mode = goal.task_seconds, drafting.check_certify(certify)
        if job is not None:
            head = sampling.Head()
            draft = drafting.draft(
                self, head.keep, job, data, certify=certify, quorum=quorum, may_rent=True, **options
            )
            tasks, mode = len(draft.splits), draft.spec.certify
            if seconds is None:
                with Grid.local(slots=1) as local:
                    seconds = sampling.first_map_seconds(draft, head, local)
        if tasks is None or seconds is None:
            raise BitdewError("a plan needs a job, or a number of tasks and their task time")
        sketch = Sketch(
            check_whole("tasks", tasks, 1, limits.MAPS),
            seconds,
            check_whole("quorum", quorum, 2, MAX_QUORUM) if mode.votes else 1,
            mode is Certify.TRUSTED,
        )
        return self.api.call("POST", "/plans", Forecast, PlanRequest(sketch, goal))

    def executor(
        self,
        *,
        certify: str = "vote",
        quorum: int = 2,
        requirements: Iterable[str] = (),
        files: PathLike | Iterable[PathLike] = (),
        task_timeout: float | None = None,
    ) -> "Executor":
        """A `concurrent.futures.Executor` whose calls run on this grid."""
        from bitdew.client.executor.executor import Executor

        executor = Executor(
            self,
            certify=certify,
            quorum=quorum,
            requirements=tuple(requirements)
            if isinstance(requirements, Iterator)
            else requirements,
            files=tuple(files) if isinstance(files, Iterator) else files,
            task_timeout=task_timeout,
        )
        self._executors.add(executor)
        return executor

    def nodes(self) -> Rentals:
        return self.api.call("GET", "/nodes", Rentals)

    def job(self, job_id: str) -> Handle:
        """A handle on a job that was submitted earlier."""
        return Handle(self, job_id)

    def jobs(self) -> list[JobStatus]:
        return self.api.call("GET", "/jobs", list[JobStatus])

    def hosts(self) -> list[HostStatus]:
        return self.api.call("GET", "/hosts", list[HostStatus])

    def owners(self) -> list[OwnerStatus]:
        return self.api.call("GET", "/owners", list[OwnerStatus])
