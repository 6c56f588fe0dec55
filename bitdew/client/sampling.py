"""Times one map of a job on this machine, to plan with before the job is submitted."""

from typing import TYPE_CHECKING

from msgspec import structs

from bitdew import limits
from bitdew.client.handles import Handle
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Certify, Plan, Submission
from bitdew.wire.api import JobStatus

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

_KEPT_BYTES = 256 * limits.MIB


class Head:
    """Takes the place of an upload, and keeps only the chunks that come first."""

    def __init__(self) -> None:
        self.contents: dict[DataChunk, bytes] = {}
        self._size = 0

    def keep(self, content: bytes) -> DataChunk:
        chunk = DataChunk.of(content)
        self._size += len(content)
        if self._size <= _KEPT_BYTES:
            self.contents[chunk] = content
        return chunk


def first_map_seconds(submission: Submission, head: Head, local: "Grid") -> float:
    plan = Plan(1, min(1, submission.spec.plan.partitions))
    spec = structs.replace(submission.spec, plan=plan, certify=Certify.TRUSTED, replica=0)
    trial = Submission(spec, submission.splits[:1])
    if not head.contents.keys() >= set(trial.chunks):
        raise BitdewError("its first map cannot be timed on this machine: give its task time")
    with local.transport.uploading() as upload:
        for chunk in trial.chunks:
            upload.keep(head.contents[chunk])
    handle = Handle(local, local.api.call("POST", "/jobs", JobStatus, trial).id)
    return handle.result().status.seconds
