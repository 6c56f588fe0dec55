"""Where backups are kept: a folder, S3 or Azure Blob. An object appears whole, or not at all."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bitdew.errors import BitdewError, printable, shorten
from bitdew.wire.credentials import write_private

_EXTRAS = {"s3": "s3", "az": "azure", "abfs": "azure"}
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/+)(.*)", re.DOTALL)
_REMOTE = re.compile(r"[^/\\]{2,}:|(s3|az)//", re.IGNORECASE)  # as for scp, or a mistyped URL
_CAUSE_LENGTH = 300


class _Folder(LocalFileSystem):  # type: ignore[misc]
    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        """As atomic and as durable as a put to an object store."""
        write_private(Path(path), value)
        for folder in Path(path).parents[:3] if os.name == "posix" else ():
            with suppress(PermissionError):  # it lies above the place, and is not ours
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


class Place:
    def __init__(self, url: str) -> None:
        if not url.strip():
            raise BitdewError("name a folder, s3://BUCKET/PREFIX or az://CONTAINER/PREFIX")
        found = _URL.fullmatch(url.strip())
        if not found and _REMOTE.match(url.strip()):
            raise BitdewError(
                "that would be a folder on this machine: write s3:// or az://, "
                "mount the other machine's disk, or begin the folder's name with ./"
            )
        scheme = found[1].lower() if found else "file"
        if scheme == "file":
            path = LocalFileSystem._strip_protocol(f"file:{found[2]}{found[3]}") if found else url
            self._root = self.url = Path(path).expanduser().absolute().as_posix()
            self._fs = _Folder()
            return
        assert found
        if scheme not in _EXTRAS:
            raise BitdewError(f"backups go to a folder, s3:// or az://, not to {scheme}://")
        self._root = found[3].rstrip("/")
        if not re.fullmatch(r"[\w.-]+(/[^/?#*\[]+)*", self._root):
            raise BitdewError(
                f"write {scheme}://BUCKET/PREFIX and no more: logins come from the environment"
            )
        self.url = f"{scheme}://{self._root}"
        try:
            kind = fsspec.get_filesystem_class(scheme)
        except ImportError:
            raise BitdewError(
                f"{scheme}:// needs the extra `{_EXTRAS[scheme]}`: "
                f'pip install ".[{_EXTRAS[scheme]}]" in bitdew\'s folder'
            ) from None
        with self._trying("open"):
            self._fs = kind(use_listings_cache=False, skip_instance_cache=True)

    def put(self, name: str, content: bytes) -> None:
        with self._trying("write to"):
            self._fs.pipe_file(f"{self._root}/{name}", content)

    def get(self, name: str) -> bytes | None:
        with self._trying("read"), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(f"{self._root}/{name}"))
        return None

    def remove(self, name: str) -> None:
        with self._trying("remove from"), suppress(FileNotFoundError):
            self._fs.rm_file(f"{self._root}/{name}")

    def children(self, folder: str = "") -> list[str]:
        with self._trying("list"), suppress(FileNotFoundError):
            paths = self._fs.ls(f"{self._root}/{folder}".rstrip("/"), detail=False)
            # Consoles of object stores make a folder as an empty object of its name.
            names = (path.rstrip("/") for path in paths)
            return sorted(name.rpartition("/")[2] for name in names if name != self._root)
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """Of all objects below a folder, by their names in the place."""
        with self._trying("list"), suppress(FileNotFoundError):
            found = self._fs.find(f"{self._root}/{folder}", detail=True)
            return {path[len(self._root) + 1 :]: entry["size"] for path, entry in found.items()}
        return {}

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each cloud's library has a family of errors of its own
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            line = shorten(printable(cause.strip().partition("\n")[0]), _CAUSE_LENGTH)
            raise BitdewError(f"cannot {verb} {self.url}: {line}") from None
