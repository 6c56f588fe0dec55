"""The `simulate` command."""

from typing import Any

import click

from bitdew import commands, limits
from bitdew.errors import BitdewError
from master.cli import showing

_SHARE = click.FloatRange(0, 1)


@click.command(context_settings={"show_default": True})
@click.option(
    "--hosts", type=click.IntRange(1, 100_000), default=100, help="Desktops, each of its own owner."
)
@click.option("--tasks", type=click.IntRange(1, limits.MAPS), default=1000, help="Maps.")
@click.option(
    "--task-time", "task_seconds", type=commands.DURATION, default="10m", help="On a median host."
)
@click.option("--output", "output_bytes", type=commands.SIZE, default="500kB", help="Of one map.")
@click.option(
    "--partitions", type=click.IntRange(0, limits.PARTITIONS), default=8, help="0 for maps alone."
)
@click.option("--fan-in", type=click.IntRange(2, limits.FAN_IN), default=64)
@click.option(
    "--shrink",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.1,
    help="A fold's output over its input.",
)
@click.option(
    "--certify",
    type=click.Choice(["vote", "adaptive", "off"], case_sensitive=False),
    default="vote",
)
@click.option(
    "--speed-spread",
    type=click.FloatRange(0, 2),
    default=0.4,
    help="Sigma of the hosts' log speed.",
)
@click.option(
    "--uplink", type=commands.SIZE, default="2MB", help="Bytes a second of a median host."
)
@click.option("--churn/--no-churn", default=True, help="Departures, nights and mass outages.")
@click.option("--liars", type=_SHARE, default=0.0, help="The share of owners who cheat.")
@click.option("--cheat", default="always", metavar="HOW", help="docs/trust.md lists the ways.")
@click.option("--known", is_flag=True, help="All owners start with a long clean record.")
@click.option("--start-hour", type=click.FloatRange(0, 24), default=15.0)
@click.option("--seed", type=int, default=0)
@click.option(
    "--retry-after",
    type=commands.DURATION,
    help="The classic scheduler's deadline; six task times by default.",
)
@showing.json_option
def simulate(
    certify: str, cheat: str, retry_after: int | None, as_json: bool, **options: Any
) -> None:
    """Estimate how long a job would take on a pool of desktops."""
    from bitdew.durations import clock
    from bitdew.jobs.spec import Certify
    from master.simulation import yardsticks
    from master.simulation.cheats import Cheat
    from master.simulation.scenario import HORIZON, Scenario
    from master.simulation.world import World

    if any(value != value for value in options.values()):
        raise BitdewError("an option is not a number")
    if cheat.lower() not in list(Cheat):
        raise BitdewError(f"--cheat must be one of {', '.join(Cheat)}")
    scenario = Scenario(certify=Certify(certify), cheat=Cheat(cheat.lower()), **options)
    desktops = scenario.desktops()
    bound = yardsticks.lower_bound(scenario, desktops)
    if bound > HORIZON / 2:
        raise BitdewError(f"that takes at least {bound / 86400:.0f} days, too long to simulate")
    report = World(scenario, desktops).run()
    deadline = retry_after or 6 * scenario.task_seconds
    classic = yardsticks.deadlines_and_barrier(scenario, desktops, deadline)
    status = report.status
    if as_json:
        counts = {name: getattr(status, name) for name in ("tasks", "runs", "backups", "disputes")}
        times = {"seconds": report.seconds, "lower_bound": bound, "classic": classic}
        harm = {name: getattr(report, name) for name in ("departures", "wrong", "caught", "blamed")}
        showing.print_json(times | counts | harm)
        return
    took, ratio = report.seconds, classic / report.seconds
    click.echo(
        f"done after {clock(took)}, {took / bound:.2f}x the lower bound of {clock(bound)}\n"
        f"with only a deadline of {clock(deadline)} and a barrier: {clock(classic)}, {ratio:.2f}x\n"
        f"{status.tasks} tasks, {status.runs} runs, {status.backups} backups, "
        f"{report.departures} departures, {status.disputes} disputes, {report.wrong} wrong results"
    )


COMMANDS = [simulate]
