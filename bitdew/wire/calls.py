"""What an executor and the master say on their framed connection."""

from typing import Annotated

from msgspec import Meta

from bitdew.jobs.spec import Split
from bitdew.wire.messages import Goodbye, Heartbeat, Message, Text
from certify.receipts import Outcome

PROTOCOL = b"bitdew-calls/1"

Number = Annotated[int, Meta(ge=0, lt=1 << 62)]


class Attach(Message):
    """The executor's job ends when this connection does."""

    token: bytes
    job: Text


class Perform(Message):
    """A batch of calls, which becomes one task. Numbers must rise."""

    number: Number
    split: Split
    divisible: bool = False  # if it runs long it fails, so that its calls can be sent apart


class Withdraw(Message):
    """The task is not wanted any more, or its large output has been fetched."""

    number: Number


class Capacity(Message):
    slots: int


class Settled(Message):
    number: int
    outcome: Outcome
    seconds: float
    content: bytes | None  # otherwise it has to be fetched, and then withdrawn


FromExecutor = Heartbeat | Attach | Perform | Withdraw
ToExecutor = Heartbeat | Goodbye | Capacity | Settled
