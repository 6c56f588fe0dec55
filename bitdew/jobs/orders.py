"""What an agent and its task processes say to each other, each message after its length."""

from msgspec import Struct, msgpack

from bitdew.jobs.spec import JobSpec, TaskSpec
from bitdew.store.spans import Span
from certify.receipts import Outcome

LENGTH_BYTES = 4
OUTPUT_FILE = "output"
LOG_FILE = "log"


class Order(Struct, array_like=True):
    task: TaskSpec
    spans: dict[str, Span]
    job: JobSpec | None  # with a process's first order only


class Answer(Struct, array_like=True):
    outcome: Outcome | None = None
    seconds: float = 0.0
    declined: str = ""  # why this host cannot run the job, if there is no outcome


def frame(message: Order | Answer) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body
