"""WebHDFS's requests and replies, and errors as the Java classes that Hadoop expects."""

import errno
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from tempfile import SpooledTemporaryFile
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec

from bitdew import limits
from bitdew.errors import BitdewError

PREFIX = "/webhdfs/v1"
HADOOP = "org.apache.hadoop"
PIECE_BYTES = limits.MIB

_BY_ERRNO = {
    errno.ENOENT: "java.io.FileNotFoundException",
    errno.EEXIST: f"{HADOOP}.fs.FileAlreadyExistsException",
    errno.EISDIR: f"{HADOOP}.fs.FileAlreadyExistsException",
    errno.ENOTDIR: f"{HADOOP}.fs.ParentNotDirectoryException",
    errno.ENOTEMPTY: f"{HADOOP}.fs.PathIsNotEmptyDirectoryException",
    errno.EACCES: f"{HADOOP}.security.AccessControlException",
    errno.EPERM: f"{HADOOP}.security.AccessControlException",
}


class BadRequest(Exception):
    java = "java.lang.IllegalArgumentException"


class Unsupported(BadRequest):
    java = "java.lang.UnsupportedOperationException"


def clean_path(text: str) -> str:
    parts = [part for part in text.split("/") if part]
    if not text.startswith("/") or {".", ".."} & {*parts}:
        raise BadRequest(f"{text!r} is not an absolute path without . and ..")
    return "/" + "/".join(parts)


@dataclass
class Request:
    method: str
    host: str
    path: str
    params: dict[str, str]
    body: Iterator[bytes]

    @classmethod
    def parse(cls, method: str, target: str, host: str, body: Iterator[bytes]) -> "Request":
        quoted, _, query = target.partition("?")
        if not f"{quoted}/".startswith(f"{PREFIX}/"):
            raise OSError(errno.ENOENT, f"WebHDFS is under {PREFIX}/")
        try:
            path = clean_path(unquote(quoted[len(PREFIX) :], errors="strict") or "/")
            params = {name.lower(): value for name, value in parse_qsl(query, errors="strict")}
        except UnicodeDecodeError:
            raise BadRequest("the URL is not in UTF-8") from None
        return cls(method, host, path, params, body)

    @property
    def user(self) -> str:
        """Only a label: every caller has the rights of the gateway's user."""
        return self.params.get("doas") or self.params.get("user.name") or "bitdew"

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.params.get(name, str(default)).lower()
        if value not in ("true", "false"):
            raise self.invalid(name)
        return value == "true"

    def number(self, name: str, least: int = 0) -> int | None:
        if (value := self.params.get(name, "null")).lower() == "null":
            return None
        if not re.fullmatch(r"-?[0-9]{1,19}", value) or int(value) < least:
            raise self.invalid(name)
        return int(value)

    def words(self, name: str) -> set[str]:
        return {word.strip() for word in self.params.get(name, "").upper().split(",")} - {""}

    def invalid(self, name: str) -> BadRequest:
        value = self.params.get(name, "it is missing")
        return BadRequest(f'Invalid value for webhdfs parameter "{name}": {value}')

    def second_step(self, **more: object) -> "Reply":
        """Where HDFS sends its client to a datanode, the gateway sends it back to itself."""
        params = {name: value for name, value in self.params.items() if name != "noredirect"}
        query = urlencode(params | {"data": "true"} | more)
        location = f"http://{self.host}{PREFIX}{quote(self.path)}?{query}"
        if self.flag("noredirect"):
            return Reply.json({"Location": location})
        return Reply(307, {"Location": location})


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes = b""
    rest: Generator[bytes, None, None] | None = None
    """More content, which `headers` must count."""

    @classmethod
    def json(cls, value: object, status: int = 200) -> "Reply":
        return cls(status, {"Content-Type": "application/json"}, msgspec.json.encode(value))

    @classmethod
    def json_list(cls, opening: bytes, values: Iterable[object], closing: bytes) -> "Reply":
        """A long one waits in a file, since a fault must be told before its first byte."""

        def pieces() -> Generator[bytes, None, None]:
            with SpooledTemporaryFile(PIECE_BYTES) as file:
                file.write(opening)
                for index, value in enumerate(values):
                    file.write(b"," * bool(index) + msgspec.json.encode(value))
                file.write(closing)
                reply.headers["Content-Length"] = str(file.tell())
                file.seek(0)
                yield from iter(partial(file.read, PIECE_BYTES), b"")

        rest = pieces()
        reply = cls(200, {"Content-Type": "application/json"}, rest=rest)
        reply.content = next(rest)
        return reply

    @classmethod
    def of_error(cls, error: Exception) -> "Reply":
        status, java = 500, "java.lang.RuntimeException"
        message = str(error)
        if isinstance(error, BadRequest):
            status, java = 400, error.java
        elif isinstance(error, OSError | BitdewError):
            number = getattr(error, "errno", None) or 0
            status = 404 if number == errno.ENOENT else 403
            java = _BY_ERRNO.get(number, "java.io.IOException")
            message = re.sub(r"\A\[Errno \d+\] ", "", message)
        remote = {"exception": java.rpartition(".")[2], "javaClassName": java, "message": message}
        return cls.json({"RemoteException": remote}, status)
