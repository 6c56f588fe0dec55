"""What the commands print: results on standard output, all else on standard error."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bitdew import terminal
from bitdew.commands import tell
from bitdew.durations import clock
from bitdew.errors import one_line
from bitdew.money import money

if TYPE_CHECKING:
    from bitdew.client.results import Result
    from bitdew.wire.api import JobStatus, LogEntry

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def output_options(command: Any) -> Any:
    folder = click.option(
        "-o", "--output", type=Path, metavar="DIR", help="A new folder, or bitdew://NAME."
    )
    formats = click.Choice(["jsonl", "tsv", "csv"], case_sensitive=False)
    format = click.option("--format", type=formats, default="jsonl", show_default=True)
    certificate = click.option(
        "--certificate", type=Path, metavar="FILE", help="Also write what `bitdew verify` checks."
    )
    return folder(format(certificate(command)))


def check_new(*targets: Path | None) -> None:
    from bitdew.client.results import check_new_output

    for target in filter(None, targets):
        check_new_output(target)


def print_json(value: object) -> None:
    import msgspec

    click.echo(terminal.safe_json(msgspec.json.format(msgspec.json.encode(value))))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [headings, *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def deliver(result: "Result", output: Path | None, format: str, certificate: Path | None) -> None:
    if output:
        result.save(output, format)
    else:
        result.write(terminal.results(), format)
    if certificate:
        result.save_certificate(certificate)


def moment(unix: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix))


def expiry(status: "JobStatus") -> str:
    """When the master forgets an ended job."""
    if not (retained := status.retained):
        return ""
    if retained.until:
        return moment(retained.until) + " (not fetched yet)" * (retained.term == "unfetched")
    return "not before it is fetched" if retained.term == "unfetched" else "never"


def retention(status: "JobStatus") -> list[str]:
    if not status.retained:
        return []
    hint = f"; `bitdew keep {status.id}` keeps it for good" * bool(status.retained.until)
    return [f"expires: {expiry(status)}{hint}"]


def summary(status: "JobStatus") -> list[str]:
    from bitdew.client import checking
    from bitdew.client.progress import outlook

    lines = [
        f"job {status.id} ({status.name}) is {status.state} after {clock(status.seconds)}: "
        f"{status.certified} of {status.tasks} tasks certified, "
        f"{status.runs} runs, {status.disputes} disputed"
    ]
    if status.state == "running":
        lines.append(outlook(status))
    if status.spent:
        lines.append(f"rented nodes have cost {money(status.spent)}")
    lines += checking.describe(status)
    lines += (f"{name}: {total}" for name, total in status.counters.items())
    lines += (f"skipped {where}: {why}" for where, why in status.skipped)
    return list(map(one_line, lines))


def tell_summary(status: "JobStatus") -> None:
    tell("\n".join(summary(status)))


def distinct(logs: "list[LogEntry]") -> "list[LogEntry]":
    """Each text once, though the task ran again to be checked."""
    return list({(entry.task, entry.text): entry for entry in logs}.values())
