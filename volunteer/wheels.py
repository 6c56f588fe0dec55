"""Where a host's wheels come from: the grid, or else the index that its owner has chosen.

A job holds names and hashes only. It can make a host dial no address of its submitter's choice.
"""

import os
import time
from functools import partial
from pathlib import Path

from packaging.utils import parse_wheel_filename
from twisted.logger import Logger

from bitdew.environments import downloading, uv
from bitdew.environments.cache import Entry, NoRoom
from bitdew.errors import BitdewError
from bitdew.jobs import bundles
from bitdew.jobs.pins import Wheel
from bitdew.jobs.spec import JobSpec
from bitdew.store.disk import Store
from bitdew.wire.pacing import Meter
from volunteer.provisions import Provisions

INDEX_VARIABLE = "BITDEW_INDEX"

log = Logger()


class Supply:
    def __init__(
        self, job: JobSpec, wanted: list[Wheel], store: Store, pace: Meter, provisions: Provisions
    ) -> None:
        self._store = store
        self._pace = pace
        self._provisions = provisions
        carried = bundles.by_name(job.wheels)
        self._carried = {wheel: carried[wheel.name] for wheel in wanted if wheel.name in carried}
        self._missing = [wheel for wheel in wanted if wheel.name not in carried]
        self.chunks = tuple(chunk for chunks in self._carried.values() for chunk in chunks)

    def put(self, entry: Entry, folder: Path) -> None:
        entry.claim(sum(chunk.size for chunk in self.chunks))
        for wheel, chunks in self._carried.items():
            bundles.join((self._store.locate(chunk.id) for chunk in chunks), folder / wheel.name)
        try:
            if self._missing:
                self._download(entry, folder)
        except NoRoom:
            raise
        except BitdewError as error:  # the owner's index is none of the submitter's business
            log.warn("the package index did not deliver: {why}", why=str(error))
            names = ", ".join(wheel.name for wheel in self._missing[:3])
            raise BitdewError(
                f"neither the grid nor its index has all of {names}; "
                "submit the job again while this host is online"
            ) from None

    def _download(self, entry: Entry, folder: Path) -> None:
        index = os.environ.get(INDEX_VARIABLE, "").strip()
        if index.lower() == "none":
            raise BitdewError(f"{INDEX_VARIABLE} is none")
        try:
            pins = ["{}=={}".format(*parse_wheel_filename(w.name)) for w in self._missing]
        except ValueError as error:
            raise BitdewError(str(error)) from None
        env = uv.unconfigured() | ({"UV_DEFAULT_INDEX": index} if index else {})
        found = uv.lock(pins, "--no-deps", "--no-cache", "--universal", env=env, cwd=folder)
        for wheel in self._missing:
            if wheel not in found.urls:
                raise BitdewError(f"it has no {wheel.name} with the job's hash")
            moved = partial(self._moved, entry)
            downloading.download(wheel, found.urls[wheel], folder, [index], moved)

    def _moved(self, entry: Entry, size: int) -> None:
        if self._provisions.ended:
            raise BitdewError("the job has ended")
        entry.watch()
        time.sleep(self._pace.charge(size))
