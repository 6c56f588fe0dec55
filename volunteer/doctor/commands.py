"""The doctor's commands."""

from pathlib import Path

import click

from bitdew.client.homes import volunteer_home


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(as_json: bool) -> None:
    """Test the connection, NAT, sandbox, disk, clock and versions, and say what to do."""
    from bitdew.doctor.findings import report
    from volunteer.doctor.examining import examine

    report(examine(volunteer_home()), as_json)


@click.command("try-sandbox", hidden=True)
@click.argument("home", type=Path)
def try_sandbox(home: Path) -> None:
    """Print the finding on the sandbox, for the master's doctor."""
    import msgspec

    from volunteer.doctor.examining import sandbox

    click.echo(msgspec.json.encode(sandbox(home)))


COMMANDS = [doctor, try_sandbox]
