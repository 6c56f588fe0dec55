"""The submitter's side of a job's libraries: resolve them, build them here, send their wheels."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property, partial
from importlib.util import decode_source
from pathlib import Path
from shutil import copyfile

from bitdew.client.describing import Loaded, load_in
from bitdew.client.packing import Keep
from bitdew.client.side_files import pack
from bitdew.environments import building, cache, choosing, downloading, guest, header, uv
from bitdew.environments.cache import Entry
from bitdew.environments.resolving import resolve
from bitdew.errors import BitdewError
from bitdew.jobs import bundles
from bitdew.jobs.pins import Wheel
from bitdew.jobs.spec import JobSpec, Split
from bitdew.store.spans import Span

_DOWNLOADS = 6

Interpreter = tuple[tuple[int, int], str]  # a version of Python, and a system and architecture


class Libraries:
    def __init__(self, requirements: Iterable[str], job_file: Path | None = None) -> None:
        """Without a file, they are for a pickled job."""
        wishes = _header_of(job_file) if job_file else header.Wishes()
        self.environment, self._urls = resolve(
            wishes.extended(requirements), only_this_python=job_file is None
        )
        self._cache = cache.of_user()
        self._own = choosing.wheels_for(self.environment, choosing.here())
        self.built_here = False

    @contextmanager
    def built(self) -> Iterator[Path | None]:
        """The environment on this machine, if it has any library."""
        with _built(self._own, self._put) as prefix:
            self.built_here = True
            yield prefix

    def load(self, load: Callable[[], Loaded], shown: str) -> Loaded:
        with self.built() as prefix:
            return load_in(prefix, load, shown) if prefix else load()

    def carry(self, interpreters: Iterable[Interpreter], keep: Keep) -> Split:
        """The wheels for these kinds of host and for this machine's, and any from its disk."""
        if not self.environment.pins:
            return Split()
        wheels = {w for pin in self.environment.pins for w in pin.wheels if self._is_local(w)}
        for target in filter(None, (choosing.elsewhere(*each) for each in interpreters)):
            with suppress(BitdewError):  # such a host will say why it steps aside
                wheels.update(choosing.wheels_for(self.environment, target))
        with self._downloaded([*wheels.union(self._own)]) as paths:
            return pack({path.name: path for path in paths}, keep, together_below=0)

    def _is_local(self, wheel: Wheel) -> bool:
        return self._urls[wheel].startswith("file:")

    def _put(self, _: Entry, folder: Path) -> None:
        with self._downloaded(self._own) as paths:
            for path in paths:
                copyfile(path, folder / path.name)

    @contextmanager
    def _downloaded(self, wheels: list[Wheel]) -> Iterator[list[Path]]:
        def fetch(wheel: Wheel, entry: Entry) -> Path:
            entry.fill(partial(self._download, wheel))
            return entry.files / wheel.name

        with closing(self._cache.lease(cache.key_of("wheel", w) for w in wheels)) as lease:
            with ThreadPoolExecutor(_DOWNLOADS) as threads:
                paths = list(threads.map(fetch, wheels, lease.entries))
            yield paths

    def _download(self, wheel: Wheel, entry: Entry) -> None:
        url = self._urls[wheel]
        downloading.download(wheel, url, entry.files, self._indexes, lambda _: entry.watch())

    @cached_property
    def _indexes(self) -> list[str]:
        return downloading.indexes_in(uv.compile_([], "--emit-index-url", "--emit-find-links"))


def built_for(job: JobSpec, spans: Mapping[str, Span]) -> AbstractContextManager[Path | None]:
    """The environment of a submitted job on this machine, from the wheels that came with it."""
    environment, carried = job.code.environment, bundles.by_name(job.wheels)
    wheels = choosing.wheels_for(environment, choosing.here()) if environment else []

    def put(_: Entry, folder: Path) -> None:
        for wheel in wheels:
            if wheel.name not in carried:
                raise BitdewError(f"the job was submitted without {wheel.name}")
            bundles.join((spans[chunk.id] for chunk in carried[wheel.name]), folder / wheel.name)

    return _built(wheels, put)


@contextmanager
def _built(wheels: list[Wheel], put: Callable[[Entry, Path], None]) -> Iterator[Path | None]:
    if not wheels:
        yield None
        return
    with closing(cache.of_user().lease([building.key(wheels)])) as lease:
        lease.entries[0].fill(partial(building.build, wheels, put))
        yield lease.entries[0].files


def _header_of(path: Path) -> header.Wishes:
    try:
        source = decode_source(path.read_bytes())
    except (SyntaxError, ValueError):
        return header.Wishes()  # it fails with its own message when it is imported
    try:
        return header.read(source)
    except BitdewError as error:
        raise BitdewError(f"{path.name}: {error}") from None


def lend(package: str) -> bool:
    """Let this process import it from the environment that was last used and has it, if any."""
    kept = cache.of_user()
    for key in reversed(kept.keys(building.kind())):
        lease = kept.lease([key])
        packages = lease.entries[0].files / guest.PACKAGES
        if lease.entries[0].ready and (packages / package).is_dir():
            sys.meta_path.append(guest.Borrower([package], [os.fspath(packages)]))
            atexit.register(lease.close)
            return True
        lease.close()
    return False
