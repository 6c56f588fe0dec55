"""Named data, from Python: the half of `Grid` that puts, gets and watches it."""

import datetime
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bitdew import limits
from bitdew.client import getting, putting, remote
from bitdew.client.api import Api
from bitdew.client.inputs import user_path
from bitdew.client.packing import Keep
from bitdew.client.transport import Transport
from bitdew.data.attributes import EVERY_HOST, Attributes
from bitdew.data.manifests import Manifest, dataset_name
from bitdew.errors import BitdewError
from bitdew.jobs.job import check_whole
from bitdew.wire.api import Change, DataEvent, DatasetStatus, Events, Naming

_POLL_SECONDS = 0.1
_QUIET_SECONDS = 2
_DEFAULTS = Attributes(master_copy=True)
_ATTRIBUTES = [name for name in Attributes.__struct_fields__ if name != "slices"]


def _plain(given: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in given.items():
        if name not in _ATTRIBUTES:
            raise BitdewError(f"{name} is not an attribute: there are {', '.join(_ATTRIBUTES)}")
        if value is None:
            value = getattr(_DEFAULTS, name)
        elif name == "replica" and value == "all":
            value = EVERY_HOST
        elif name in ("replica", "distrib"):
            value = check_whole(name, value, int(name == "distrib"), 1_000_000)
        elif isinstance(value, datetime.timedelta):
            value = value.total_seconds()
        elif name in ("affinity", "lifetime") and isinstance(value, str):
            value = dataset_name(value)
        plain[name] = value
    return plain


class Storage:
    @property
    def transport(self) -> Transport:
        raise NotImplementedError

    @property
    def api(self) -> Api:
        return self.transport.api

    def put(
        self,
        source: str | os.PathLike[str],
        name: str,
        *,
        chunk_size: int | None = None,
        wait: bool = False,
        **attributes: Any,
    ) -> DatasetStatus:
        """Store a file, a folder or a URL. With no master copy, waits for the replicas."""
        check_whole("chunk_size", chunk_size, limits.KIB, limits.CHUNK_BYTES)
        name = dataset_name(name)
        try:
            wish = msgspec.convert({"master_copy": True} | _plain(attributes), Attributes)
        except msgspec.ValidationError as error:
            raise BitdewError(f"bad attribute: {error}") from None
        url = source if isinstance(source, str) and remote.is_url(source) else None
        draft = Manifest((), (), (), origin=url and "to come")
        self.api.send("POST", "/names/check", Naming(name, wish, draft))
        with self.transport.uploading() as upload:
            if url:
                manifest = _from_url(url, wish, chunk_size, upload.keep)
            else:
                manifest = putting.from_path(user_path(source), chunk_size, upload.keep)
        try:
            self.api.send("POST", "/names", Naming(name, wish, manifest))
        finally:
            upload.release()
        return self.settled(name) if wait or not wish.master_copy else self.stat(name)

    def get(self, name: str, destination: str | os.PathLike[str]) -> Path:
        """Write the data to a path that does not exist yet, or into a folder. Returns where."""
        manifest, path = self.manifest(name), user_path(destination)
        if os.fspath(destination).endswith(("/", os.sep)):
            path.mkdir(parents=True, exist_ok=True)
        return getting.write_out(self.transport, manifest, path)

    def set(self, name: str, *, wait: bool = False, **attributes: Any) -> DatasetStatus:
        """Change some attributes. None restores a default."""
        self.api.send("PATCH", "/names", Change(name, _plain(attributes)))
        return self.settled(name) if wait else self.stat(name)

    def rm(self, name: str) -> None:
        self.api.send("DELETE", "/names", name)

    def ls(self) -> list[DatasetStatus]:
        return self.api.call("GET", "/names", list[DatasetStatus])

    def stat(self, name: str) -> DatasetStatus:
        return self.api.call("POST", "/names/status", DatasetStatus, name)

    def manifest(self, name: str) -> Manifest:
        manifest = self.api.call("POST", "/names/manifest", Manifest, name)
        manifest.check()
        return manifest

    def settled(self, name: str, timeout: float | None = None) -> DatasetStatus:
        """Wait until the data is verified wherever its attributes want it."""
        began, told = time.monotonic(), None
        while (status := self.stat(name)).unmet:
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"{name}: {status.unmet}")
            if status.unmet != told and waited > _QUIET_SECONDS:
                print(f"waiting for {name}: {(told := status.unmet)}", file=sys.stderr)
            time.sleep(_POLL_SECONDS + status.chunks / 20_000)
        return status

    def watch(self, name: str | None = None, timeout: float | None = None) -> Iterator[DataEvent]:
        """What happens to your data from this call on, until `timeout` seconds have passed."""
        wanted, cursor = (
            name and dataset_name(name),
            self.api.call("POST", "/events", Events).cursor,
        )
        deadline = None if timeout is None else time.monotonic() + timeout

        def events(cursor: tuple[int, int]) -> Iterator[DataEvent]:
            while True:
                answer = self.api.call("POST", "/events", Events, cursor)
                cursor = answer.cursor
                yield from (event for event in answer.events if wanted in (None, event.name))
                if deadline is not None and time.monotonic() > deadline:
                    return

        return events(cursor)


def _from_url(url: str, wish: Attributes, chunk_size: int | None, keep: Keep) -> Manifest:
    with remote.open_url(url) as download:
        origin = None
        if wish.protocol.from_source:
            if wish.protocol != download.protocol:
                raise BitdewError(f"protocol={wish.protocol} does not fit {remote.redacted(url)}")
            origin = download.shareable()
        builder = putting.ManifestBuilder(download.size, chunk_size, keep)
        builder.add(os.fsencode(download.name), download.read)
    return builder.finish(None, origin)
