"""The owner's commands for an agent that may or may not be running."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bitdew import commands, terminal
from bitdew.client.homes import volunteer_home
from bitdew.errors import BitdewError

NOT_JOINED = "this machine has not joined a grid: run `bitdew-volunteer join INVITE`"
_ANSWER_SECONDS = 10


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    from volunteer.policy import settings

    if text is None:
        return None
    with suppress(ValueError):
        if seconds := settings.duration(text):
            return seconds
    raise click.BadParameter(f"{text!r} is not a time with its unit, such as 30m, 2h or 7d")


_for = click.option(
    "--for", "seconds", metavar="TIME", callback=_seconds, help="For this long, such as 2h."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _joined_home() -> Path:
    from volunteer.enrolling import has_joined

    if not has_joined(home := volunteer_home()):
        raise BitdewError(NOT_JOINED)
    return home


def _ask(**changes: Any) -> None:
    """Change the wish, and say what the agent made of it."""
    from volunteer import control, showing

    home = _joined_home()
    ticket, deadline = (
        control.change_wish(home, **changes).ticket,
        time.monotonic() + _ANSWER_SECONDS,
    )
    while control.is_running(home) and control.read_status(home).ticket != ticket:
        if time.monotonic() > deadline:
            raise BitdewError("the agent does not answer; it will comply when it does")
        time.sleep(0.05)
    commands.tell(showing.describe(showing.current(home), home).splitlines()[0])


@click.command()
@_json
def status(as_json: bool) -> None:
    """Say what this machine does for the grid, or why it does nothing."""
    import msgspec

    from volunteer import showing

    found = showing.current(home := _joined_home())
    fields = {key: value for key, value in msgspec.to_builtins(found).items() if key != "ticket"}
    encoded = terminal.safe_json(msgspec.json.encode(fields))
    click.echo(encoded if as_json else showing.describe(found, home))


@click.command()
@_for
def pause(seconds: int | None) -> None:
    """Stop working now, also after a restart, until `resume`."""
    from volunteer.control import Mode

    _ask(mode=Mode.PAUSED, until=seconds and time.time() + seconds)


@click.command()
@click.option("--always", is_flag=True, help="Work now, whatever the policy says about when.")
@_for
def resume(always: bool, seconds: int | None) -> None:
    """Work by the policy again, after `pause` or `finish`."""
    from volunteer.control import Mode

    if seconds and not always:
        raise click.UsageError("--for goes with --always")
    mode = Mode.ALWAYS if always else Mode.AUTO
    _ask(mode=mode, until=seconds and time.time() + seconds, parting=None)


@click.command()
def finish() -> None:
    """Finish the running tasks, hand over their results, and stop."""
    from volunteer.control import Parting

    _ask(parting=Parting.FINISH)


def _typed(text: str) -> object:
    """What TOML would make of the text, where that is a number, a truth or a list."""
    import tomllib

    with suppress(tomllib.TOMLDecodeError, RecursionError):
        if isinstance(value := tomllib.loads(f"value = {text}")["value"], int | list | str):
            return value
    return text.strip()


def typed_settings(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, object]:
    return {key: _typed(text) for key, text in commands.settings(context, parameter, texts).items()}


@click.command()
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...", callback=typed_settings)
def policy(changes: dict[str, object]) -> None:
    """Show the policy, or change it: `policy slots=2 upload=1MB/s`."""
    import json

    from volunteer import showing
    from volunteer.policy import settings
    from volunteer.policy.file import PolicyFile

    file = PolicyFile(home := volunteer_home())
    file.create()
    if changes:
        file.change(changes)
    for name, value in settings.completed(file.values).items():
        click.echo(f"{name} = {json.dumps(value)}")
    if file.mistake:
        raise BitdewError(f"{file.mistake}. The last good policy, above, stays in force")
    commands.tell(f"This is {file.path}, which explains each setting.")
    for text in showing.overriding(showing.current(home)):
        commands.tell(f"The agent overrides it. {text}")


@click.command()
@click.option("--force", is_flag=True, help="Hand nothing over, even if data exists only here.")
def leave(force: bool) -> None:
    """Hand over data that only this machine has, leave the grid, and remove all state."""
    from volunteer import enrolling

    enrolling.leave(home := _joined_home(), force)
    commands.tell(f"This machine has left the grid, and its state in {home} is removed.")


COMMANDS = (status, pause, resume, finish, policy, leave)
