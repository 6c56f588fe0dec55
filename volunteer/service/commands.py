"""`bitdew-volunteer install` and `uninstall`."""

import click

from bitdew.client.homes import volunteer_home
from bitdew.commands import tell


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[INVITE] [OPTIONS OF run]")
@click.option("--replace", is_flag=True, help="Leave the grid that this machine belongs to.")
@click.option("--force", is_flag=True, help="With --replace: hand nothing over to that grid.")
@click.pass_context
def install(context: click.Context, words: tuple[str, ...], replace: bool, force: bool) -> None:
    """Join, and run in the background: now, and at each login.

    Without INVITE, this machine stays in the grid that it has joined.
    """
    from volunteer.service import installing

    invite, options = split(list(words))
    group = context.find_root().command
    assert isinstance(group, click.Group)
    group.commands["run"].make_context("run", options.copy())  # refuses what `run` would refuse
    installing.install(volunteer_home(), invite, options, replace=replace, force=force)
    tell("The agent is running, and will start at each login. To undo: bitdew-volunteer uninstall")


def split(words: list[str]) -> tuple[str | None, list[str]]:
    """The invite may come first or last, and in pieces if a mail program wrapped it."""
    first = next((n for n, word in enumerate(words) if "bitdew1-" in word[:10]), 0)
    end = next((n for n in range(first, len(words)) if words[n].startswith("--")), len(words))
    return "".join(words[first:end]) or None, words[:first] + words[end:]


@click.command()
@click.option("--force", is_flag=True, help="Hand nothing over, even if data exists only here.")
def uninstall(force: bool) -> None:
    """Hand over this machine's data, leave the grid, and stop starting at login."""
    from volunteer.service import installing

    installing.uninstall(home := volunteer_home(), force)
    tell(f"No agent starts at login now, and its state in {home} is removed.")


COMMANDS = [install, uninstall]
