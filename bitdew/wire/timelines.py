"""The bodies of the API's call for a job's timeline. Times are seconds of the job's running."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from bitdew.jobs.spec import TaskId
from bitdew.wire.api import JobStatus, Name

MOST_LANES = 200


class Kind(StrEnum):
    FIRST = "first"
    CHECK = "check"
    BACKUP = "backup"
    RULING = "ruling"  # a trusted run that settled a dispute
    WITHHELD = "withheld"


class Fate(StrEnum):
    RUNNING = "running"
    RETURNED = "returned"
    FAILED = "failed"
    LOST = "lost"  # its host went away, or stopped lending
    ABANDONED = "abandoned"  # its host could not run it
    CANCELLED = "cancelled"
    DISPUTED = "disputed"  # another result differed from it
    REFUTED = "refuted"  # and won
    VOID = "void"  # its owner lost some other dispute


class Bar(Struct, array_like=True, gc=False):
    """One run; or, without a task, `count` alike runs on one host that were close in time."""

    start: float
    end: float
    fold: bool
    kind: Kind
    fate: Fate
    task: TaskId | None
    count: int = 1


class Lane(Struct):
    host: str
    owner: str
    trusted: bool
    bars: list[Bar] = []


class Phase(Struct):
    name: str
    tasks: int
    certified: int


class Activity(Struct):
    """The mean number of runs under way, in each `step` of time."""

    step: float
    series: dict[str, list[float]]


class TimelineQuery(Struct):
    search: Name = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=MOST_LANES)] = 20
    since: Annotated[float, Meta(ge=0)] = 0.0
    until: Annotated[float, Meta(ge=0)] = 1e12


class Timeline(Struct):
    status: JobStatus
    notes: list[str]  # how its results are checked
    phases: list[Phase]
    activity: Activity
    hosts: int  # that match the search
    lanes: list[Lane]
    withheld: bool  # until the job ends, nothing says who checks what
