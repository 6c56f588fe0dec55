"""Turns a job, its input and its options into a submission."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from bitdew.client import chaining, inputs, planning, reusing, shipping, stored_inputs
from bitdew.client.handles import Handle
from bitdew.client.packing import Keep
from bitdew.client.results import Result
from bitdew.client.splitting import Chunking, Cut, Splitter, range_grain, split_range
from bitdew.data.manifests import SCHEME, dataset_name
from bitdew.errors import BitdewError
from bitdew.jobs import codec
from bitdew.jobs.job import Job, check_whole
from bitdew.jobs.spec import Certify, JobSpec, Plan, Precedent, Submission
from bitdew.wire.api import PoolStatus
from certify.tally import MAX_QUORUM

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

_RENTED_SLOTS_TO_CUT_FOR = 256

PathLike = str | os.PathLike[str]
Input = PathLike | range | Handle | Result | Iterable[PathLike | Handle | Result]


def describe(
    grid: "Grid",
    pool: PoolStatus,
    keep: Keep,
    job: Job | PathLike,
    *,
    certify: str,
    quorum: int,
    files: PathLike | Iterable[PathLike] = (),
    params: Mapping[str, Any] | None = None,
    requirements: Iterable[str] = (),
    replica: int = 0,
    task_timeout: float | None = None,
) -> tuple[Job, JobSpec]:
    """The loaded job, and its spec with no plan yet."""
    mode = check_certify(certify)
    quorum = check_whole("quorum", quorum, 2 if mode.votes else 1, MAX_QUORUM)
    replica = check_whole("replica", replica, 0, 1000)
    task_timeout = _check_timeout(task_timeout)
    packed_params = codec.encode([dict(params or {})])
    parcel = shipping.prepare(
        job, inputs.flat_paths([files]), codec.decode(packed_params)[0], requirements
    )
    return parcel.job, JobSpec(
        name=parcel.name[:200],
        code=parcel.pack(keep),
        wheels=parcel.wheels(pool.interpreters, keep, private=grid.local_env is not None),
        params=packed_params,
        plan=Plan(1),
        certify=mode,
        quorum=quorum,
        replica=replica,
        skip_bad=parcel.job.skip_bad,
        task_timeout=task_timeout,
    )


def draft(
    grid: "Grid",
    keep: Keep,
    given: Job | PathLike,
    data: tuple[Input, ...],
    *,
    may_rent: bool,
    chunk_size: int | None = None,
    chunk_records: int | None = None,
    reuse: bool = False,
    **options: Any,
) -> Submission:
    chunk_size = check_whole("chunk_size", chunk_size, 1, 1 << 40)
    chunk_records = check_whole("chunk_records", chunk_records, 1, 1 << 56)
    pool = grid.api.call("GET", "/pool", PoolStatus)
    job, spec = describe(grid, pool, keep, given, **options)
    if not data:
        raise BitdewError("a job needs input: files, folders, globs, a range or an earlier job")
    numbers = data[0] if len(data) == 1 and isinstance(data[0], range) else None
    members = _flat(data) if numbers is None else []
    earlier = _earlier(grid, members)
    paths = [] if earlier else inputs.flat_paths(members)
    names = tuple(filter(None, map(_stored_name, paths)))
    private = any(each.status.certify == Certify.TRUSTED for each in earlier)
    if private or any(grid.stat(name).attributes.private for name in names):
        spec = structs.replace(spec, certify=Certify.TRUSTED)

    slots = pool.trusted_slots if spec.certify is Certify.TRUSTED else pool.slots
    slots += min(pool.rentable_slots, _RENTED_SLOTS_TO_CUT_FOR) * may_rent
    # Rounded, so that a host more or less does not cut the next round's input anew.
    chunking = Chunking(
        chunk_size, chunk_records, slots if slots < 4 else 1 << (slots - 1).bit_length()
    )
    precedent = None
    if reuse:
        spec = structs.replace(spec, setting=reusing.setting(grid.local_env))
        precedent = grid.api.call("POST", "/precedents", Precedent | None, spec.recipe())  # type: ignore[arg-type]
    if numbers is not None:
        grain = reusing.steady(range_grain(numbers, chunking), chunking, precedent)
        cut = split_range(numbers, job, chunking._replace(records=grain.records))
    elif earlier:
        grain = reusing.steady(chaining.grain_of(earlier, chunking), chunking, precedent)
        cut = chaining.cut(job, earlier, chunking, grain, pack=not reuse)
    else:
        cut = _cut_files(grid, job, paths, chunking, keep, precedent, reuse=reuse)
    plan, sample = planning.make_plan(job, len(cut.splits), cut.size, slots), cut.sample
    if reuse:
        plan, sample = reusing.settle(cut, plan, precedent)
    return Submission(
        structs.replace(spec, plan=plan),
        tuple(cut.splits),
        sample if plan.partitions > 1 else None,
        names,
        after=tuple(each.status.id for each in earlier),
        reuse=cut.grain if reuse else None,
    )


def _cut_files(
    grid: "Grid",
    job: Job,
    paths: list[PathLike],
    chunking: Chunking,
    keep: Keep,
    precedent: Precedent | None,
    *,
    reuse: bool,
) -> Cut:
    names = list(map(_stored_name, paths))
    manifests = {name: grid.manifest(name) for name in names if name}
    stored = [(name, manifests[name]) for name in names if name]
    if len(stored) == len(paths) and not reuse and stored_inputs.suits(job, stored, chunking):
        return stored_inputs.cut(job, stored, chunking.slots, grid.transport, keep)
    with tempfile.TemporaryDirectory(prefix="bitdew-") as scratch:
        sources = []
        for number, (path, name) in enumerate(zip(paths, names, strict=True)):
            if name:
                folder = Path(scratch, str(number))
                sources += stored_inputs.download(grid.transport, name, manifests[name], folder)
            else:
                sources += inputs.expand([path])
        if reuse:
            return reusing.SteadySplitter(job, sources, chunking, keep, precedent).run()
        return Splitter(job, sources, chunking, keep).run()


def check_certify(certify: str) -> Certify:
    if certify not in list(Certify):
        raise BitdewError(f"certify={certify!r} is not one of {', '.join(Certify)}")
    return Certify(certify)


def _check_timeout(seconds: Any) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) <= 1e9:
        raise BitdewError(f"task_timeout must be a positive number of seconds, not {seconds!r}")
    return float(seconds)


def _earlier(grid: "Grid", members: list[Any]) -> list[chaining.Earlier]:
    """Waits for those that are still running."""
    jobs = [job for job in map(_job_id, members) if job is not None]
    if jobs and len(jobs) < len(members):
        raise BitdewError("a job reads either files or earlier jobs' pairs, not both")
    return [chaining.Earlier(*grid.job(job).outcome()) for job in jobs]


def _job_id(member: Any) -> str | None:
    if isinstance(member, Handle | Result):
        return member.id if isinstance(member, Handle) else member.status.id
    if isinstance(member, str) and member.lower().startswith(chaining.SCHEME):
        return member[len(chaining.SCHEME) :]
    return None


def _stored_name(path: PathLike) -> str | None:
    return dataset_name(path) if isinstance(path, str) and path.startswith(SCHEME) else None


def _flat(given: Iterable[Any]) -> list[Any]:
    members: list[Any] = []
    for each in given:
        several = isinstance(each, Iterable) and not isinstance(each, str | bytes | range | Result)
        members.extend(each if several else [each])
    return members
