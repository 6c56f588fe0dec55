"""Reads a goal from a user's arguments."""

from datetime import timedelta
from numbers import Real
from typing import Any

from bitdew.errors import BitdewError
from bitdew.jobs.goals import MOST_SECONDS, Goal
from bitdew.money import check_money

Duration = float | str | timedelta


def read_goal(
    deadline: Duration | None,
    fastest: bool,
    max_cost: float | None,
    task_time: Duration | None = None,
) -> Goal:
    if max_cost is not None:
        check_money("max cost", max_cost)
        max_cost = float(max_cost)
    return Goal(
        _seconds("deadline", deadline), bool(fastest), max_cost, _seconds("task time", task_time)
    )


def _seconds(name: str, given: Any) -> float | None:
    if given is None:
        return None
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(given, str):
        from bitdew.commands import DURATION  # which imports click

        seconds = DURATION.exact(given)
    number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (number and 0 < float(seconds) <= MOST_SECONDS):
        raise BitdewError(
            f'a {name} is a number of seconds or text such as "2h", more than 0 and up to '
            f"ten years; not {given!r}"
        )
    return float(seconds)
