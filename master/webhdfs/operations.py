"""What each WebHDFS operation does, with HDFS's semantics."""

import posixpath
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import quote

from bitdew.data import paths
from bitdew.data.errors import Exists, Invalid, Missing, NotAFolder
from bitdew.fs import BitdewFileSystem
from bitdew.wire.files import PAGE, FileInfo
from master.webhdfs import describing
from master.webhdfs.describing import Json
from master.webhdfs.messages import PIECE_BYTES, Reply, Request, Unsupported, clean_path

BATCH_ENTRIES = PAGE // 2
_ABSENT = FileNotFoundError, NotADirectoryError


class Operations:
    def __init__(self, fs: BitdewFileSystem) -> None:
        self._fs = fs
        self._table: dict[str, tuple[str, Callable[[Request], Reply | Json]]] = {
            "OPEN": ("GET", self._open),
            "GETFILESTATUS": ("GET", self._status),
            "GETFILELINKSTATUS": ("GET", self._status),
            "LISTSTATUS": ("GET", self._list),
            "LISTSTATUS_BATCH": ("GET", self._list_batch),
            "GETCONTENTSUMMARY": ("GET", lambda r: {"ContentSummary": self._usage(r)}),
            "GETQUOTAUSAGE": ("GET", lambda r: {"QuotaUsage": self._usage(r)}),
            "GETFILEBLOCKLOCATIONS": ("GET", self._block_locations),
            "GET_BLOCK_LOCATIONS": ("GET", self._located_blocks),
            "CHECKACCESS": ("GET", self._only_look),
            "GETHOMEDIRECTORY": ("GET", lambda r: {"Path": f"/user/{r.user}"}),
            "GETTRASHROOT": ("GET", lambda r: {"Path": f"/user/{r.user}/.Trash"}),
            "GETSERVERDEFAULTS": (
                "GET",
                lambda _: {"FsServerDefaults": describing.SERVER_DEFAULTS},
            ),
            "GETDELEGATIONTOKEN": ("GET", lambda _: {"Token": None}),
            "CREATE": ("PUT", self._create),
            "MKDIRS": ("PUT", self._make_folders),
            "RENAME": ("PUT", self._rename),
            "SETTIMES": ("PUT", self._set_times),
            "SETPERMISSION": ("PUT", self._only_look),
            "SETOWNER": ("PUT", self._only_look),
            # Hadoop's tools call it unasked, which must not put data on strangers' disks.
            "SETREPLICATION": ("PUT", lambda _: {"boolean": False}),
            "APPEND": ("POST", self._append),
            "TRUNCATE": ("POST", self._truncate),
            "DELETE": ("DELETE", self._delete),
        }

    def answer(self, request: Request) -> Reply:
        name = request.params.get("op", "").upper()
        if name and name not in self._table:
            raise Unsupported(f"bitdew's gateway does not support {name}")
        if not name or self._table[name][0] != request.method:
            raise request.invalid("op")
        answer = self._table[name][1](request)
        return answer if isinstance(answer, Reply) else Reply.json(answer)

    def _find(self, path: str) -> FileInfo | None:
        with suppress(*_ABSENT):
            return self._fs.files.info(path)
        return None

    def _kind(self, path: str) -> str | None:
        return _kind(info) if (info := self._find(path)) else None

    def _info(self, path: str) -> FileInfo:
        if info := self._find(path):
            return info
        raise Missing(f"File does not exist: {path}")

    def _file(self, path: str) -> FileInfo:
        if _kind(info := self._info(path)) == "file":
            return info
        raise Missing(f"Path is not a file: {path}")

    def _own_name(self, path: str, info: FileInfo) -> str:
        """`PATH@vN` is a version of `PATH`, unless it is a file of its own."""
        if versioned := paths.without_version(paths.encode(path)):
            plain = paths.decode(versioned[0])
            if (found := self._find(plain)) and found.id == info.id:
                return plain
        return path

    def _check_parent(self, path: str) -> None:
        if _kind(self._info(parent := posixpath.dirname(path))) == "file":
            raise NotAFolder(f"Parent path is not a directory: {parent}")

    def _only_look(self, request: Request) -> Reply:
        self._info(request.path)
        return Reply()

    def _status(self, request: Request) -> Json:
        return {"FileStatus": describing.status(self._info(request.path), "", request.user)}

    def _entries(self, request: Request, after: str = "") -> Iterator[Json]:
        if _kind(info := self._info(request.path)) == "file":
            yield describing.status(info, "", request.user)
            return
        for entry in self._fs.files.listing(request.path, after):
            try:
                name = entry.path.rpartition(b"/")[2].decode()
            except UnicodeDecodeError:
                raise Invalid(f"Hadoop cannot name {entry.path!r}: it is not UTF-8") from None
            yield describing.status(entry, name, request.user)

    def _list(self, request: Request) -> Reply:
        return Reply.json_list(b'{"FileStatuses":{"FileStatus":[', self._entries(request), b"]}}")

    def _list_batch(self, request: Request) -> Json:
        """What remains is counted only to the end of the master's page."""
        entries = list(islice(self._entries(request, request.params.get("startafter", "")), PAGE))
        partial = {"FileStatuses": {"FileStatus": entries[:BATCH_ENTRIES]}}
        left = len(entries[BATCH_ENTRIES:])
        return {"DirectoryListing": {"partialListing": partial, "remainingEntries": left}}

    def _usage(self, request: Request) -> Json:
        info = self._info(request.path)
        folders, files = [request.path] * (_kind(info) == "directory"), info.files
        for folder in folders:
            entries = self._fs.files.listing(folder)
            folders += [paths.decode(e.path) for e in entries if _kind(e) == "directory"]
        return {
            "directoryCount": len(folders),
            "fileAndDirectoryCount": files + len(folders),
            "fileCount": files,
            "length": info.size,
            "quota": -1,
            "spaceConsumed": info.size,
            "spaceQuota": -1,
        }

    def _blocks(self, request: Request) -> tuple[list[describing.Block], int]:
        size = self._file(request.path).size
        start, end = _range(request, size)
        locations = self._fs.locations(request.path, start, end) if start < end else []
        return describing.blocks(locations), size

    def _block_locations(self, request: Request) -> Json:
        found = map(describing.block_location, self._blocks(request)[0])
        return {"BlockLocations": {"BlockLocation": list(found)}}

    def _located_blocks(self, request: Request) -> Json:
        return {"LocatedBlocks": describing.located_blocks(*self._blocks(request))}

    def _open(self, request: Request) -> Reply:
        """Hadoop comes back to the second step's URL after each seek, so that names a version."""
        info = self._file(request.path)
        if not request.flag("data"):
            _check_offset(request, info.size)
            return request.second_step(fileid=info.id, version=info.version)
        reply = Reply(200, {"Content-Type": "application/octet-stream"})
        reply.rest = self._read(request, info, reply)
        reply.content = next(reply.rest, b"")  # while an error can still be told
        return reply

    def _read(self, request: Request, info: FileInfo, reply: Reply) -> Generator[bytes, None, None]:
        version = request.number("version")
        path = request.path if version is None else self._own_name(request.path, info)
        with self._fs.open(path, "rb", version=version) as file:
            if request.number("fileid") not in (None, file.raw.snapshot.info.id):
                raise Missing(f"{request.path} was replaced while it was being read")
            _check_offset(request, file.size)
            start, end = _range(request, file.size)
            reply.headers["Content-Length"] = str(end - start)
            file.seek(start)
            for offset in range(start, end, PIECE_BYTES):
                yield file.read(min(PIECE_BYTES, end - offset))

    def _create(self, request: Request) -> Reply:
        path, flags = request.path, request.words("createflag")
        overwrite = request.flag("overwrite") or "OVERWRITE" in flags
        if "APPEND" in flags:
            raise Unsupported("CREATE does not append: use APPEND")
        if request.flag("data"):
            self._write(request, "wb" if overwrite else "xb")
            return Reply(201, {"Location": f"webhdfs://{request.host}{quote(path)}"})
        # Hadoop hears of a fault in the second step only when it has written everything.
        kind, highest = self._kind(path), path
        if kind == "directory" or (kind and not overwrite):
            raise Exists(f"{path} already exists as a {kind}")
        while request.flag("createparent", True) and not self._find(posixpath.dirname(highest)):
            highest = posixpath.dirname(highest)
        self._check_parent(highest)
        return request.second_step()

    def _append(self, request: Request) -> Reply:
        self._file(request.path)
        if not request.flag("data"):
            return request.second_step()
        self._write(request, "ab")
        return Reply()

    def _write(self, request: Request, mode: str) -> None:
        """A body that is cut off raises, and then nothing of it is kept."""
        with self._fs.open(request.path, mode) as file:
            for piece in request.body:
                file.write(piece)

    def _truncate(self, request: Request) -> Json:
        length = request.number("newlength")
        if length is None or length > self._file(request.path).size:
            raise request.invalid("newlength")
        self._fs.blob(request.path).truncate(length)
        return {"boolean": True}

    def _make_folders(self, request: Request) -> Json:
        self._fs.makedirs(request.path, exist_ok=True)
        return {"boolean": True}

    def _set_times(self, request: Request) -> Reply:
        self._info(request.path)
        if (modified := request.number("modificationtime", least=-1)) not in (None, -1):
            self._fs.files.touch(request.path, (modified or 0) / 1000)
        return Reply()

    def _delete(self, request: Request) -> Json:
        recursive = request.flag("recursive")
        if request.path != "/":
            with suppress(*_ABSENT):
                self._fs.files.remove(request.path, recursive=recursive)
                return {"boolean": True}
        return {"boolean": False}

    def _rename(self, request: Request) -> Reply | Json:
        """With options it raises. Without, it moves into a folder, and answers false."""
        if "destination" not in request.params:
            raise request.invalid("destination")
        source, target = request.path, clean_path(request.params["destination"])
        if options := request.words("renameoptions"):
            self._move(source, target, overwrite="OVERWRITE" in options)
            return Reply()
        if self._kind(target) == "directory":
            target = posixpath.join(target, posixpath.basename(source))
        if source == target:
            return {"boolean": source != "/" and self._find(source) is not None}
        try:
            self._move(source, target, overwrite=False)
        except (*_ABSENT, Exists, Invalid):
            return {"boolean": False}
        return {"boolean": True}

    def _move(self, source: str, target: str, *, overwrite: bool) -> None:
        kind, there = _kind(self._info(source)), self._kind(target)
        if source == target or (there and not overwrite):
            raise Exists(f"rename destination {target} already exists")
        if "/" in (source, target) or target.startswith(f"{source}/") or there not in (None, kind):
            raise Invalid(f"cannot rename the {kind} {source} to {target}")
        self._check_parent(target)
        if there == "directory":
            self._fs.files.remove(target, recursive=False)
        self._fs.files.move(source, target, replace=there == "file")


def _kind(info: FileInfo) -> str:
    return "file" if info.version else "directory"


def _range(request: Request, size: int) -> tuple[int, int]:
    start, length = request.number("offset") or 0, request.number("length")
    return start, size if length is None else min(size, start + length)


def _check_offset(request: Request, size: int) -> None:
    if (offset := request.number("offset") or 0) > size:
        raise Invalid(f"Offset={offset} out of the range [0, {size})")
