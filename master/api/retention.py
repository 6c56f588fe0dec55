"""Calls that change how long an ended job is kept."""

from bitdew.errors import BitdewError
from bitdew.wire.api import JobState, JobStatus
from master.api.jobs import JobCalls
from master.api.web import Call, Role, route
from master.hub import Hub


class RetentionCalls:
    def __init__(self, hub: Hub, jobs: JobCalls) -> None:
        self._retention = hub.retention
        self._status = jobs.status

    @route("POST", "/jobs/*/fetched", Role.SUBMITTER)
    def fetched(self, call: Call, job: str) -> None:
        """That the operator has looked at an output does not mean that its submitter has it."""
        status = self._status(call, job)
        if status.state is JobState.DONE and status.submitter == call.account:
            self._retention.fetched(job)

    @route("POST", "/jobs/*/keep", Role.SUBMITTER)
    def keep(self, call: Call, job: str) -> JobStatus:
        if self._status(call, job).state is JobState.RUNNING:
            raise BitdewError(f"job {job} is still running: keep it once it has ended")
        self._retention.keep(job)
        return self._status(call, job)
