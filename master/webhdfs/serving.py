"""HTTP on loopback, with a thread for each connection: Hadoop holds one for each open file."""

import errno
import socket
import socketserver
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from http import HTTPStatus
from string import printable
from urllib.parse import quote_from_bytes

import h11

from bitdew import limits
from bitdew.commands import tell
from bitdew.errors import BitdewError
from master.webhdfs import admitting
from master.webhdfs.messages import BadRequest, Reply, Request

HOST = "127.0.0.1"
_READ_BYTES = 256 * limits.KIB
_HEAD_BYTES = 64 * limits.KIB
_STRANGER_SECONDS = 5


class _Lost(Exception):
    """The client has gone, or speaks no HTTP."""


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it lets others take the port
    request_queue_size = 256

    def __init__(self, port: int, answer: Callable[[Request], Reply], *, any_user: bool) -> None:
        self.answer = answer
        self.own = None if any_user else admitting.OwnProcesses()
        super().__init__((HOST, port), _Connection)


class _Connection(socketserver.StreamRequestHandler):
    server: Gateway
    connection: socket.socket
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._http = h11.Connection(h11.SERVER, _HEAD_BYTES)
        own, ends = self.server.own, (self.client_address, self.connection.getsockname())
        self._admitted = own is None or own.include(*ends)
        self.connection.settimeout(None if self._admitted else _STRANGER_SECONDS)
        with suppress(_Lost):
            try:
                while self._exchange():
                    self._http.start_next_cycle()
            except h11.RemoteProtocolError as error:
                if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                    self._refuse(BadRequest(f"malformed HTTP: {error}"), None)

    def _exchange(self) -> bool:
        """Whether the connection can serve another."""
        if not self._http.trailing_data[0]:
            # Hadoop sends the letters of a path as they are, where HTTP wants them escaped.
            line = self._receive(self.rfile.readline, _HEAD_BYTES)
            self._http.receive_data(quote_from_bytes(line, printable).encode())
        head = self._next_event()
        if not isinstance(head, h11.Request):
            return False
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        objection = admitting.objection(headers)
        if not self._admitted:
            objection = "the gateway serves only the user who started it"
        if objection:
            self._refuse(OSError(errno.EACCES, objection), head)
            return False
        body = self._body()
        reply = self._answer(head, headers["host"], body)
        if not self._http.they_are_waiting_for_100_continue:
            for _ in body:  # or the client would see a broken pipe, and not the reply
                pass
        self._reply(reply, head)
        return self._http.our_state is self._http.their_state is h11.DONE

    def _answer(self, head: h11.Request, host: str, body: Iterator[bytes]) -> Reply:
        try:
            request = Request.parse(head.method.decode(), head.target.decode(), host, body)
            return self.server.answer(request)
        except (_Lost, h11.RemoteProtocolError):
            raise
        except Exception as error:
            reply = Reply.of_error(error)
            if reply.status == HTTPStatus.INTERNAL_SERVER_ERROR:
                traceback.print_exc()
            return reply

    def _body(self) -> Iterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        while isinstance(event := self._next_event(), h11.Data):
            yield event.data

    def _refuse(self, error: Exception, head: h11.Request | None) -> None:
        reply = Reply.of_error(error)
        reply.headers["Connection"] = "close"
        self._reply(reply, head)

    def _reply(self, reply: Reply, head: h11.Request | None) -> None:
        headers = list(({"Content-Length": str(len(reply.content))} | reply.headers).items())
        reason = HTTPStatus(reply.status).phrase
        with ExitStack() as endings:
            if reply.rest:
                endings.callback(reply.rest.close)
            self._send(h11.Response(status_code=reply.status, headers=headers, reason=reason))
            if not (head and head.method == b"HEAD"):
                self._send(h11.Data(reply.content))
            try:
                for piece in reply.rest or ():
                    self._send(h11.Data(piece))
            except (OSError, BitdewError) as error:
                tell(f"a read was cut off: {error}")  # the client sees that the length is short
                raise _Lost from None
            self._send(h11.EndOfMessage())

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._receive(self.rfile.read1, _READ_BYTES))
        return event

    def _receive(self, read: Callable[[int], bytes], most: int) -> bytes:
        try:
            return read(most)
        except OSError:
            raise _Lost from None

    def _send(self, event: h11.Event) -> None:
        try:
            self.connection.sendall(self._http.send(event) or b"")
        except OSError:
            raise _Lost from None
