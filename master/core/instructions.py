"""What the decisions ask the edge to do."""

from dataclasses import dataclass

from bitdew.data.names import DataChunk, DataCollection
from bitdew.jobs.spec import TaskId, TaskSpec
from bitdew.wire.api import JobStatus
from bitdew.wire.messages import Message
from certify.receipts import Outcome
from certify.tally import Vote
from master.core.reckoning import Reckoning


@dataclass(slots=True)
class Send:
    """A message for a host. Fetch and Evict go to a site, which may be the master's store."""

    to: str
    message: Message


@dataclass(slots=True)
class Introduce:
    """Send a host the signed job."""

    host: str
    job: str


@dataclass(slots=True)
class Probe:
    """Ping a host, and take it offline if it does not answer."""

    host: str


@dataclass(slots=True)
class RecordVote:
    job: str
    task: TaskId
    digest: bytes
    vote: Vote


@dataclass(slots=True)
class StrikeVotes:
    """Forget an owner's votes in a job: all of them, or those on one task."""

    job: str
    owner: str
    task: TaskId | None = None
    even_trusted: bool = False


@dataclass(slots=True)
class Settle:
    """Answer an executor's task, with the output itself if it is `inline`."""

    job: str
    number: int
    outcome: Outcome
    seconds: float
    inline: bool


@dataclass(slots=True)
class Finish:
    status: JobStatus
    output: DataCollection | None
    reckoning: Reckoning
    failed_task: TaskSpec | None = None


@dataclass(slots=True)
class Audit:
    """Find out whether a site really has a chunk."""

    site: str
    chunk: DataChunk


@dataclass(slots=True)
class CopyChanged:
    """A verified copy of a named collection's chunk arrived (+1) or left (-1)."""

    collection: str
    data_id: str
    site: str
    gained: int
    remembered: bool  # the site has it, or had it when it was last online


@dataclass(slots=True)
class Dropped:
    """A named collection's life has ended."""

    collection: str


AboutJobs = Introduce | Probe | RecordVote | StrikeVotes | Settle | Finish
Instruction = Send | AboutJobs | Audit | CopyChanged | Dropped
