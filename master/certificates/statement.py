"""What the master signs about a finished job."""

from hashlib import sha256

from msgspec import Struct

from bitdew.data.names import DataChunk, DataCollection
from bitdew.jobs.spec import Submission, TaskId
from bitdew.wire.api import JobStatus
from certify.receipts import Receipt
from certify.tally import Vote


class Signed(Struct, array_like=True):
    """A receipt, and the master's word for whose it is."""

    owner: str
    trusted: bool
    key: bytes
    receipt: Receipt


class Statement(Struct):
    master: bytes
    status: JobStatus
    submission: Submission
    votes: list[tuple[TaskId, list[Vote]]]
    receipts: list[Signed]
    output: DataCollection

    @property
    def chunks(self) -> list[DataChunk]:
        """What travels with it: the code, and the output in the form that the receipts name."""
        chunks = self.submission.spec.code.modules.chunks + self.output.chunks
        return [chunk for chunk in dict.fromkeys(chunks) if chunk.size]


def fingerprint(key: bytes) -> str:
    return sha256(key).hexdigest()[:32]
