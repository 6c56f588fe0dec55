"""The backups of one grid in one place. All but the key file is sealed.

GRID.key        see `sealing`
backups/NUMBER  a `Record`. It is written after all that it refers to, and removed before
data/XX/NAME    a segment of a chunk. A chunk's last segment is its first that is not full
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import compress, count, islice
from typing import BinaryIO

from msgspec import Struct, msgpack

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address
from master.backup import sealing
from master.backup.places import Place
from master.backup.sealing import Damaged
from master.backup.threads import in_order

SEGMENT_BYTES = 8 * limits.MIB
_PIECE_BYTES = 256 * limits.KIB  # whole pages of the catalog, so that unchanged ones are shared
_KEY_FILE = re.compile(r"[0-9a-f]{16}\.key")
_LITTER = re.compile(r"\..*|lost\+found|Thumbs\.db|desktop\.ini|[0-9a-f]{16}\.key\.\d+")
_OUR_DATA = re.compile(r"data/[0-9a-f]{2}/[0-9a-f]{38}(\.\d+)?")  # the last: an unfinished write
_NO_SIZE = -1


class Record(Struct, frozen=True):
    taken: float
    address: Address
    lineage: list[str]
    """The restores that the grid had been through."""
    secrets: bytes
    catalog: list[DataChunk]
    inventory: list[DataChunk]
    """The pieces of the list of the chunks that the backup holds."""
    chunks: int
    size: int
    missing: int
    """Chunks that were not to be had."""


class Vault:
    def __init__(self, place: Place, passphrase: Callable[[bool], str], grid: str | None = None):
        """Given a `grid`, the place must be that grid's, or empty. `passphrase` is told which."""
        self.place, self.url = place, place.url
        names = [name for name in place.children() if not _LITTER.fullmatch(name)]
        typed = passphrase(True) if grid and not names else None
        if typed is not None:
            place.put(f"{grid}.key", sealing.new_key_file(typed))
            names = place.children()
        key_files = [name for name in names if _KEY_FILE.fullmatch(name)]
        if not key_files and "backups" in names and self.numbers():
            raise Damaged(f"the key file in {self.url} is missing, and nothing opens without it")
        if not key_files:
            advice = ", and is not empty: choose a new folder or prefix" if grid else ""
            raise BitdewError(f"{self.url} holds no backup{advice}")
        if grid and key_files != [f"{grid}.key"]:
            if typed is not None:  # two began at the same moment
                place.remove(f"{grid}.key")
            raise BitdewError(f"{self.url} holds the backups of another grid: choose another place")
        if len(key_files) > 1:
            raise Damaged(f"{self.url} has the key files of {len(key_files)} grids: keep one")
        self._key_name, self._key_file = key_files[0], place.get(key_files[0]) or b""
        self._keys = sealing.unlock(self._key_file, typed or passphrase(False), self.url)
        self.id = self._keys.disguise("place")[:16]
        self._sizes: dict[str, int] = {}
        self._present: set[DataChunk] = set()  # backups share most of their chunks
        self._rotten: set[str] = set()

    def numbers(self) -> list[int]:
        names = self.place.children("backups")
        return sorted(int(name) for name in names if re.fullmatch(r"[0-9]{8}", name))

    def record(self, number: int) -> Record | None:
        """None if it is damaged."""
        content = self._get(_record_name(number))
        return None if content is None else msgpack.decode(content, type=Record)

    def records(self) -> dict[int, Record | None]:
        return {number: self.record(number) for number in self.numbers()}

    def newest(self) -> Record | None:
        return next(filter(None, map(self.record, reversed(self.numbers()))), None)

    def commit(self, record: Record) -> int:
        self._check_key_file()
        number = max(self.numbers(), default=0) + 1
        self._put(_record_name(number), msgpack.encode(record))
        return number

    def survey(self) -> None:
        """Learn what is stored, for `has`."""
        self._check_key_file()
        self._sizes = self.place.sizes("data")
        self._sizes |= dict.fromkeys(self._rotten & self._sizes.keys(), _NO_SIZE)
        self._present.clear()

    def scrub(self, workers: int) -> int:
        """Read every object. Returns how many are damaged: from now on they count as lost."""
        self.survey()
        names = [name for name in self._sizes if _OUR_DATA.fullmatch(name) and "." not in name]
        damaged = in_order(lambda name: self._get(name) is None, names, workers)
        self._rotten = set(compress(names, damaged))
        self.survey()
        return len(self._rotten)

    def has(self, chunk: DataChunk) -> bool:
        if chunk not in self._present and all(
            self._sizes.get(name) == size + sealing.OVERHEAD for name, size in self._layout(chunk)
        ):
            self._present.add(chunk)
        return chunk in self._present

    def is_whole(self, record: Record) -> bool:
        """Whether the place has all that was once written for a backup."""
        needs = self._needs(record)
        return bool(needs) and all(map(self.has, needs))

    def state(self, record: Record | None) -> str:
        if record is None or not self.is_whole(record):
            return "damaged"
        return "incomplete" if record.missing else "complete"

    def write(self, data_id: str, file: BinaryIO) -> None:
        for index in count():
            self._put(self._name(data_id, index), segment := file.read(SEGMENT_BYTES))
            if len(segment) < SEGMENT_BYTES:
                return

    def read(self, chunk: DataChunk) -> Iterator[bytes]:
        for name, _ in self._layout(chunk):
            if (segment := self._get(name)) is None:
                raise Damaged(f"{self.url}/{name} is missing or damaged")
            yield segment

    def write_pieces(self, file: BinaryIO) -> list[DataChunk]:
        pieces = []
        for content in iter(partial(file.read, _PIECE_BYTES), b""):
            pieces.append(piece := DataChunk.of(content))
            if not self.has(piece):
                self.write(piece.id, BytesIO(content))
        return pieces

    def read_pieces(self, pieces: Iterable[DataChunk]) -> Iterator[bytes]:
        return (segment for piece in pieces for segment in self.read(piece))

    def inventory(self, record: Record) -> list[DataChunk]:
        return msgpack.decode(b"".join(self.read_pieces(record.inventory)), type=list[DataChunk])

    def prune(self, keep: int) -> int:
        """Returns how many backups went. No flawed one ever displaces a complete one.

        One that has lost objects may still hold the only copy of the rest, so it goes only by age.
        """
        self._check_key_file()
        records = self.records()
        readable = {number: record for number, record in records.items() if record}
        finished = [number for number, record in readable.items() if not record.missing]
        whole = (number for number in reversed(finished) if self.is_whole(readable[number]))
        newer = [number for number in readable if number > max(finished, default=0)]
        kept = {*islice(whole, keep), *finished[-keep:], *newer[-keep:]}
        chunks = {chunk for number in kept for chunk in self._needs(readable[number])}
        needed = {name for chunk in chunks for name, _ in self._layout(chunk)}
        self._present.clear()
        for number in records.keys() - kept:
            self.place.remove(_record_name(number))
        for name in self._sizes.keys() - needed:
            if _OUR_DATA.fullmatch(name):
                self.place.remove(name)
                del self._sizes[name]
        return len(records) - len(kept)

    def _needs(self, record: Record) -> list[DataChunk]:
        """Nothing, if the list of them is damaged."""
        with suppress(Damaged):
            return [*record.catalog, *record.inventory, *self.inventory(record)]
        return []

    def _check_key_file(self) -> None:
        """A disk may be unmounted or swapped at any time, and its folder then is another place."""
        if self.place.get(self._key_name) != self._key_file:
            raise BitdewError(
                f"the key file in {self.url} has gone or changed since this command began: "
                "is the right disk mounted?"
            )

    def _layout(self, chunk: DataChunk) -> Iterator[tuple[str, int]]:
        for index, start in enumerate(range(0, chunk.size + 1, SEGMENT_BYTES)):
            yield self._name(chunk.id, index), min(SEGMENT_BYTES, chunk.size - start)

    def _name(self, data_id: str, index: int) -> str:
        name = self._keys.disguise(f"{data_id}/{index}")
        return f"data/{name[:2]}/{name[2:]}"

    def _put(self, name: str, content: bytes) -> None:
        self.place.put(name, self._keys.seal(name, content))
        self._sizes[name] = len(content) + sealing.OVERHEAD
        self._rotten.discard(name)

    def _get(self, name: str) -> bytes | None:
        return self._keys.open(name, self.place.get(name) or b"")


def _record_name(number: int) -> str:
    return f"backups/{number:08}"
