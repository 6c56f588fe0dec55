"""Real HTTP, FTP and proxy servers on loopback, each in a thread, with faults on request."""

import base64
import contextlib
import datetime
import ipaddress
import re
import socket
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer


class Request(NamedTuple):
    """A request for a file."""

    path: str
    start: int
    headers: dict


@dataclass
class Fault:
    """How to mistreat one request. FTP knows only `cut`."""

    cut: int | None = None  # hang up after this many bytes of the body
    whole: bool = False  # ignore the range
    chunked: bool = False
    status: int | None = None  # answer this, without a body
    headers: dict = field(default_factory=dict)
    raw: object = None  # pieces of bytes to send instead of an answer


@dataclass
class Server:
    url: str = ""  # without a slash at the end
    port: int = 0
    requests: list = field(default_factory=list)
    faults: list = field(default_factory=list)  # each request takes the first

    def note(self, request):
        self.requests.append(request)
        return self.faults.pop(0) if self.faults else Fault()


@dataclass
class Proxy:
    port: int = 0
    tunnels: list = field(default_factory=list)  # the (host, port) of each that was opened


def certificate(path, name="localhost"):
    """Writes a key and its self-signed certificate into one file, for server and client alike."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return path


def _basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(OSError):  # clients hang up once they have what they want
            self.handle_one_request()

    def log_message(self, *_):
        pass

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in ({"Connection": "close"} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()


@contextlib.contextmanager
def _serving(handler, host="127.0.0.1", tls=None):
    with ThreadingHTTPServer((host, 0), handler) as listener:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls)
            listener.socket = context.wrap_socket(
                listener.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()


@contextlib.contextmanager
def http_server(folder, user=None, password=None, *, tls=None):
    """Serves a folder, with ranges. Given a `certificate()`, it speaks HTTPS as localhost."""
    server, folder = Server(), Path(folder).resolve()

    class Files(_Handler):
        def do_GET(self):
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            fault = server.note(Request(self.path, int(asked[1]) if asked else 0, {**self.headers}))
            path = (folder / unquote(urlsplit(self.path).path).lstrip("/")).resolve()
            if fault.raw:
                for piece in fault.raw:
                    self.wfile.write(piece)
            elif fault.status:
                self.answer(fault.status, {"Content-Length": 0} | fault.headers)
            elif user and self.headers["Authorization"] != _basic(user, password):
                self.answer(401, {"Content-Length": 0, "WWW-Authenticate": "Basic"})
            elif not (path.is_relative_to(folder) and path.is_file()):
                self.answer(404, {"Content-Length": 0})
            else:
                self.send_file(path, None if fault.whole else asked, fault)

        def send_file(self, path, asked, fault):
            size = path.stat().st_size
            start, end, headers = 0, size, {}
            if asked:
                start, end = int(asked[1]), min(size, int(asked[2] or size) + 1)
                if start >= size:
                    self.answer(416, {"Content-Length": 0, "Content-Range": f"bytes */{size}"})
                    return
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            with path.open("rb") as file:
                file.seek(start)
                body = file.read(end - start)
            if fault.chunked:
                headers["Transfer-Encoding"] = "chunked"
                body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
            else:
                headers["Content-Length"] = len(body)
            self.answer(206 if asked else 200, headers | fault.headers)
            self.wfile.write(body[: fault.cut])

    with _serving(Files, tls=tls) as server.port:
        server.url = (
            f"https://localhost:{server.port}" if tls else f"http://127.0.0.1:{server.port}"
        )
        yield server


class _CutFile:
    """A file whose disk fails part of the way through."""

    def __init__(self, file, left):
        self._file, self._left = file, left

    def __getattr__(self, name):
        return getattr(self._file, name)

    def read(self, count):
        if not self._left:
            raise OSError(5, "cut")
        block = self._file.read(min(count, self._left))
        self._left -= len(block)
        return block


@contextlib.contextmanager
def ftp_server(folder, user=None, password=None, *, without=(), passive_address=None):
    """Serves a folder to one user, or else to anyone. It does not know the commands `without`."""
    server = Server()

    class Disk(AbstractedFS):
        def open(self, filename, mode):
            file, cut = super().open(filename, mode), self.cmd_channel.fault.cut
            return file if cut is None else _CutFile(file, cut)

    class Files(FTPHandler):
        authorizer = DummyAuthorizer()
        abstracted_fs = Disk
        auth_failed_timeout = 0
        use_sendfile = False
        masquerade_address = passive_address

        def ftp_RETR(self, file):
            self.fault = server.note(Request(self.fs.fs2ftp(file), self._restart_position, {}))
            return super().ftp_RETR(file)

    Files.proto_cmds = {c: about for c, about in Files.proto_cmds.items() if c not in without}
    if user:
        Files.authorizer.add_user(user, password, str(folder))
    else:
        Files.authorizer.add_anonymous(str(folder))
    listener = FTPServer(("127.0.0.1", 0), Files, ioloop=IOLoop())
    server.port = listener.address[1]
    server.url = f"ftp://127.0.0.1:{server.port}"
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            listener.ioloop.loop(0.01, blocking=False)
        listener.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        stopping.set()
        thread.join()


def _is_loopback(host):
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextlib.contextmanager
def http_proxy(user, password):
    """A CONNECT proxy that wants a login, and leads only to loopback."""
    proxy = Proxy()

    class Tunnels(_Handler):
        rbufsize = 0  # what follows the request belongs to the tunnel

        def do_CONNECT(self):
            target = urlsplit(f"//{self.path}")
            if self.headers["Proxy-Authorization"] != _basic(user, password):
                self.answer(407, {"Content-Length": 0, "Proxy-Authenticate": 'Basic realm="test"'})
            elif not _is_loopback(target.hostname):
                self.answer(403, {"Content-Length": 0})
            else:
                self.tunnel((target.hostname, target.port))

        def tunnel(self, address):
            try:
                far = socket.create_connection(address)
            except OSError:
                self.answer(502, {"Content-Length": 0})
                return
            with far:
                proxy.tunnels.append(address)
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                back = threading.Thread(target=_pump, args=[far, self.connection], daemon=True)
                back.start()
                _pump(self.connection, far)
                back.join()

    with _serving(Tunnels) as proxy.port:
        yield proxy


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 16):
            sink.sendall(block)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
