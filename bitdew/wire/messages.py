"""What agents and the master say on their framed connection."""

import struct
from enum import Enum
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from bitdew import limits
from bitdew.data.names import DataChunk, DataId
from bitdew.jobs.spec import Checkpoint, TaskId, TaskSpec
from bitdew.wire.addresses import Address, Pin
from certify.receipts import Outcome, Receipt

PROTOCOL_VERSION = 1
FRAME_HEADER = struct.Struct(">II")
PAGE = 10_000
_INLINE_PER_SECOND = 500_000
TUNNEL_BYTES = 64 * limits.KIB
MASTER_RELAY = "master"

T = TypeVar("T")
Stream = Annotated[int, Meta(ge=1, lt=1 << 32)]
Text = Annotated[str, Meta(max_length=1000)]


class Message(Struct, tag=True, array_like=True):
    pass


class Heartbeat(Message):
    pass


class Goodbye(Message):
    """Every version must be able to read this: fields may only be added at the end."""

    reason: Text
    final: bool = False  # there is no point in dialling again
    member: bool = True  # false if the grid wants nothing more of this host, not even its data


class Get(Message):
    stream: Stream
    id: DataId
    offset: Annotated[int, Meta(ge=0)] = 0
    ticket: bytes = b""  # the master's permission, for a peer
    length: Annotated[int, Meta(ge=1)] | None = None  # at most so much, for a reader with a limit


class End(Message):
    stream: Stream


class Missing(Message):
    stream: Stream


class Stop(Message):
    stream: Stream


class Tunnel(Message):
    """Bytes for `peer`, by way of a relay, which puts the sender's name in its place."""

    peer: Text
    circuit: int
    content: Annotated[bytes, Meta(max_length=TUNNEL_BYTES)]


class TunnelCredit(Message):
    peer: Text
    amount: Annotated[int, Meta(ge=0)]


class TunnelEnd(Message):
    peer: Text
    circuit: int


class Door(Struct, array_like=True):
    """How an agent says that it can be reached."""

    pin: Pin
    local: Address
    listening: bool
    relays: bool
    machine: bytes  # the same for agents that share a loopback interface


class Card(Struct, array_like=True):
    """How the master tells one host to reach another."""

    name: str
    pin: Pin
    addresses: list[Address]


class AnyHello(Struct, tag="Hello", array_like=True):
    """How the Hello of every version begins."""

    version: int


class Hello(Message):
    version: int
    key: bytes
    signature: bytes
    slots: Annotated[int, Meta(ge=0, le=limits.SLOTS_PER_HOST)]
    python: tuple[int, int]
    door: Door | None = None
    memory: Annotated[int, Meta(ge=0)] = 0  # for each slot
    platform: Annotated[str, Meta(max_length=100)] = ""  # hosts that differ in it round differently


class Have(Message):
    ids: list[DataId]


class Lack(Message):
    """The host could not get this data, or no longer has it."""

    ids: list[DataId]


class Room(Message):
    """How much more the host can store. The first ends its list of what it holds."""

    free: Annotated[int, Meta(ge=0)]
    quota: Annotated[int, Meta(ge=0)] | None = None  # its owner's limit, if it is past that


class Locate(Message):
    ids: Annotated[list[DataId], Meta(max_length=PAGE)]


class Suspect(Message):
    """This holder did not deliver; the master finds out for itself."""

    id: DataId
    holder: Text


class Relayed(Message):
    id: DataId
    size: Annotated[int, Meta(ge=0)]


class Summon(Message):
    """Ask a peer to dial us: directly if `via` is None, else through that relay."""

    peer: Text
    via: Text | None = None


class Proof(Message):
    nonce: bytes
    digest: bytes  # empty if the chunk is gone or damaged


class Report(Message):
    receipt: Receipt
    inline: dict[DataId, Annotated[bytes, Meta(max_length=limits.INLINE_BYTES)]]
    logs: dict[int, Annotated[str, Meta(max_length=limits.RUN_LOG_BYTES)]]


class Carried(Struct, array_like=True):
    run: int
    job: str
    task: TaskId
    seal: bytes
    partners: tuple[str, ...]


class Resume(Struct, array_like=True):
    """What a host still has from its last connection. Its claims follow."""

    jobs: Annotated[list[str], Meta(max_length=PAGE)]
    runs: Annotated[list[Carried], Meta(max_length=10 * PAGE)]


class Offer(Struct, frozen=True, array_like=True):
    """What a host's owner allows."""

    slots: Annotated[int, Meta(ge=0, le=limits.SLOTS_PER_HOST)]
    memory: Annotated[int, Meta(ge=0)]  # for each slot
    reason: Text = ""  # why it takes no new tasks
    relays: bool = False
    parting: bool = False  # it wants to finish its tasks, hand over its data, and go


class Offering(Message):
    """The first has a `resume`. So has one that brings slots back, as runs go with the slots."""

    offer: Offer
    resume: Resume | None = None


class Leave(Message):
    """Forget this host for good."""


class Handing(Message):
    """To a parting host: how many bytes exist only there."""

    left: int
    done: bool = False


class Credit(Message):
    """The certified work of all the hosts of this owner."""

    tasks: int
    seconds: float


class Saved(Message):
    run: int
    checkpoint: Checkpoint


class Preparing(Message):
    """The host is building what a job needs, or is done. That time says nothing of its speed."""

    job: Text
    done: bool


class Late(Message):
    """Nothing is coming from this peer."""

    peer: Text


class Ping(Message):
    pass


class Excuse(Enum):
    NO_INPUT = 0
    UNFIT = 1
    MEMORY = 2


class Abandon(Message):
    run: int
    excuse: Excuse
    reason: Text


class Welcome(Message):
    name: str
    lease: float
    ticket_key: bytes
    seen_as: str


class Source(Struct, array_like=True):
    card: Card
    ticket: bytes
    relay: Card | None


class Located(Message):
    id: DataId
    sources: list[Source]
    origin: tuple[str, int] | None  # a URL, and where in it the chunk starts


class Dial(Message):
    """Expect this peer and dial it; or, if `via` is given, open a tunnel to it."""

    card: Card
    via: Card | None = None


class Gone(Message):
    peer: str


class Prove(Message):
    id: DataId
    nonce: bytes


class OpenJob(Message):
    spec: bytes
    signature: bytes


class CloseJob(Message):
    job: str


class Assign(Message):
    run: int
    task: TaskSpec
    seal: bytes  # shows the master, after a lost connection or a restart, that it assigned this
    rivals: list[Outcome]  # the results in a dispute, for a host that is to compare them
    resume: Checkpoint | None
    partners: tuple[str, ...]
    compare_first: bool = False  # if the rivals are all alike, the task need not run


class Cancel(Message):
    run: int


class Fetch(Message):
    chunks: list[DataChunk]
    job: str = ""  # slices are not in the catalog: the host keeps them until this job closes


class Evict(Message):
    ids: list[DataId]


FromPeer = Heartbeat | Goodbye | Get | End | Missing | Stop | Tunnel | TunnelCredit | TunnelEnd
AboutData = Have | Lack | Room | Locate | Suspect | Relayed | Summon | Proof | Late
FromAgent = FromPeer | Hello | Offering | Leave | Report | Saved | Preparing | Abandon | AboutData
AboutWork = OpenJob | CloseJob | Assign | Cancel
AboutStore = Fetch | Evict | Located | Prove
FromMaster = FromPeer | Welcome | Ping | AboutWork | AboutStore | Dial | Gone | Handing | Credit


def pages(entries: list[T]) -> list[list[T]]:
    """Names or chunks, in lots that fit a frame."""
    return [entries[start : start + PAGE] for start in range(0, len(entries), PAGE)]


def rides_along(size: int, seconds: float) -> bool:
    """Whether an output is quick to send, beside the time that it took to make."""
    return size <= min(limits.INLINE_BYTES, max(limits.SMALL_BYTES, seconds * _INLINE_PER_SECOND))
