"""What an agent and its task processes say to each other, each message after its length."""

from typing import Annotated

from msgspec import Meta, Struct, msgpack

from bitdew.jobs.spec import Checkpoint, JobSpec, TaskSpec
from bitdew.store.spans import Span
from certify.receipts import Outcome

LENGTH_BYTES = 4
OUTPUT_FILE = "output"
LOG_FILE = "log"
SUSPECT_FILE = "suspect"
WORK_FOLDER = "work"
CHECKPOINT_FOLDER = "scratch/checkpoint"
GO_ON = bytes(LENGTH_BYTES)  # the reply to a checkpoint


class Order(Struct, array_like=True):
    task: TaskSpec
    spans: dict[str, Span]
    job: JobSpec | None  # with a process's first order only
    saving: bool = False
    resume: Checkpoint | None = None
    careful: bool = False  # note each record before it is mapped
    crashers: dict[int, str] = {}  # the records to skip, by position, and why
    compare: tuple[list[Span], list[Span]] | None = None  # two outputs, instead of running
    shared: dict[str, str] = {}  # with `job`: the side files to link to, which it leaves out


class Answer(Struct, array_like=True):
    outcome: Outcome | None = None
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    declined: str = ""  # why this host cannot run the job, if there is no outcome
    out_of_memory: bool = False
    resumed: bool = False
    saved: Checkpoint | None = None  # not the answer yet: the process waits for GO_ON
    alike: bool = False
    output: bytes | None = None  # if it is small; otherwise it is in OUTPUT_FILE


def frame(message: Order | Answer) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body
