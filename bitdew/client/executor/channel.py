"""A framed connection to the master that never blocks once it is open."""

import hashlib
import socket
import ssl
from collections.abc import Iterator
from typing import Any

from msgspec import msgpack

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.wire import calls
from bitdew.wire.credentials import Login
from bitdew.wire.messages import FRAME_HEADER, Message
from bitdew.wire.proxies import proxy_for

_CONNECT_SECONDS = 10
_READ_BYTES = 256 * limits.KIB

_decoder: msgpack.Decoder[Any] = msgpack.Decoder(calls.ToExecutor)


class Channel:
    """Its methods raise an OSError when the connection is lost."""

    def __init__(self, login: Login) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the pin stands in
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.set_alpn_protocols([calls.PROTOCOL.decode()])
        proxy = None if login.store else proxy_for(login.address)
        with socket.create_connection(
            proxy.address if proxy else login.address, _CONNECT_SECONDS
        ) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if proxy:
                proxy.tunnel(plain, login.address)
            self.socket = context.wrap_socket(plain)
        if hashlib.sha256(self.socket.getpeercert(binary_form=True) or b"").digest() != login.pin:
            self.socket.close()
            raise BitdewError(f"the server at {login.address} is not the master of this login")
        if self.socket.selected_alpn_protocol() is None:
            self.socket.close()
            raise BitdewError("the master takes no such calls: are it and this the same version?")
        self.socket.setblocking(False)
        self._received = bytearray()
        self.unsent = bytearray()

    def send(self, message: Message) -> None:
        body = msgpack.encode(message)
        self.unsent += FRAME_HEADER.pack(len(body), 0) + body

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
            return

    def receive(self) -> Iterator[Any]:
        """The messages that have come in whole. Call it when the socket is readable."""
        received = self._received
        try:
            while not received or self.socket.pending() or not self._next_length():
                if not (content := self.socket.recv(_READ_BYTES)):
                    raise ConnectionResetError("the master closed the connection")
                received += content
        except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
            pass
        while end := self._next_length():
            message = _decoder.decode(received[FRAME_HEADER.size : end])
            del received[:end]
            yield message

    def _next_length(self) -> int:
        """That of the first frame; 0 unless all of it is here."""
        if len(self._received) < FRAME_HEADER.size:
            return 0
        length: int = FRAME_HEADER.size + FRAME_HEADER.unpack_from(self._received)[0]
        return length if length <= len(self._received) else 0
