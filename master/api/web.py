"""Routing, authorisation and bounded request bodies, on twisted.web."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from io import BufferedReader, BytesIO
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.web import resource, server, static

from bitdew import limits
from bitdew.data.errors import Missing, StorageError
from bitdew.errors import BitdewError
from bitdew.wire.api import UPLOAD_TYPE, Problem
from master.api.uploads import UploadBody
from master.catalog.members import OPERATOR

_IDLE_SECONDS = 120

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
log = Logger()


class Role(IntEnum):
    ANYONE = 0
    SUBMITTER = 1
    OPERATOR = 2


class NotFound(BitdewError):
    pass


@dataclass
class Reply:
    """An answer that is not MessagePack."""

    code: int
    content_type: str
    body: bytes


@dataclass
class Call:
    account: str
    content: Any
    request: Any = None

    def query(self, kind: type[T]) -> T:
        try:
            given = {key.decode(): values[-1].decode() for key, values in self.request.args.items()}
            return msgspec.convert(given, kind, strict=False)
        except (msgspec.ValidationError, UnicodeDecodeError) as error:
            raise BitdewError(f"malformed query: {error}") from None

    def read(self, kind: type[Any]) -> Any:
        if not isinstance(self.content, BytesIO):
            raise BitdewError("malformed request: this call takes no upload")
        try:
            return msgspec.msgpack.decode(self.content.getvalue(), type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BitdewError(f"malformed request: {error}") from None


def route(method: str, path: str, role: Role) -> Callable[[F], F]:
    """Mark a method as a handler. Each `*` in the path becomes an argument."""

    def mark(handler: F) -> F:
        pattern = re.compile(path.replace("*", "([^/]+)"))
        handler.route = (method.encode(), pattern, role)  # type: ignore[attr-defined]
        return handler

    return mark


class _Request(server.Request):
    account: str | None = None
    refused = False
    channel: Any
    content: Any

    def gotLength(self, length: int | None) -> None:
        """Twisted stores a body before any handler runs, so strangers are stopped here."""
        token = (self.getHeader(b"authorization") or b"").removeprefix(b"Bearer ")
        self.account = self.channel.site.authenticate(token) if token else None
        limit = limits.REQUEST_BYTES if self.account else limits.GREETING_BYTES
        self.refused = length is None or length > limit
        self.content = BytesIO()
        if self.account and self.getHeader(b"content-type") == UPLOAD_TYPE.encode():
            self.content = UploadBody()
        if self.refused:
            self.channel.transport.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
            self.channel.transport.loseConnection()

    def handleContentChunk(self, data: bytes) -> None:
        if self.refused:
            self.channel.transport.abortConnection()
        else:
            super().handleContentChunk(data)

    def process(self) -> None:
        if not self.refused:
            super().process()


class _Router(resource.Resource):
    isLeaf = True

    def __init__(self, handlers: list[object]) -> None:
        super().__init__()
        self._routes = [
            (*handler.route, handler)
            for group in handlers
            for _, handler in inspect.getmembers(group, lambda member: hasattr(member, "route"))
        ]

    def render(self, request: Any) -> int:
        Deferred.fromCoroutine(self._respond(request))
        return server.NOT_DONE_YET

    async def _respond(self, request: Any) -> None:
        gone: list[object] = []
        request.notifyFinish().addErrback(gone.append)
        encode, content_type = msgspec.msgpack.encode, "application/octet-stream"
        try:
            code, answer = await self._dispatch(request)
            body: bytes | BufferedReader
            if isinstance(answer, Reply):
                code, content_type, body = answer.code, answer.content_type, answer.body
            else:
                body = answer if isinstance(answer, BufferedReader) else encode(answer)
        except BitdewError as error:
            problem = Problem(str(error), error.code if isinstance(error, StorageError) else "")
            code, body = 404 if isinstance(error, NotFound | Missing) else 400, encode(problem)
        except Exception as error:
            log.failure("a request failed")
            code, body = 500, encode(Problem(f"the master failed: {error}"))
        if gone:
            return
        size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        request.setResponseCode(code)
        request.setHeader(b"content-type", content_type)
        request.setHeader(b"content-length", b"%d" % size)
        if isinstance(body, bytes):
            request.write(body)
            request.finish()
        else:
            producer = static.NoRangeStaticProducer(request, body)
            producer.bufferSize = 256 * limits.KIB
            producer.start()

    async def _dispatch(self, request: Any) -> tuple[int, Any]:
        path, account = request.path.decode("latin-1"), request.account
        for method, pattern, role, handler in self._routes:
            if method == request.method and (found := pattern.fullmatch(path)):
                if role > Role.ANYONE and not account:
                    return 401, Problem(
                        "the master does not accept this login: ask for a new invite"
                    )
                if role > Role.SUBMITTER and account != OPERATOR:
                    return 403, Problem("only the operator may do that, on the master's machine")
                call = Call(account or "", request.content, request)
                answer = handler(call, *found.groups())
                return 200, await answer if inspect.iscoroutine(answer) else answer
        raise NotFound("the master has no such call: are it and this client the same version?")


class Site(server.Site):
    def __init__(
        self,
        reactor: Any,
        handlers: list[object],
        authenticate: Callable[[bytes], str | None],
    ) -> None:
        super().__init__(
            _Router(handlers),
            _Request,
            timeout=_IDLE_SECONDS,
            reactor=reactor,
            parsePOSTFormSubmission=False,
        )
        self.authenticate = authenticate

    def log(self, request: Any) -> None:
        pass
