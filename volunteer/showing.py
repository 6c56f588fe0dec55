"""The agent's status, in words."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from bitdew.errors import one_line
from volunteer import control
from volunteer.control import Mode, Status
from volunteer.policy import settings
from volunteer.policy.file import PolicyFile


def size(count: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count != 1)}"


def current(home: Path) -> Status:
    status = control.read_status(home)
    if control.is_running(home):
        return status if status.state != "stopped" else structs.replace(status, state="starting")
    file, wish = PolicyFile(home), control.read_wish(home)
    mode = wish.mode_at(time.time())
    reason = status.reason if status.state == "stopped" else None  # else it was killed
    return Status(
        reason=reason or ("it will start paused" if mode is Mode.PAUSED else None),
        mode=mode,
        until=None if mode is Mode.AUTO else wish.until,
        name=status.name,
        master=status.master,
        stored=status.stored,
        policy=settings.completed(file.values),
        policy_mistake=file.mistake,
        contributed=status.contributed,
        member=status.member,
    )


def _until(status: Status) -> str:
    return time.strftime(" until %a %H:%M", time.localtime(status.until)) if status.until else ""


def overriding(status: Status) -> Iterator[str]:
    """What makes the agent act otherwise than its policy file says."""
    if status.mode is Mode.ALWAYS:
        yield f"Works at all times{_until(status)}. End that with: bitdew-volunteer resume"
    if status.overridden:
        fixed = ", ".join(
            f"{name} = {json.dumps(status.policy[name])}" for name in status.overridden
        )
        yield f"Started with {fixed}. To change that, `run` or `install` with other options"


def _headline(status: Status) -> str:
    because = f" ({status.reason})" if status.reason else ""
    return {
        "working": "Working",
        "ready": "Ready: the grid has no work for this machine",
        "offline": "Offline",
        "waiting": f"Not working: {status.reason}",
        "paused": f"Paused{_until(status)}. Go on with: bitdew-volunteer resume",
        "finishing": "Finishing, and then stopping",
        "leaving": "Leaving the grid",
        "starting": "Starting",
        "stopped": f"Not running{because}. Start with: bitdew-volunteer run",
    }[status.state]


def _rows(status: Status, home: Path) -> Iterator[tuple[str, str]]:
    suspended = status.state in ("waiting", "paused")
    for work in status.work:
        yield (
            "Suspended" if suspended else "Job",
            f"{work.name} for {work.submitter or 'the operator'}: {_tasks(work.tasks)}",
        )
    if status.to_hand_over:
        yield "Handing over", size(status.to_hand_over)
    trouble = f"; not connected: {status.trouble}" if status.trouble else ""
    yield "Grid", f"{status.master}, as {status.name}{trouble}"
    if status.sandbox:
        yield "Slots", f"{status.slots}, with sandbox: {status.sandbox}"
    given = status.contributed
    yield "Contributed", f"{_tasks(given.tasks)} in {_duration(given.seconds)}"
    certified = f"{_tasks(given.certified_tasks)} in {_duration(given.certified_seconds)}"
    yield "Certified", f"{certified}, on all of this owner's machines"
    moved = f"{size(given.uploaded)} sent, {size(given.downloaded)} fetched"
    yield "Data", f"{size(status.stored)} stored, {moved}"
    if status.policy_mistake:
        yield "Policy", f"{status.policy_mistake}. The last good one is in force"
    else:
        yield "Policy", str(home / control.POLICY_FILE)
    for text in overriding(status):
        yield "Overridden", text
    yield "Log", str(home / control.LOG_FILE)


def describe(status: Status, home: Path) -> str:
    rows = (f"  {label:<13}{text}" for label, text in _rows(status, home))
    return "\n".join(map(one_line, [_headline(status), *rows]))
