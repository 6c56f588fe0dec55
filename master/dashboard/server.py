"""Serves the page on loopback, to the one browser that has the token."""

import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import PurePath
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec

from bitdew import limits
from bitdew.errors import BitdewError, Unreachable
from bitdew.wire.api import Problem
from master.dashboard import assets
from master.dashboard.calls import Calls

_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for `ssh -L`
_HEADERS = {
    "Content-Security-Policy": f"{assets.POLICY}; frame-ancestors 'none'; "
    "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would let another take the port
    request_queue_size = 64

    def __init__(self, port: int, calls: Calls) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BitdewError(f"cannot listen on port {port}: {error.strerror}") from None
        self.calls = calls
        self.token = secrets.token_urlsafe(24)
        self.files = {f"/{name}": name for name in assets.names()} | {"/": "index.html"}

    @property
    def url(self) -> str:
        """A fragment is in no request or referrer; a cookie would go to every port."""
        return f"http://127.0.0.1:{self.server_address[1]}/#token={self.token}"

    def service_actions(self) -> None:
        self.calls.downloads.expire()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_GET(self) -> None:
        host, server = self.headers.get("Host", ""), self.server
        length = self.headers.get("Content-Length", "0")
        self._unread = int(length) if re.fullmatch(r"[0-9]{1,18}", length) else -1
        if not _HOST.fullmatch(host):
            self._refuse(403, "the dashboard answers only to 127.0.0.1 and localhost")
        elif self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._refuse(403, "the dashboard answers only its own page")
        elif self._unread < 0 or "Transfer-Encoding" in self.headers:
            self._unread = -1
            self._refuse(411, "a request must state its length")
        elif self.command == "GET" and (name := server.files.get(self.path)):
            self._send(200, assets.TYPES[PurePath(name).suffix], assets.read(name).encode())
        elif self.command == "GET" and self.path.startswith("/download/"):
            self._download(self.path.removeprefix("/download/"))
        elif not self.path.startswith("/api/"):
            self._refuse(404, "the dashboard has no such page")
        elif not secrets.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {server.token}".encode()
        ):
            self._refuse(401, "open the link that `bitdew dashboard` printed")
        else:
            self._call(self.path.removeprefix("/api"))

    do_POST = do_PUT = do_DELETE = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _call(self, target: str) -> None:
        try:
            answer = self.server.calls.answer(self.command, target, self._body())
        except Unreachable as error:
            self._refuse(502, str(error))
        except (BitdewError, OSError, ValueError) as error:
            for _ in self._body():  # or the browser would report a broken connection instead
                pass
            self._refuse(400, getattr(error, "strerror", None) or str(error))
        else:
            self._send(200, "application/json", msgspec.json.encode(answer))

    def _body(self) -> Iterator[bytes]:
        while self._unread:
            piece = self.rfile.read(min(self._unread, limits.MIB))
            if not piece:
                raise ConnectionResetError
            self._unread -= len(piece)
            yield piece

    def _download(self, ticket: str) -> None:
        try:
            with self.server.calls.downloads.redeem(ticket) as download:
                size = download.path.stat().st_size
                saved_as = {"Content-Disposition": f'attachment; filename="{download.name}"'}
                self._begin(200, "application/octet-stream", size, saved_as)
                with download.path.open("rb") as file:
                    shutil.copyfileobj(file, self.wfile)
        except BitdewError as error:
            self._refuse(404, str(error))

    def _refuse(self, code: int, reason: str) -> None:
        self._send(code, "application/json", msgspec.json.encode(Problem(reason)))

    def _send(self, code: int, content_type: str, body: bytes) -> None:
        self._begin(code, content_type, len(body), {})
        self.wfile.write(body)

    def _begin(self, code: int, content_type: str, size: int, more: dict[str, str]) -> None:
        self.send_response(code)
        about = {"Content-Type": content_type, "Content-Length": str(size)}
        closing = {"Connection": "close"} if self._unread else {}
        for name, value in (_HEADERS | about | closing | more).items():
            self.send_header(name, value)
        self.end_headers()
