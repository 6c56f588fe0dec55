"""The master's permission for one host to read one datum from another."""

from blake3 import blake3


def ticket(holder_key: bytes, reader_pin: bytes, data_id: str) -> bytes:
    """The key is known to the master and the holder, for as long as their connection lasts."""
    return blake3(reader_pin + data_id.encode(), key=holder_key).digest()
