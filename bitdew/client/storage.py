"""Named data, from Python: the half of `Grid` that puts, gets and watches it."""

import datetime
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitdew.blobs.blob import Blob
from bitdew.blobs.files import Files, check_chunk_size
from bitdew.client import getting, putting, remote
from bitdew.client.api import Api
from bitdew.client.inputs import user_path
from bitdew.client.transport import Transport
from bitdew.data import paths
from bitdew.data.attributes import EVERY_HOST, EVERY_VERSION, Attributes, Protocol
from bitdew.data.manifests import Entry, Manifest, dataset_name
from bitdew.errors import BitdewError
from bitdew.jobs.job import check_whole
from bitdew.wire.api import DataEvent, DatasetStatus, Events
from bitdew.wire.files import Change, Listing, Mode, VersionInfo

if TYPE_CHECKING:
    from bitdew.fs import BitdewFileSystem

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
        elif name == "keep_versions":
            value = EVERY_VERSION if value == "all" else check_whole(name, value, 1, 10**9)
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

    @property
    def fs(self) -> "BitdewFileSystem":
        """This grid as an fsspec file system."""
        from bitdew.fs import BitdewFileSystem

        return BitdewFileSystem(self.transport.login)

    @property
    def _files(self) -> Files:
        return Files(lambda: self.transport)

    def blob(self, name: str) -> Blob:
        """A file that exists, to read at any version and to write anywhere."""
        return Blob.open(Files.of(self.transport.login), name)

    def create_blob(self, name: str, chunk_size: int | None = None, **attributes: Any) -> Blob:
        """A new, empty file. Attributes that are not given are its folder's."""
        files = Files.of(self.transport.login)
        if attributes:
            size = check_chunk_size(chunk_size)
            empty = Manifest((), (Entry(_base_name(name)),), None, chunk_size=size)
            putting.put(self.transport, name, _plain(attributes), lambda _: empty)
        else:
            files.write(name, Mode.CREATE, b"", chunk_size=chunk_size)
        return Blob.open(files, name)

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
        chunk_size = check_chunk_size(chunk_size)
        url = source if isinstance(source, str) and remote.is_url(source) else None
        if name.endswith("/") and not url and user_path(source).is_file():
            name += Path(source).name
        name, wish = dataset_name(name), _plain(attributes)

        def cut(keep: putting.Keep) -> Manifest:
            if url:
                return _from_url(url, wish.get("protocol"), chunk_size, keep)
            return putting.from_path(user_path(source), chunk_size, keep)

        putting.check_name(self.transport, name, wish, url=bool(url))
        putting.put(self.transport, name, wish, cut)
        status = self.stat(name)
        return self.settled(name) if wait or not status.attributes.master_copy else status

    def get(self, name: str, destination: str | os.PathLike[str]) -> Path:
        """Write the data to a path that does not exist yet, or into a folder. Returns where."""
        manifest, path = self.manifest(name), user_path(destination)
        if os.fspath(destination).endswith(("/", os.sep)):
            path.mkdir(parents=True, exist_ok=True)
        return getting.write_out(self.transport, manifest, path)

    def set(self, name: str, *, wait: bool = False, **attributes: Any) -> DatasetStatus:
        """Change some attributes. None restores a default."""
        self.api.send("PATCH", "/names", Change(paths.encode(name), _plain(attributes)))
        return self.settled(name) if wait else self.stat(name)

    def rm(self, name: str) -> None:
        self._files.remove(name, recursive=True)

    def mv(self, name: str, new_name: str) -> None:
        """Rename a file or folder, or move it into `FOLDER/`. Nothing is overwritten."""
        if new_name.endswith("/") and (self.fs.isdir(new_name) or self.fs.isfile(name)):
            new_name += name.rstrip("/").rpartition("/")[2]
        self._files.move(name, new_name)

    def ls(self, folder: str | None = None) -> list[DatasetStatus]:
        """What is in a folder; by default the root, and all that has attributes of its own."""
        found = [] if folder is not None else self.api.call("GET", "/names", list[DatasetStatus])
        listing = Listing(paths.encode(folder or ""))
        while True:
            page, listing.after = self.api.call(
                "POST", "/names/list", tuple[list[DatasetStatus], bytes], listing
            )
            found += page
            if not listing.after:
                return sorted({each.name: each for each in found}.values(), key=lambda s: s.name)

    def versions(self, name: str) -> list[VersionInfo]:
        return self._files.versions(name)

    def stat(self, name: str) -> DatasetStatus:
        return self.api.call("POST", "/names/status", DatasetStatus, paths.encode(name))

    def manifest(self, name: str) -> Manifest:
        manifest = self.api.call("POST", "/names/manifest", Manifest, paths.encode(name))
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


def _base_name(name: str) -> bytes:
    return paths.encode(dataset_name(name).rpartition("/")[2])


def _from_url(url: str, protocol: Any, chunk_size: int | None, keep: putting.Keep) -> Manifest:
    with remote.open_url(url) as download:
        origin = None
        if protocol and Protocol(protocol).from_source:
            if protocol != download.protocol:
                raise BitdewError(f"protocol={protocol} does not fit {remote.redacted(url)}")
            origin = download.shareable()
        size = chunk_size or putting.automatic_chunk_size(download.size)
        builder = putting.ManifestBuilder(size, keep)
        builder.add(os.fsencode(download.name), download.read)
    return builder.finish(None, origin)
