"""The Python interface to a grid."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from bitdew import limits
from bitdew.client import homes, inputs, planning, sampling, shipping, stored_inputs
from bitdew.client.goals import Duration, read_goal
from bitdew.client.handles import Handle
from bitdew.client.local import LocalMaster
from bitdew.client.packing import Keep
from bitdew.client.results import Result
from bitdew.client.splitting import Chunking, Cut, Splitter, split_range
from bitdew.client.storage import Storage
from bitdew.client.transport import Transport
from bitdew.data.manifests import SCHEME, dataset_name
from bitdew.errors import BitdewError
from bitdew.jobs import codec
from bitdew.jobs.goals import Goal
from bitdew.jobs.job import Job, check_whole
from bitdew.jobs.spec import Certify, JobSpec, Submission
from bitdew.wire.api import HostStatus, JobStatus, OwnerStatus, PoolStatus
from bitdew.wire.renting import Forecast, PlanRequest, Rentals, Sketch
from certify.tally import MAX_QUORUM

_RENTED_SLOTS_TO_CUT_FOR = 256

PathLike = str | os.PathLike[str]
Input = PathLike | range | Iterable[PathLike]


class Grid(Storage):
    """The grid that this user is logged in to; or, from `Grid.local`, a private one."""

    def __init__(self, _local: LocalMaster | None = None) -> None:
        self._local = _local
        self._transport = None if _local else Transport(homes.current_login())
        self._closed = False
        self.results: weakref.WeakSet[Result] = weakref.WeakSet()

    @classmethod
    def local(
        cls, slots: int | None = None, volunteers: int = 0, env: Mapping[str, str] | None = None
    ) -> Self:
        """Start a master and agents on this machine, reachable from it alone."""
        return cls(LocalMaster(slots, volunteers, dict(env or {})))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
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
            self._transport = Transport(self._local.login)
        return self._transport

    def reconnect(self) -> None:
        if self._local and not self._local.alive:
            raise BitdewError("the local master has stopped")
        with suppress(BitdewError):  # with no login to be found, the old one is the best guess
            if not self._local and (login := homes.current_login()).pin == self.transport.pin:
                self.api.close()  # a restarted master may have another port
                self._transport = Transport(login)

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
        chunk_size: int | None = None,
        chunk_records: int | None = None,
        certify: str = "vote",
        quorum: int = 2,
        replica: int = 0,
        task_timeout: float | None = None,
        deadline: Duration | None = None,
        fastest: bool = False,
        max_cost: float | None = None,
        task_time: Duration | None = None,
    ) -> Handle:
        """Upload a job and its input, and return without waiting for it to run."""
        goal = read_goal(deadline, fastest, max_cost, task_time)
        with self.transport.uploading() as upload:
            submission = self._draft(
                upload.keep,
                job,
                data,
                files=files,
                params=params,
                chunk_size=chunk_size,
                chunk_records=chunk_records,
                certify=certify,
                quorum=quorum,
                replica=replica,
                task_timeout=task_timeout,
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
        seconds, mode = goal.task_seconds, _check_certify(certify)
        if job is not None:
            head = sampling.Head()
            draft = self._draft(
                head.keep, job, data, certify=certify, quorum=quorum, may_rent=True, **options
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

    def nodes(self) -> Rentals:
        return self.api.call("GET", "/nodes", Rentals)

    def _draft(
        self,
        keep: Keep,
        job: Job | PathLike,
        data: tuple[Input, ...],
        *,
        certify: str,
        quorum: int,
        may_rent: bool,
        files: PathLike | Iterable[PathLike] = (),
        params: Mapping[str, Any] | None = None,
        chunk_size: int | None = None,
        chunk_records: int | None = None,
        replica: int = 0,
        task_timeout: float | None = None,
    ) -> Submission:
        chunk_size = check_whole("chunk_size", chunk_size, 1, 1 << 40)
        chunk_records = check_whole("chunk_records", chunk_records, 1, 1 << 56)
        quorum = check_whole(
            "quorum", quorum, 2 if certify in ("vote", "adaptive") else 1, MAX_QUORUM
        )
        replica = check_whole("replica", replica, 0, 1000)
        task_timeout = _check_timeout(task_timeout)
        _check_certify(certify)
        packed_params = codec.encode([dict(params or {})])
        parcel = shipping.prepare(job, _paths([files]), codec.decode(packed_params)[0])
        numbers = data[0] if len(data) == 1 and isinstance(data[0], range) else None
        if not data:
            raise BitdewError("a job needs input: files, folders, globs or a range")
        paths = _paths(data) if numbers is None else []
        names = tuple(filter(None, map(_stored_name, paths)))
        if any(self.stat(name).attributes.private for name in names):
            certify = Certify.TRUSTED

        pool = self.api.call("GET", "/pool", PoolStatus)
        slots = pool.trusted_slots if certify == Certify.TRUSTED else pool.slots
        slots += min(pool.rentable_slots, _RENTED_SLOTS_TO_CUT_FOR) * may_rent
        chunking = Chunking(chunk_size, chunk_records, slots)
        code = parcel.pack(keep)
        if numbers is None:
            cut = self._cut(parcel.job, paths, chunking, keep)
        else:
            cut = split_range(numbers, parcel.job, chunking)
        spec = JobSpec(
            name=parcel.name[:200],
            code=code,
            params=packed_params,
            plan=planning.make_plan(parcel.job, len(cut.splits), cut.size, slots),
            certify=Certify(certify),
            quorum=quorum,
            replica=replica,
            skip_bad=parcel.job.skip_bad,
            task_timeout=task_timeout,
        )
        sample = cut.sample if spec.plan.partitions > 1 else None
        return Submission(spec, tuple(cut.splits), sample, names)

    def job(self, job_id: str) -> Handle:
        """A handle on a job that was submitted earlier."""
        return Handle(self, job_id)

    def jobs(self) -> list[JobStatus]:
        return self.api.call("GET", "/jobs", list[JobStatus])

    def hosts(self) -> list[HostStatus]:
        return self.api.call("GET", "/hosts", list[HostStatus])

    def owners(self) -> list[OwnerStatus]:
        return self.api.call("GET", "/owners", list[OwnerStatus])

    def _cut(self, job: Job, paths: list[PathLike], chunking: Chunking, keep: Keep) -> Cut:
        names = list(map(_stored_name, paths))
        manifests = {name: self.manifest(name) for name in names if name}
        stored = [(name, manifests[name]) for name in names if name]
        if len(stored) == len(paths) and stored_inputs.suits(job, stored, chunking):
            return stored_inputs.cut(job, stored, chunking.slots, self.transport, keep)
        with tempfile.TemporaryDirectory(prefix="bitdew-") as scratch:
            sources = []
            for number, (path, name) in enumerate(zip(paths, names, strict=True)):
                if name:
                    folder = Path(scratch, str(number))
                    sources += stored_inputs.download(self.transport, name, manifests[name], folder)
                else:
                    sources += inputs.expand([path])
            return Splitter(job, sources, chunking, keep).run()


def _check_certify(certify: str) -> Certify:
    if certify not in list(Certify):
        raise BitdewError(f"certify={certify!r} is not one of {', '.join(Certify)}")
    return Certify(certify)


def _check_timeout(seconds: Any) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) <= 1e9:
        raise BitdewError(f"task_timeout must be a positive number of seconds, not {seconds!r}")
    return float(seconds)


def _stored_name(path: PathLike) -> str | None:
    return dataset_name(path) if isinstance(path, str) and path.startswith(SCHEME) else None


def _paths(given: Iterable[Any]) -> list[PathLike]:
    paths: list[Any] = []
    for each in given:
        several = isinstance(each, Iterable) and not isinstance(each, str | bytes | range)
        paths.extend(each if several else [each])
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise BitdewError(f"inputs are paths, or a single range; not {path!r}")
    return paths
