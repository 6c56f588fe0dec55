"""Calls that sum up the grid, or list it a page at a time, at a cost that a large one can bear."""

import time
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec.structs import astuple

from bitdew.errors import BitdewError
from bitdew.wire.api import HostState, HostStatus, JobState, JobStatus, OwnerStatus
from bitdew.wire.overviews import Doing, HostRow, Overview, OwnerRow, Page, PageQuery, Standing
from bitdew.wire.timelines import Timeline, TimelineQuery
from certify.reputation import PROVEN_AFTER
from master.api.jobs import JobCalls
from master.api.members import MemberCalls
from master.api.web import Call, Role, route
from master.catalog.members import OPERATOR
from master.hub import Hub

_REST_FACTOR = 200
_LONGEST_REST = 30
_ORDERS = {
    field: {value: place for place, value in enumerate(kind)}
    for field, kind in (("doing", Doing), ("standing", Standing))
}
_OWN_JOBS = f"FROM jobs WHERE ? IN (submitter, '{OPERATOR}')"

T = TypeVar("T")
Row = TypeVar("Row", HostRow, OwnerRow)


class _Rationed(Generic[T]):
    """A value that is worked out anew only as often as takes about 0.5% of the master's time."""

    def __init__(self, work_out: Callable[[], T]) -> None:
        self._work_out = work_out
        self._stale_at = 0.0

    def __call__(self) -> T:
        if time.monotonic() >= self._stale_at:
            began = time.thread_time()
            self._value = self._work_out()
            rest = min(_LONGEST_REST, _REST_FACTOR * (time.thread_time() - began))
            self._stale_at = time.monotonic() + rest
        return self._value


class OverviewCalls:
    def __init__(self, hub: Hub, jobs: JobCalls, members: MemberCalls) -> None:
        self._hub = hub
        self._status = jobs.status
        self._members = members
        self._roster = _Rationed(self._read_roster)

    @route("GET", "/overview", Role.SUBMITTER)
    def overview(self, call: Call) -> Overview:
        hosts, _ = self._roster()
        online = [host for host in hosts if host.state is HostState.ONLINE]
        jobs = self._hub.journal.read(
            f"SELECT state, count(*) {_OWN_JOBS} GROUP BY 1", call.account
        )
        return Overview(
            call.account,
            call.account == OPERATOR,
            Counter(host.doing for host in hosts),
            Counter(host.route for host in online if host.route),
            sum(host.slots for host in online),
            sum(min(host.running, host.slots) for host in online),
            dict(jobs),
        )

    @route("GET", "/pages/hosts", Role.SUBMITTER)
    def hosts(self, call: Call) -> Page[HostRow]:
        return _page(self._roster()[0], HostRow, call.query(PageQuery))

    @route("GET", "/pages/owners", Role.SUBMITTER)
    def owners(self, call: Call) -> Page[OwnerRow]:
        return _page(self._roster()[1], OwnerRow, call.query(PageQuery))

    @route("GET", "/pages/jobs", Role.SUBMITTER)
    def jobs(self, call: Call) -> Page[JobStatus]:
        """Those that are running, and then the newest first."""
        query, read = call.query(PageQuery), self._hub.journal.read
        if query.search or query.sort:
            raise BitdewError("jobs can be neither searched nor sorted")
        ((total,),) = read(f"SELECT count(*) {_OWN_JOBS}", call.account)
        rows = read(
            f"SELECT id {_OWN_JOBS} ORDER BY state != ?, rowid DESC LIMIT ? OFFSET ?",
            *(call.account, JobState.RUNNING, query.limit, query.offset),
        )
        return Page(total, [self._status(call, job) for (job,) in rows])

    @route("GET", "/jobs/*/timeline", Role.SUBMITTER)
    def timeline(self, call: Call, job: str) -> Timeline:
        status, query = self._status(call, job), call.query(TimelineQuery)
        return self._hub.timelines.show(status, query, to_operator=call.account == OPERATOR)

    def _read_roster(self) -> tuple[list[HostRow], list[OwnerRow]]:
        members = self._members.everyone()
        strangers = {member.owner for member in members if not member.trusted}
        trusted = {member.owner for member in members} - strangers
        owners = {
            owner.name: OwnerRow(
                *astuple(owner), standing=_standing(owner, trusted=owner.name in trusted)
            )
            for owner in self._members.describe_owners(members)
        }
        hosts = []
        for host in map(self._members.describe, members):
            believed = host.trusted and host.state is not HostState.BANNED
            standing = Standing.TRUSTED if believed else owners[host.owner].standing
            hosts.append(HostRow(*astuple(host), doing=_doing(host), standing=standing))
        return hosts, list(owners.values())


def _doing(host: HostStatus) -> Doing:
    if host.state is not HostState.ONLINE:
        return Doing(host.state)
    if host.running:
        return Doing.WORKING
    return Doing.PAUSED if host.reason or not host.slots else Doing.IDLE


def _standing(owner: OwnerStatus, *, trusted: bool) -> Standing:
    if owner.banned:
        return Standing.BANNED
    if trusted:
        return Standing.TRUSTED
    if owner.lost:
        return Standing.REFUTED
    return Standing.PROVEN if owner.clean >= PROVEN_AFTER else Standing.UNPROVEN


def _page(rows: list[Row], kind: type[Row], query: PageQuery) -> Page[Row]:
    field, search = query.sort.removeprefix("-") or "name", query.search.casefold()
    if field not in kind.__struct_fields__:
        raise BitdewError(f"sort is one of {', '.join(kind.__struct_fields__)}, not {field!r}")
    if search:
        rows = [row for row in rows if search in row.name.casefold()]
    key: Callable[[Row], Any] = attrgetter(field)
    if order := _ORDERS.get(field):
        key = lambda row: order[getattr(row, field)]  # noqa: E731
    unknown = [row for row in rows if key(row) is None]
    known = [row for row in rows if key(row) is not None] if unknown else rows
    rows = sorted(known, key=key, reverse=query.sort.startswith("-")) + unknown
    return Page(len(rows), rows[query.offset : query.offset + query.limit])
