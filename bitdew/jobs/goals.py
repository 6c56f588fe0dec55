"""What a submitter is willing to pay for."""

from typing import Annotated

from msgspec import Meta, Struct

from bitdew.errors import BitdewError
from bitdew.money import check_money

MOST_SECONDS = 10 * 365 * 86400

_Seconds = Annotated[float, Meta(gt=0, le=2 * MOST_SECONDS)]


class Goal(Struct, frozen=True):
    deadline: _Seconds | None = None
    """Counted from the job's submission."""
    fastest: bool = False
    max_cost: float | None = None
    task_seconds: _Seconds | None = None
    """What a map is thought to take, until one has been timed."""

    def __post_init__(self) -> None:
        if self.max_cost is not None:
            check_money("max cost", self.max_cost)
        if self.fastest and self.deadline:
            raise BitdewError("ask for a deadline or for the fastest plan, not for both")
        if self.fastest and self.max_cost is None:
            raise BitdewError("the fastest plan needs a max cost, the most that it may spend")

    @property
    def hurried(self) -> bool:
        return self.fastest or self.deadline is not None
