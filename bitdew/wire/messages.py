"""What agents and the master say on their framed connection."""

from enum import Enum
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from bitdew import limits
from bitdew.data.names import DataChunk, DataId
from bitdew.jobs.spec import TaskSpec
from certify.receipts import Receipt

PROTOCOL_VERSION = 1
_PAGE = 10_000

T = TypeVar("T")
Stream = Annotated[int, Meta(ge=1, lt=1 << 32)]
Text = Annotated[str, Meta(max_length=1000)]


class Message(Struct, tag=True, array_like=True):
    pass


class Heartbeat(Message):
    pass


class Goodbye(Message):
    reason: Text
    final: bool = False  # there is no point in dialling again


class Get(Message):
    stream: Stream
    id: DataId


class End(Message):
    stream: Stream


class Missing(Message):
    stream: Stream


class Stop(Message):
    stream: Stream


class Hello(Message):
    version: int
    key: bytes
    signature: bytes
    slots: Annotated[int, Meta(ge=0, le=limits.SLOTS_PER_HOST)]
    python: tuple[int, int]


class Have(Message):
    ids: list[DataId]


class Lack(Message):
    """The host could not get this data, or no longer has it."""

    ids: list[DataId]


class Report(Message):
    receipt: Receipt
    inline: dict[DataId, Annotated[bytes, Meta(max_length=limits.INLINE_BYTES)]]
    logs: dict[int, Annotated[str, Meta(max_length=limits.RUN_LOG_BYTES)]]


class Excuse(Enum):
    NO_INPUT = 0
    UNFIT = 1


class Abandon(Message):
    run: int
    excuse: Excuse
    reason: Text


class Welcome(Message):
    name: str
    lease: float


class OpenJob(Message):
    spec: bytes
    signature: bytes


class CloseJob(Message):
    job: str


class Assign(Message):
    run: int
    task: TaskSpec


class Cancel(Message):
    run: int


class Fetch(Message):
    chunks: list[DataChunk]
    job: str = ""  # slices are not in the catalog: the host keeps them until this job closes


class Evict(Message):
    ids: list[DataId]


Shared = Heartbeat | Goodbye | Get | End | Missing | Stop
FromAgent = Shared | Hello | Have | Lack | Report | Abandon
FromMaster = Shared | Welcome | OpenJob | CloseJob | Assign | Cancel | Fetch | Evict


def pages(entries: list[T]) -> list[list[T]]:
    """Names or chunks, in lots that fit a frame."""
    return [entries[start : start + _PAGE] for start in range(0, len(entries), _PAGE)]
