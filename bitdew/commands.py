"""What the two commands share: option types, and errors as one line."""

import gc
import os
import re
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from bitdew import terminal
from bitdew.errors import BitdewError

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # at the usual 700, they mostly walk what lives on


class Quantity(click.ParamType):  # type: ignore[type-arg]
    """A positive number with a unit, in any letter case."""

    def __init__(self, name: str, units: dict[str, int], example: str) -> None:
        self.name = name
        self._units = units
        self._example = example

    def amount(self, text: str) -> int:
        return int(self.exact(text))

    def exact(self, text: str) -> float:
        """0 if the text is no such quantity."""
        found = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*([a-z]*)\s*", text.lower())
        return float(found[1]) * self._units.get(found[2], 0) if found else 0

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (amount := self.amount(str(value))):
            self.fail(f"{value!r} is not a {self.name} such as {self._example}", param, ctx)
        return amount


DURATION = Quantity(
    "duration",
    {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400},
    "90s, 2h or 7d",
)
SIZE = Quantity(
    "size",
    {"": 1, "b": 1}
    | {
        prefix + suffix: base**power
        for power, prefix in enumerate("kmgt", 1)
        for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
    },
    "4096, 64kB or 16MiB",
)


MONEY = click.FloatRange(0, 1e12)


def settings(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value or value.startswith("="):
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


env_option = click.option(
    "--env",
    multiple=True,
    metavar="K=V",
    callback=settings,
    help="A variable for tasks, which inherit no others.",
)


def tell(message: str) -> None:
    click.echo(message, err=True)


def run(group: click.Group, name: str) -> None:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    terminal.guard()
    try:
        sys.exit(group.main(prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        tell(f"{name}: {error.format_message()}")
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)
    except BitdewError as error:
        tell(f"{name}: {error}")
    except OSError as error:
        tell(
            f"{name}: {error.filename}: {error.strerror}" if error.filename else f"{name}: {error}"
        )
    sys.exit(1)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


no_sandbox_option = click.option(
    "--no-sandbox", is_flag=True, help="Let tasks do whatever this user may do."
)
