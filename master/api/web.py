"""Routing, authorisation and bounded request bodies, on twisted.web."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.web import resource, server, static

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.wire.api import Problem
from master.catalog.members import OPERATOR

_IDLE_SECONDS = 120

F = TypeVar("F", bound=Callable[..., Any])
log = Logger()


class Role(IntEnum):
    ANYONE = 0
    SUBMITTER = 1
    OPERATOR = 2


class NotFound(BitdewError):
    pass


@dataclass
class Call:
    account: str
    body: bytes

    def read(self, kind: type[Any]) -> Any:
        try:
            return msgspec.msgpack.decode(self.body, type=kind)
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

    def gotLength(self, length: int | None) -> None:
        """Twisted stores a body before any handler runs, so strangers are stopped here."""
        token = (self.getHeader(b"authorization") or b"").removeprefix(b"Bearer ")
        self.account = self.channel.site.authenticate(token) if token else None
        limit = limits.REQUEST_BYTES if self.account else limits.GREETING_BYTES
        self.refused = length is None or length > limit
        super().gotLength(0 if self.refused else length)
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
        try:
            code, answer = await self._dispatch(request)
            content = answer.open("rb") if isinstance(answer, Path) else None
        except BitdewError as error:
            code, answer, content = (
                404 if isinstance(error, NotFound) else 400,
                Problem(str(error)),
                None,
            )
        except Exception as error:
            log.failure("a request failed")
            code, answer, content = 500, Problem(f"the master failed: {error}"), None
        if gone:
            return
        request.setResponseCode(code)
        request.setHeader(b"content-type", b"application/octet-stream")
        if content:
            request.setHeader(b"content-length", b"%d" % answer.stat().st_size)
            producer = static.NoRangeStaticProducer(request, content)
            producer.bufferSize = 256 * limits.KIB
            producer.start()
        else:
            body = msgspec.msgpack.encode(answer)
            request.setHeader(b"content-length", b"%d" % len(body))
            request.write(body)
            request.finish()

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
                answer = handler(Call(account or "", request.content.read()), *found.groups())
                return 200, await answer if inspect.iscoroutine(answer) else answer
        raise NotFound("the master has no such call: are it and this client the same version?")


class Site(server.Site):
    def __init__(
        self, reactor: Any, handlers: list[object], authenticate: Callable[[bytes], str | None]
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
