"""The keys of a place. Every cipher here is libsodium's.

key file    version: u8, salt, a random key sealed under the passphrase (Argon2id), checksum
object      nonce, XChaCha20-Poly1305 of the content, with the object's name as associated data
"""

import secrets
import unicodedata

from blake3 import blake3
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import Aead

from bitdew.errors import BitdewError

OVERHEAD = Aead.NONCE_SIZE + Aead.MACBYTES
_VERSION = b"\1"
_CHECKSUM_BYTES = 8
_SHORTEST_PASSPHRASE = 12
_PASSES, _MEMORY = 3, 64 << 20


class Damaged(BitdewError):
    pass


class Keys:
    def __init__(self, secret: bytes) -> None:
        self._box = Aead(blake3(secret, derive_key_context="bitdew backup content 1").digest())
        self._naming = blake3(secret, derive_key_context="bitdew backup names 1").digest()

    def disguise(self, text: str) -> str:
        """A chunk's own name would let the storage's keeper confirm a guess at its content."""
        return blake3(text.encode(), key=self._naming).hexdigest(20)

    def seal(self, name: str, content: bytes) -> bytes:
        return bytes(self._box.encrypt(content, name.encode()))

    def open(self, name: str, sealed: bytes) -> bytes | None:
        """None if it was changed, or sealed under another name."""
        try:
            return self._box.decrypt(sealed, name.encode())
        except CryptoError:
            return None


def new_key_file(passphrase: str) -> bytes:
    if len(passphrase) < _SHORTEST_PASSPHRASE:
        raise BitdewError(
            f"choose a passphrase of at least {_SHORTEST_PASSPHRASE} characters: "
            "whoever gets the backup can guess at it for as long as they like"
        )
    salt = secrets.token_bytes(argon2id.SALTBYTES)
    body = _VERSION + salt + _box(passphrase, salt).encrypt(secrets.token_bytes(Aead.KEY_SIZE))
    return body + blake3(body).digest(_CHECKSUM_BYTES)


def unlock(key_file: bytes, passphrase: str, where: str) -> Keys:
    body, checksum = key_file[:-_CHECKSUM_BYTES], key_file[-_CHECKSUM_BYTES:]
    if blake3(body).digest(_CHECKSUM_BYTES) != checksum:
        raise Damaged(f"the key file in {where} is damaged, and nothing opens without it")
    if not body.startswith(_VERSION):
        raise BitdewError(f"{where} was written by a newer bitdew: upgrade this one")
    salt, sealed = body[1 : 1 + argon2id.SALTBYTES], body[1 + argon2id.SALTBYTES :]
    try:
        return Keys(_box(passphrase, salt).decrypt(sealed))
    except CryptoError:
        raise BitdewError(f"that is not the passphrase of {where}") from None


def _box(passphrase: str, salt: bytes) -> Aead:
    typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return Aead(argon2id.kdf(Aead.KEY_SIZE, typed, salt, _PASSES, _MEMORY))
