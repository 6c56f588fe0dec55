"""Commands about deadlines, rented nodes and money."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bitdew import commands, limits
from bitdew.commands import tell
from bitdew.durations import clock
from bitdew.errors import BitdewError
from bitdew.money import money
from master.cli import operating, showing, submitting

if TYPE_CHECKING:
    from bitdew.wire.renting import Forecast, Option

_JOB_ID = re.compile(r"\s*[0-9a-fA-F]{10}\s*")
_STOPPED_SHOWN = 20


@click.command()
@click.argument("job", required=False, metavar="[JOB | JOB.py]")
@click.argument("inputs", nargs=-1, metavar="[INPUT...]")
@click.option(
    "--tasks", type=click.IntRange(1, limits.MAPS), help="Plan for this many tasks, without a job."
)
@submitting.shape_options
@submitting.goal_options
@showing.json_option
def plan(
    job: str | None,
    inputs: tuple[str, ...],
    tasks: int | None,
    count: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show time against cost, and rent nothing. Exit with 1 if a goal is out of reach."""
    from bitdew.client.grid import Grid

    if (job is None) == (tasks is None):
        raise BitdewError("give a job's id, a job file and its input, or --tasks and --task-time")
    if job and _JOB_ID.fullmatch(job) and not Path(job).exists():
        if options["task_time"]:
            raise BitdewError("a running job is planned from its measured times: drop --task-time")
        goal = {name: options[name] for name in ("deadline", "fastest", "max_cost")}
        forecast = Grid().job(job).plan(**goal)
    elif job:
        data = submitting.job_input(inputs, count)
        if not options["task_time"]:
            tell("timing the first map on this machine; --task-time skips that")
        forecast = Grid().plan(job, data, **options)
    else:
        forecast = Grid().plan(tasks=tasks, **options)
    if as_json:
        showing.print_json(forecast)
    else:
        _show(forecast)
    if forecast.refusal:
        raise BitdewError(forecast.refusal)


def _show(forecast: "Forecast") -> None:
    def row(option: "Option") -> tuple[str, ...]:
        nodes = ", ".join(f"{count} at {site}" for site, count in option.nodes.items())
        note = "more than may be spent" * (option.cost > forecast.money)
        return clock(option.seconds), money(option.cost), nodes or "none", note

    click.echo(
        f"{forecast.tasks} tasks of about {forecast.task_seconds:.3g} s are left, "
        f"and {money(forecast.money)} may be spent"
    )
    if forecast.options:
        showing.print_table(("TIME", "COST", "NODES", ""), list(map(row, forecast.options)))
    else:
        click.echo("the hosts that are online cannot finish it, and no node can be rented")
    if forecast.hindrance:
        click.echo(forecast.hindrance)
    if forecast.choice:
        click.echo("chosen: done within {}, for {}; nodes: {}".format(*row(forecast.choice)))


@click.command()
@click.argument("job")
@submitting.goal_options
@click.option("--off", is_flag=True, help="Rent no more for it.")
def hurry(job: str, off: bool, **goal: Any) -> None:
    """Give a running job a new deadline, counted from now, or ask for the fastest plan."""
    from bitdew.client.grid import Grid

    if off == bool(goal["deadline"] or goal["fastest"]):
        raise BitdewError("give one of --deadline, --fastest and --off")
    showing.tell_summary(Grid().job(job).hurry(**goal))


@click.command()
@showing.json_option
def nodes(as_json: bool) -> None:
    """List the rented nodes, and what was spent."""
    from bitdew.client.grid import Grid

    found = Grid().nodes()
    if as_json:
        return showing.print_json(found)
    stopped = [node for node in found.nodes if node.state == "stopped"]
    shown = stopped[-_STOPPED_SHOWN:] + [node for node in found.nodes if node.state != "stopped"]
    rows = [
        (
            n.name,
            n.site,
            n.state,
            n.job or "any",
            n.payer,
            clock(n.seconds),
            money(n.cost),
            n.detail,
        )
        for n in shown
    ]
    showing.print_table(("NAME", "SITE", "STATE", "JOB", "PAYER", "TIME", "COST", ""), rows)
    if older := len(found.nodes) - len(shown):
        click.echo(f"and {older} that stopped earlier, which --json lists")
    for site, trouble in found.troubles.items():
        click.echo(f"{site}: {trouble}")
    spent, reserved, limit = map(money, (found.spent, found.reserved, found.limit))
    return click.echo(f"spent {spent} of {limit}; {reserved} more is reserved")


@click.command()
@click.argument("owner")
@click.argument("amount", type=commands.MONEY)
def allowance(owner: str, amount: float) -> None:
    """Set how much a submitter may spend on rented nodes, in all."""
    from bitdew.wire.renting import Allowance

    operating.operator()[0].send("POST", "/allowances", Allowance(owner, amount))
    tell(f"{owner} may spend {money(amount)} in all")


@click.command()
@click.argument("amount", type=commands.MONEY)
def spent(amount: float) -> None:
    """After a restore, say what the grid has ever spent, and let it rent again."""
    operating.operator()[0].send("POST", "/spending", amount)
    tell(f"{money(amount)} counts against the budget, and renting is on again")


COMMANDS = [plan, hurry, nodes, allowance, spent]
