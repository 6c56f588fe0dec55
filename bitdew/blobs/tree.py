"""A version of a blob is an immutable B-tree of extents, ordered by offset.

leaf    height 0, and extents: each a stretch of a chunk, or of zeros
branch  a greater height, and for each child an extent with its name and the bytes under it

A node is MessagePack, named by its hash like any other data. An extent may start and end anywhere
in its chunk, so no write has to read what it replaces, and none has to be aligned. A write makes
new nodes only on the paths to its two ends, and shares all the others with the version before.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from bitdew.data.names import DataChunk

FAN_OUT = 32

Size = Annotated[int, Meta(ge=0, le=1 << 62)]


class Extent(Struct, frozen=True, array_like=True):
    chunk: DataChunk | None  # None: zeros
    start: Size
    length: Size
    line: Size = 0  # in plain text, the line with which it starts; 0 if it starts inside one

    @property
    def whole(self) -> bool:
        return self.chunk is not None and self.length == self.chunk.size

    def cut(self, start: int, end: int) -> "Extent":
        if (start, end) == (0, self.length):
            return self
        return Extent(self.chunk, self.start + start if self.chunk else 0, end - start)


class Node(Struct, frozen=True, array_like=True):
    height: int = 0
    entries: tuple[Extent, ...] = ()

    @property
    def size(self) -> int:
        return sum(entry.length for entry in self.entries)


Load = Callable[[list[str]], list[Node]]
Placed = tuple[int, Extent]  # with its offset in the blob

decode = msgpack.Decoder(Node).decode


def placed(extents: Iterable[Extent], offset: int = 0) -> Iterator[Placed]:
    for extent in extents:
        yield offset, extent
        offset += extent.length


def child_id(entry: Extent) -> str:
    assert entry.chunk
    return entry.chunk.id


def extents(node: Node, start: int, end: int, load: Load, offset: int = 0) -> Iterator[Placed]:
    """What makes up a range, in order. A node's children are loaded together."""
    if not node.height:
        yield from _clip(node.entries, start, end, offset)
    elif start < end:
        wanted = [
            (at, child_id(entry))
            for at, entry in placed(node.entries, offset)
            if at < end and at + entry.length > start
        ]
        for (at, _), child in zip(wanted, load([name for _, name in wanted]), strict=True):
            yield from extents(child, start, end, load, at)


def joined(parts: Iterable[Extent]) -> list[Extent]:
    """With neighbours that go on in the same chunk made one."""
    found: list[Extent] = []
    for extent in parts:
        last = found[-1] if found else None
        if (
            last
            and last.chunk == extent.chunk
            and (not last.chunk or last.start + last.length == extent.start)
        ):
            found[-1] = Extent(last.chunk, last.start, last.length + extent.length, last.line)
        elif extent.length:
            found.append(extent)
    return found


def _clip(entries: Iterable[Extent], start: int, end: int, offset: int = 0) -> Iterator[Placed]:
    for at, extent in placed(entries, offset):
        first, last = max(start, at), min(end, at + extent.length)
        if first < last:
            yield first, extent.cut(first - at, last - at)


class Edit:
    """Changes a tree, and tells which nodes it gained and lost. The root has no name."""

    def __init__(self, root: Node, load: Load) -> None:
        self.root = root
        self.bodies: dict[str, bytes] = {}
        self.counts: Counter[str] = Counter()
        """How many more times each node is in the tree than it was."""
        self._load = load

    def load(self, names: list[str]) -> list[Node]:
        return [decode(self.bodies[n]) if n in self.bodies else self._load([n])[0] for n in names]

    def splice(self, start: int, end: int, new: Sequence[Extent]) -> None:
        """Put `new` in the place of a range, which must lie within the blob."""
        height, entries = self.root.height, self._splice(self.root, start, end, new)
        while len(entries) > FAN_OUT:
            height, entries = height + 1, self._close(height, entries)
        while height and len(entries) == 1:
            height, entries = height - 1, list(self._open(entries[0]).entries)
        self.root = Node(height, tuple(entries)) if entries else Node()

    def _splice(self, node: Node, start: int, end: int, new: Sequence[Extent]) -> list[Extent]:
        """The node's entries afterwards: any number of them."""
        entries = node.entries
        if not node.height:
            before = (extent for _, extent in _clip(entries, 0, start))
            after = (extent for _, extent in _clip(entries, end, node.size))
            return joined([*before, *new, *after])
        offsets = [at for at, _ in placed(entries)]
        first = max(number for number, at in enumerate(offsets) if at <= start)
        last = max(number for number, at in enumerate(offsets) if at < end or number == first)
        stop = min(end - offsets[first], entries[first].length)
        inner = self._splice(self._open(entries[first]), start - offsets[first], stop, new)
        for entry in entries[first + 1 : last]:
            self._discard(entry)
        if last > first:
            inner += self._splice(self._open(entries[last]), 0, end - offsets[last], ())
        left, right = list(entries[:first]), list(entries[last + 1 :])
        if len(inner) < FAN_OUT // 2 and left:
            inner = [*self._open(left.pop()).entries, *inner]
        elif len(inner) < FAN_OUT // 2 and right:
            inner += self._open(right.pop(0)).entries
        return [*left, *self._close(node.height - 1, inner), *right]

    def _open(self, entry: Extent) -> Node:
        self.counts[child_id(entry)] -= 1
        return self.load([child_id(entry)])[0]

    def _discard(self, entry: Extent) -> None:
        node = self._open(entry)
        for child in node.entries if node.height else ():
            self._discard(child)

    def _close(self, height: int, entries: list[Extent]) -> list[Extent]:
        """Share the entries evenly among as few nodes as will hold them."""
        total, made = len(entries), []
        count = -(-total // FAN_OUT)
        for number in range(count):
            share = entries[total * number // count : total * (number + 1) // count]
            node = Node(height, tuple(share))
            name = DataChunk.of(body := msgpack.encode(node))
            self.bodies[name.id] = body
            self.counts[name.id] += 1
            made.append(Extent(name, 0, node.size))
        return made


def build(parts: Sequence[Extent]) -> tuple[Node, Edit | None]:
    """A new tree's root; and the edit that made its other nodes, if it needs any."""
    if len(parts) <= FAN_OUT:
        return Node(0, tuple(joined(parts))), None
    edit = Edit(Node(), lambda _: [])
    edit.splice(0, 0, parts)
    return edit.root, edit
