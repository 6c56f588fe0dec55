"""Ed25519 identities. Every signature names its purpose, so none can be replayed as another."""

from enum import Enum

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey


class Purpose(Enum):
    HELLO = b"bitdew hello 1\0"
    JOB = b"bitdew job 1\0"
    CERTIFICATE = b"bitdew certificate 1\0"
    RECEIPT = b"bitdew receipt 1\0"


class ForgedError(ValueError):
    """A signature does not belong to its message and key."""


class Identity:
    def __init__(self, seed: bytes | None = None) -> None:
        self._key = SigningKey(seed) if seed else SigningKey.generate()
        self.seed = bytes(self._key)
        self.public = bytes(self._key.verify_key)

    def sign(self, purpose: Purpose, message: bytes) -> bytes:
        return self._key.sign(purpose.value + message).signature


def verify(public: bytes, purpose: Purpose, message: bytes, signature: bytes) -> None:
    try:
        VerifyKey(public).verify(purpose.value + message, signature)
    except CryptoError as error:
        raise ForgedError(f"bad {purpose.name.lower()} signature") from error
