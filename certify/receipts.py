"""What a host says came of its runs, signed a batch at a time."""

from collections.abc import Hashable
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from certify.keys import Identity, Purpose, verify

MAX_COUNTERS = 200
MAX_COUNTER_NAME = 200
MAX_SKIPPED = 1000
MAX_NOTE = 300
MAX_FAILURE = 16_000
MAX_OUTPUT_BYTES = 1 << 40

_Counter = tuple[Annotated[str, Meta(max_length=MAX_COUNTER_NAME)], int]
_Note = Annotated[str, Meta(max_length=MAX_NOTE)]


class Outcome(Struct, frozen=True, array_like=True):
    """The name and size of a task's output or, if it has none, why it failed."""

    output: Annotated[str, Meta(max_length=80)] = ""
    size: Annotated[int, Meta(ge=0, le=MAX_OUTPUT_BYTES)] = 0
    counters: Annotated[tuple[_Counter, ...], Meta(max_length=MAX_COUNTERS)] = ()
    skipped: Annotated[tuple[tuple[_Note, _Note], ...], Meta(max_length=MAX_SKIPPED)] = ()
    failure: Annotated[str, Meta(max_length=MAX_FAILURE)] = ""

    @property
    def failed(self) -> bool:
        return not self.output

    @property
    def verdict(self) -> Hashable:
        """What honest hosts agree on. Error texts are left out: they hold addresses and paths."""
        if self.failed:
            return None
        return self.output, self.size, self.counters, tuple(where for where, _ in self.skipped)


class Claim(Struct, frozen=True, array_like=True):
    run: int
    task: bytes  # the digest of the job, the task and its inputs
    outcome: Outcome
    seconds: Annotated[float, Meta(ge=0, le=1e9)]
    alike: Annotated[tuple[Outcome, ...], Meta(max_length=64)] = ()
    """Others' outcomes that differ from this one only within tolerance."""
    unread: Annotated[tuple[Outcome, ...], Meta(max_length=64)] = ()
    """Those that it could not fetch or compare."""
    computed: bool = True
    """Otherwise the outcome is another's too, and the host only compared."""


class Receipt(Struct, frozen=True, array_like=True):
    payload: bytes
    signature: bytes

    @classmethod
    def sign(cls, identity: Identity, claims: list[Claim]) -> "Receipt":
        payload = msgpack.encode(claims)
        return cls(payload, identity.sign(Purpose.RECEIPT, payload))

    def open(self, public: bytes) -> list[Claim]:
        """Raises a ValueError if the receipt is forged or malformed."""
        verify(public, Purpose.RECEIPT, self.payload, self.signature)
        return self.claims()

    def claims(self) -> list[Claim]:
        """Of a receipt that has been checked."""
        return _claims.decode(self.payload)


_claims = msgpack.Decoder(list[Claim])
