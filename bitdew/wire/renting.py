"""The bodies of the API's calls about rented nodes."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from bitdew import limits
from bitdew.jobs.goals import Goal
from certify.tally import MAX_QUORUM


class Prospect(StrEnum):
    LEARNING = "learning"
    ON_TIME = "on time"
    LATE = "late"
    UNREACHABLE = "unreachable"


class Outlook(Struct, frozen=True):
    """What the dispatcher makes of a job's goal."""

    prospect: Prospect
    note: str
    seconds: float | None = None
    """Until the end, under the plan that is followed."""


class NodeStatus(Struct):
    name: str
    site: str
    state: str
    detail: str
    role: str
    job: str | None
    payer: str
    seconds: float
    cost: float


class Rentals(Struct):
    """The operator's view is of the budget; a submitter's, of their allowance."""

    spent: float
    reserved: float
    limit: float
    nodes: list[NodeStatus]
    troubles: dict[str, str]


class Allowance(Struct):
    owner: Annotated[str, Meta(max_length=200)]
    amount: float


class Sketch(Struct):
    """A job that has not been submitted."""

    tasks: Annotated[int, Meta(ge=1, le=limits.MAPS)]
    task_seconds: Annotated[float, Meta(gt=0, le=1e9)]
    quorum: Annotated[int, Meta(ge=1, le=MAX_QUORUM)] = 2
    private: bool = False


class PlanRequest(Struct):
    job: str | Sketch
    goal: Goal
    """Its deadline counts from now."""


class Option(Struct):
    seconds: float
    cost: float
    nodes: dict[str, int]


class Forecast(Struct):
    tasks: int
    task_seconds: float
    money: float
    options: list[Option]
    """From the cheapest to the quickest."""
    choice: Option | None
    """For the goal, if one was given and can be met."""
    refusal: str | None
    hindrance: str | None
    """Why no site can be used."""
