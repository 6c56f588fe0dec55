"""TLS 1.3 with self-signed certificates that are known by their hash."""

import datetime
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from OpenSSL import SSL
from twisted.internet.interfaces import (
    IOpenSSLClientConnectionCreator,
    IOpenSSLServerConnectionCreator,
)
from zope.interface import implementer

from bitdew.wire import calls

FRAMED = b"bitdew"
HTTP = b"http/1.1"
SERVER_NAME = "bitdew"  # for clients that cannot pin, and trust the certificate itself instead


def new_certificate() -> bytes:
    """A key and its certificate, as PEM. P-256, because browsers refuse Ed25519."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2020, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31),
    )
    names = x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)])
    signed = certificate.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return plain + signed.public_bytes(pem)


def _context() -> SSL.Context:
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_3_VERSION)
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)  # nobody resumes one
    context.set_options(SSL.OP_NO_TICKET)
    return context


def _choose_protocol(_: SSL.Connection, offered: list[bytes]) -> Any:
    known = FRAMED, calls.PROTOCOL, HTTP
    return next((name for name in known if name in offered), SSL.NO_OVERLAPPING_PROTOCOLS)


@implementer(IOpenSSLServerConnectionCreator)
class Server:
    def __init__(self, pem: bytes) -> None:
        certificate = x509.load_pem_x509_certificate(pem)
        key = serialization.load_pem_private_key(pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self.pin = certificate.fingerprint(hashes.SHA256())
        self.certificate = certificate.public_bytes(serialization.Encoding.PEM).decode()
        self._context = _context()
        self._context.use_certificate(certificate)
        self._context.use_privatekey(key)
        self._context.set_alpn_select_callback(_choose_protocol)

    def serverConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        return SSL.Connection(self._context)


@implementer(IOpenSSLClientConnectionCreator)
class Client:
    """Accepts any certificate: compare `peer_pin` before sending anything."""

    def __init__(self) -> None:
        self._context = _context()
        self._context.set_alpn_protos([FRAMED])

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        return SSL.Connection(self._context)


@implementer(IOpenSSLClientConnectionCreator)
class Peer(Server):
    """Shows a certificate in either role, and asks for one: compare `peer_pin` in both."""

    def __init__(self) -> None:
        super().__init__(new_certificate())
        self._context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT, lambda *_: True)

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        return SSL.Connection(self._context)


def peer_pin(transport: Any) -> bytes:
    certificate = transport.getHandle().get_peer_certificate(as_cryptography=True)
    return bytes(certificate.fingerprint(hashes.SHA256())) if certificate else b""


def channel_secret(transport: Any) -> bytes:
    """Known to both ends of this connection alone, so a signature of it cannot be relayed."""
    return bytes(transport.getHandle().export_keying_material(b"EXPORTER-bitdew", 32))
