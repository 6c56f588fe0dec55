"""How a job's result was checked, in plain words."""

from collections.abc import Iterator

from bitdew.jobs.spec import Certify
from bitdew.wire.api import Checks, JobState, JobStatus


def describe(status: JobStatus) -> Iterator[str]:
    if status.state is JobState.RUNNING:
        yield _rule(status)
    elif status.state is JobState.DONE and status.checks:
        yield _account(status, status.checks)
    if status.reused:
        yield f"{status.reused} of {status.tasks} tasks were reused from earlier jobs"
    if refuted := [owner for owner in status.expelled if owner in status.refuted]:
        kept = "none of their results was kept"
        if status.executor:
            kept = "what had been answered before they were caught may rest on them"
        yield f"wrong results came from: {', '.join(refuted)}; {kept}"
    if excused := [owner for owner in status.expelled if owner not in status.refuted]:
        yield f"left out, as their results could not be confirmed: {', '.join(excused)}"
    for owner, tasks in status.banned_since.items():
        yield (
            f"warning: {_results(tasks)} relied on {owner}, who has since been banned; "
            "run the job again to be sure"
        )


def _rule(status: JobStatus) -> str:
    voting = f"when {status.quorum} owners agree on it or a trusted slot has computed it"
    if status.certify == Certify.TRUSTED:
        return "only trusted hosts take part"
    if status.certify == Certify.OFF:
        return "results are not being checked"
    if status.certify == Certify.ADAPTIVE and not status.expelled:
        return f"a result stands {voting}; owners with a long clean record are only sampled"
    return f"a result stands {voting}"


def _account(status: JobStatus, checks: Checks) -> str:
    unchecked = "not checked"
    if status.certify == Certify.ADAPTIVE:
        unchecked = "taken unchecked from owners with a long clean record"
    ways = {
        f"agreed by at least {status.quorum} owners, with checkers drawn at random": checks.agreed,
        "computed on a trusted slot": checks.trusted,
        unchecked: checks.unchecked,
    }
    text = "; ".join(f"{_results(count)} {way}" for way, count in ways.items() if count)
    if status.spot_checks:
        text += f"; spot checks on a trusted slot: {status.spot_checks}"
    if checks.rounded:
        text += f"; for {_results(checks.rounded)}, hosts differed only within tolerance"
    return text


def _results(count: int) -> str:
    return f"{count} result" + "s" * (count != 1)
