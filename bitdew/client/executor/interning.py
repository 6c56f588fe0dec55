"""Large pickles as shared blocks: a thousand waiting calls on one array hold it about once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from blake3 import blake3

from bitdew import limits

_BLOCK_BYTES = limits.SMALL_BYTES
_BLOCKS_PER_CHUNK = 2 * limits.MIB // _BLOCK_BYTES  # only chunks that differ are sent again


@dataclass(slots=True, weakref_slot=True)
class _Block:
    content: bytes


@dataclass(frozen=True, slots=True)
class Large:
    digest: bytes
    size: int
    blocks: list[_Block] = field(compare=False, repr=False)

    def __len__(self) -> int:
        return self.size

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self.blocks), _BLOCKS_PER_CHUNK):
            yield b"".join(b.content for b in self.blocks[start : start + _BLOCKS_PER_CHUNK])


Pickled = bytes | Large

_blocks = WeakValueDictionary[bytes, _Block]()


def interned(content: bytes) -> Pickled:
    if len(content) <= limits.SMALL_BYTES:
        return content
    whole, blocks = blake3(), []
    for start in range(0, len(content), _BLOCK_BYTES):
        piece = content[start : start + _BLOCK_BYTES]
        whole.update(digest := blake3(piece).digest())
        blocks.append(_blocks.setdefault(digest, _Block(piece)))
    return Large(whole.digest(), len(content), blocks)
