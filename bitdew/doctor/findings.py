"""What a doctor found, and how it is shown."""

from collections.abc import Iterable
from enum import StrEnum

import click
import msgspec

from bitdew import terminal
from bitdew.errors import one_line


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Finding(msgspec.Struct):
    check: str
    verdict: Verdict
    found: str
    remedy: str | None = None


def ok(check: str, found: str) -> Finding:
    return Finding(check, Verdict.OK, found)


def warn(check: str, found: str, remedy: str) -> Finding:
    return Finding(check, Verdict.WARN, found, remedy)


def fail(check: str, found: str, remedy: str) -> Finding:
    return Finding(check, Verdict.FAIL, found, remedy)


def skip(check: str, why: str) -> Finding:
    return Finding(check, Verdict.SKIP, why)


def report(findings: Iterable[Finding], as_json: bool) -> None:
    """Each line as soon as it is known. Exits with 1 if a check failed."""
    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            verdict = finding.verdict.upper() if finding.remedy else finding.verdict
            click.echo(f"{verdict:<5} {finding.check:<11}{one_line(finding.found)}")
            if finding.remedy:
                click.echo(f"{'':<17}-> {one_line(finding.remedy)}")
    passed = all(finding.verdict is not Verdict.FAIL for finding in seen)
    if as_json:
        click.echo(terminal.safe_json(msgspec.json.encode({"ok": passed, "checks": seen})))
    if not passed:
        raise click.exceptions.Exit(1)
