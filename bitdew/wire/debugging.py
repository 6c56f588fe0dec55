"""What the master tells of the task that failed a job."""

from msgspec import Struct

from bitdew.jobs.spec import JobSpec, TaskSpec


class FailedTask(Struct, frozen=True):
    job: JobSpec
    task: TaskSpec  # all that it needs is plain chunks, which its submitter may read
    yours: bool  # otherwise the operator is asking, and the code is somebody else's
