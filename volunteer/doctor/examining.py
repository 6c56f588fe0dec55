"""What keeps this machine from doing its best for the grid."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bitdew.client.api import Api
from bitdew.doctor import contact, machine
from bitdew.doctor.findings import Finding, Verdict, fail, ok, skip, warn
from bitdew.errors import BitdewError
from bitdew.wire import credentials
from bitdew.wire.operating import CHECKUP, Checkup, Reflection, Standing
from certify.keys import Identity, Purpose
from volunteer import control, showing
from volunteer.doctor import nat
from volunteer.enrolling import has_joined
from volunteer.sandbox import choosing
from volunteer.sandbox.base import Sandbox

_FILES = 1024
_JOIN = "ask the operator for an invite, and run `bitdew-volunteer join --replace INVITE`"
_STANDINGS = {
    Standing.MEMBER: ok("member", "the master knows this machine"),
    Standing.UNKNOWN: fail("member", "the master does not know this machine", _JOIN),
    Standing.REVOKED: fail("member", "this machine's owner was revoked", _JOIN),
    Standing.BANNED: fail(
        "member",
        "this machine's owner is banned for wrong results",
        "check its memory and cooling, and ask the operator for a pardon",
    ),
}


def examine(home: Path) -> Iterator[Finding]:
    if has_joined(home):
        yield from _with_master(home)
        yield _agent(home)
    else:
        yield fail("member", "this machine has not joined a grid", _JOIN.replace(" --replace", ""))
        yield from contact.alone()
    yield sandbox(home)
    yield machine.disk(home, "free some space, or lower `disk` with `bitdew-volunteer policy`")
    yield machine.files(machine.file_limit(), _FILES, "an agent")


def sandbox(home: Path) -> Finding:
    """The trial that an agent makes at its start, on the same disk but in a folder of its own."""
    try:
        with tempfile.TemporaryDirectory(dir=home if home.is_dir() else None) as folder:
            (tasks := Path(folder, "tasks")).mkdir()
            return ok("sandbox", f"{choosing.choose(tasks).name} confines a trial task")
    except OSError as error:
        return skip("sandbox", f"there is no room for a trial: {error}")
    except BitdewError as error:
        found, _, remedy = str(error).rpartition("). ")
        if not found:
            return fail("sandbox", remedy, f"unset {choosing.VARIABLE}")
        return fail("sandbox", f"{found})", remedy)


def _with_master(home: Path) -> Iterator[Finding]:
    try:
        member = credentials.load(home / credentials.MEMBERSHIP_FILE, credentials.Membership)
    except (BitdewError, OSError) as error:
        yield fail("member", str(error), "restore the file, or remove it and join again")
        return
    yield (reached := contact.reach("master", member.address, member.pin))
    if reached.verdict is not Verdict.OK:
        yield from contact.alone()
        yield skip("nat", "only the master can tell")
        return
    identity = Identity(member.seed)
    checkup = Checkup(identity.public, identity.sign(Purpose.HELLO, CHECKUP + member.pin))
    reflection = yield from contact.compare(
        Api(member.address, member.pin),
        lambda api: api.call("POST", "/checkups", Reflection, checkup),
    )
    if reflection:
        yield _STANDINGS[reflection.standing]
        yield nat.examine(member.address, member.pin, checkup)


def _agent(home: Path) -> Finding:
    status = showing.current(home)
    if status.policy_mistake:
        return warn("agent", status.policy_mistake, f"mend {home / control.POLICY_FILE}")
    if status.state == "stopped":
        found = "it is not running" + f": {status.reason}" * bool(status.reason)
        return warn("agent", found, "start it with `bitdew-volunteer install`, or `run`")
    if status.trouble:
        remedy = "if `master` above is ok, the agent runs with other proxy settings than this shell"
        return warn("agent", f"it is not connected: {status.trouble}", remedy)
    if status.sandbox == Sandbox.name and status.slots:
        found = "it runs without a sandbox: tasks may do whatever this user may do"
        return warn("agent", found, "start it without --no-sandbox")
    return ok("agent", f"it is {status.state}" + f": {status.reason}" * bool(status.reason))
