"""Puts an agent together and runs it."""

import signal
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, DeferredList, FirstError

from bitdew.errors import BitdewError
from bitdew.wire import credentials, daemon
from volunteer import control
from volunteer.agent import Agent
from volunteer.connection import Dismissed, stay_connected
from volunteer.options import Options
from volunteer.policy import settings
from volunteer.policy.file import PolicyFile
from volunteer.steward import Steward, Terms, options_under

__all__ = ["Terms", "for_master", "for_owner"]


def for_master(home: Path, membership: credentials.Membership, options: Options) -> None:
    """One of a master's own agents, which has no owner to please."""
    with daemon.exclusive(home, "an agent"):
        daemon.run(
            lambda reactor: stay_connected(Agent(reactor, membership, home, options)),
            supervised=True,
        )


def for_owner(home: Path, base: Options, terms: Terms, *, departing: bool = False) -> None:
    """A `departing` agent is started by `leave`, and ends with it."""
    membership = credentials.load(home / credentials.MEMBERSHIP_FILE, credentials.Membership)
    stewards: list[Steward] = []

    async def main(reactor: Any) -> None:
        file = PolicyFile(home)
        policy = settings.policy_of({**file.values, **terms.overrides})
        try:
            agent = Agent(reactor, membership, home, options_under(policy, base, home))
        except BitdewError as error:  # such as that no sandbox works
            raise Dismissed(str(error)) from None
        stewards.append(steward := Steward(agent, home, file, terms))
        if terms.hand_over_within:
            signal.signal(signal.SIGTERM, lambda *_: reactor.callFromThread(steward.terminate))
        ends = [steward.finished, Deferred.fromCoroutine(stay_connected(agent))]
        try:
            await DeferredList(
                ends, fireOnOneCallback=True, fireOnOneErrback=True, consumeErrors=True
            )
        except FirstError as error:
            error.subFailure.raiseException()

    with daemon.exclusive(home, "an agent"):
        if control.read_wish(home).parting and not departing:
            control.change_wish(home, parting=None)  # it was meant for an earlier run
        reason = None
        try:
            daemon.run(main, supervised=departing, log=home / control.LOG_FILE)
        except Exception as error:
            reason = str(error)
            raise
        finally:
            if stewards:
                stewards[0].close(reason)
            elif reason:
                control.amend_status(home, state="stopped", reason=reason)
