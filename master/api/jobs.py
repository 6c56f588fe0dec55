"""Calls about jobs. A submitter sees only their own."""

from bitdew.data.names import DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Precedent, Submission
from bitdew.wire.api import Certificate, JobState, JobStatus, LogEntry
from bitdew.wire.debugging import FailedTask
from master.api.web import Call, NotFound, Role, route
from master.catalog.members import OPERATOR
from master.hub import Hub
from master.timeline.showing import masked_logs

_POLL_SECONDS = 0.5


class JobCalls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._jobs = hub.jobs

    @route("POST", "/jobs", Role.SUBMITTER)
    async def submit(self, call: Call) -> JobStatus:
        return await self._jobs.submit(call.read(Submission), call.account)

    @route("POST", "/precedents", Role.SUBMITTER)
    def precedent(self, call: Call) -> Precedent | None:
        """How the caller's last job with this recipe was cut."""
        return self._hub.memos.precedent(call.account, call.read(bytes))

    @route("GET", "/jobs", Role.SUBMITTER)
    def list_jobs(self, call: Call) -> list[JobStatus]:
        return self._jobs.statuses(None if call.account == OPERATOR else call.account)

    @route("GET", "/jobs/*", Role.SUBMITTER)
    def status(self, call: Call, job: str) -> JobStatus:
        status = self._jobs.status(job)
        if status is None or call.account not in (status.submitter, OPERATOR):
            raise NotFound(f"there is no job {job}: `bitdew jobs` lists yours")
        return status

    @route("GET", "/jobs/*/next", Role.SUBMITTER)
    async def next_status(self, call: Call, job: str) -> JobStatus:
        """The status when the job ends, or in a moment if it goes on."""
        self.status(call, job)
        await self._jobs.wait(job, _POLL_SECONDS)
        return self.status(call, job)

    @route("GET", "/jobs/*/output", Role.SUBMITTER)
    def output(self, call: Call, job: str) -> DataCollection:
        state = self.status(call, job).state
        if state is not JobState.DONE:
            raise BitdewError(f"job {job} has no output: it is {state}")
        return self._hub.journal.output(job)

    @route("GET", "/jobs/*/certificate", Role.SUBMITTER)
    async def certificate(self, call: Call, job: str) -> Certificate:
        return await self._jobs.certificate(self.status(call, job), self.output(call, job))

    @route("GET", "/jobs/*/failed-task", Role.SUBMITTER)
    def failed_task(self, call: Call, job: str) -> FailedTask:
        return self._jobs.failed_tasks.find(self.status(call, job), call.account)

    @route("GET", "/jobs/*/logs", Role.SUBMITTER)
    def logs(self, call: Call, job: str) -> list[LogEntry]:
        running = self.status(call, job).state is JobState.RUNNING
        entries = self._hub.journal.logs(job)
        return masked_logs(entries) if running and call.account != OPERATOR else entries

    @route("POST", "/jobs/*/cancel", Role.SUBMITTER)
    def cancel(self, call: Call, job: str) -> JobStatus:
        self.status(call, job)
        self._jobs.cancel(job)
        return self.status(call, job)

    @route("DELETE", "/jobs/*", Role.SUBMITTER)
    def forget(self, call: Call, job: str) -> None:
        self.status(call, job)
        self._jobs.forget(job)
