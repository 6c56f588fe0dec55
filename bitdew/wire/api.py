"""The bodies of the master's HTTPS API."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.jobs.goals import Goal
from bitdew.jobs.spec import JobSpec
from bitdew.wire.addresses import Address
from bitdew.wire.operating import Retained
from bitdew.wire.renting import Outlook
from certify.tally import Vote

UPLOAD_TYPE = "application/x-bitdew-chunks"

Name = Annotated[str, Meta(max_length=200)]


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class HostState(StrEnum):
    ONLINE = "online"
    OFFLINE = "offline"
    BANNED = "banned"


class Checks(Struct):
    """How many of an ended job's results stand on what."""

    agreed: int = 0  # a quorum of owners
    trusted: int = 0  # a run on a trusted slot
    unchecked: int = 0
    rounded: int = 0  # of all these, where hosts differed within tolerance

    def count(self, right: list[Vote], ruling: Vote | None) -> None:
        if ruling:
            self.trusted += 1
        elif any(vote.owner != right[0].owner for vote in right):
            self.agreed += 1
        else:
            self.unchecked += 1
        self.rounded += any(vote.outcome.output != right[0].outcome.output for vote in right)


class JobStatus(Struct, kw_only=True):
    id: str
    name: str
    submitter: str
    state: JobState
    certify: str
    quorum: int
    submitted: float
    executor: bool = False
    seconds: float = 0.0
    tasks: int = 0
    certified: int = 0
    runs: int = 0
    backups: int = 0
    reused: int = 0
    disputes: int = 0
    relayed_bytes: int = 0
    remaining_seconds: float | None = None
    waiting: str | None = None
    error: str | None = None
    expelled: list[str] = []
    refuted: list[str] = []  # those of the expelled for whom there is no excuse
    resumes_strangers: bool = True  # until a result from a stranger's checkpoint loses
    spot_checks: int = 0
    checks: Checks | None = None
    banned_since: dict[str, int] = {}
    counters: dict[str, int] = {}
    skipped: list[tuple[str, str]] = []
    goal: Goal | None = None
    outlook: Outlook | None = None
    spent: float = 0.0
    retained: Retained | None = None

    @classmethod
    def of(cls, spec: JobSpec, submitter: str, submitted: float) -> "JobStatus":
        return cls(
            id=spec.id,
            name=spec.name,
            submitter=submitter,
            state=JobState.RUNNING,
            certify=spec.certify,
            quorum=spec.quorum if spec.certify.votes else 1,
            submitted=submitted,
            executor=spec.executor,
        )


class HostStatus(Struct):
    name: str
    owner: str
    state: HostState
    trusted: bool
    slots: int
    running: int
    reason: str = ""  # why it offers no slots just now
    speed: float | None = None  # where the usual host has 1
    route: str = ""  # to its peers: "direct", "punched" or "relayed"


class OwnerStatus(Struct):
    name: str
    banned: bool
    tasks: int
    seconds: float
    clean: int
    lost: int
    excused: int


class PoolStatus(Struct):
    slots: int
    trusted_slots: int
    rentable_slots: int = 0
    interpreters: list[tuple[tuple[int, int], str]] = []  # with the system and architecture


class Certificate(Struct):
    """The master's signed statement about a job, and the chunks of its code and output."""

    statement: bytes
    signature: bytes
    chunks: list[DataChunk]


class LogEntry(Struct):
    task: str
    host: str
    text: str


class InviteRequest(Struct, frozen=True):
    owner: Name
    trusted: bool = False
    submitter: bool = False
    uses: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    seconds: Annotated[float, Meta(gt=0)] = 7 * 86400
    owner_per_host: bool = False


class Invited(Struct):
    address: Address
    secret: bytes


class Redemption(Struct):
    secret: bytes
    key: Annotated[bytes, Meta(min_length=32, max_length=32)] | None = None
    name: Name = ""


class Admitted(Struct):
    owner: str
    name: str = ""
    master_key: bytes = b""
    token: str = ""


class Offer(Struct):
    """Chunks that a client is about to upload, under a name of its own choosing."""

    upload: Name
    chunks: list[DataChunk]


class Problem(Struct, omit_defaults=True):
    error: str
    code: str = ""  # for a path or a range, the name of an errno


class DatasetStatus(Struct):
    name: str
    size: int
    files: int
    chunks: int
    replicas: int
    hosts: dict[str, int]
    at_master: int
    attributes: Attributes
    expires: float | None
    unmet: str | None


class DataEvent(Struct, frozen=True):
    """`kind` is "arrived" or "left" for a chunk on a host; "created" or "removed" for a name."""

    kind: str
    name: str
    host: str | None = None
    chunk: str | None = None


class Events(Struct):
    events: list[DataEvent]
    cursor: tuple[int, int]
