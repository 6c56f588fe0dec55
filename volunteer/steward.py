"""Holds the agent to its owner's policy and wishes, and says in the status file what it does."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.wire import credentials
from bitdew.wire import messages as m
from volunteer import control, trimming
from volunteer.agent import Agent
from volunteer.connection import Dismissed
from volunteer.control import Mode, Parting
from volunteer.options import Options, physical_memory
from volunteer.policy import settings
from volunteer.policy.deciding import Conditions, Load, Presence, objection
from volunteer.policy.file import PolicyFile
from volunteer.telling import Teller

if TYPE_CHECKING:
    from volunteer.sensing.watching import Watcher

_EAGER_SECONDS = 0.2
_CALM_SECONDS = 1.0
_LOAD_SECONDS = 5
_WARM_SECONDS = 30
_SETTLING_SECONDS = 5
_TRIM_SECONDS = 300
_KEPT_SHARE = 0.75  # of the disk limit; a store that filled it would leave tasks no room
_MASTERLESS_PARTING_SECONDS = 5

log = Logger()


@dataclass(frozen=True)
class Terms:
    """What the command line says for this run."""

    overrides: Mapping[str, object] = field(default_factory=dict)
    give_up_after: float | None = None
    hand_over_within: float | None = None  # of a SIGTERM


def _room(policy: settings.Policy, home: Path) -> int:
    return policy.disk.of(shutil.disk_usage(home).total)


def options_under(policy: settings.Policy, base: Options, home: Path) -> Options:
    cores = min(os.cpu_count() or 1, limits.SLOTS_PER_HOST)
    slots = policy.slots.of(cores) or int(policy.slots.share > 0)
    return replace(
        base,
        slots=slots,
        memory=policy.memory.of(physical_memory() // max(slots, 1)) or None,
        disk=_room(policy, home) or None,  # a machine that keeps no data still runs tasks
        relay=policy.relay and not (policy.upload or policy.download),
    )


class Steward:
    def __init__(self, agent: Agent, home: Path, file: PolicyFile, terms: Terms) -> None:
        self.finished: Deferred[None] = Deferred()
        self._agent = agent
        self._reactor = agent.reactor
        self._home = home
        self._file = file
        self._terms = terms
        self._teller = Teller(agent, home, sorted(terms.overrides))
        self._key_path = home / credentials.MEMBERSHIP_FILE
        self._wish_path = home / control.WISH_FILE
        self._wish_stamp = control.stamp(self._wish_path)
        self._wish = control.read_wish(home)
        self._watcher: Watcher | None = None
        self._load, self._load_due, self._our_seconds = Load(), 0.0, 0.0
        self._deadline: float | None = None
        self._timer: Any = None
        self._withheld_at: float | None = None
        self._handed: tuple[object, float] = None, 0.0  # how far a handover has got, and when
        self._adopt_policy()
        # Only a machine that is given over to the grid keeps processes ready for a first job.
        self._rest_at: float | None = self._reactor.seconds() + _WARM_SECONDS * (not self._watcher)
        self._trim_at = self._reactor.seconds() + _SETTLING_SECONDS
        agent.stirred = self._look_soon
        self._look()

    def terminate(self) -> None:
        """The machine is about to be taken away."""
        if self._deadline is None:
            self._deadline = self._reactor.seconds() + (self._terms.hand_over_within or 0)
            self._look_soon()

    def close(self, reason: str | None) -> None:
        self._agent.stirred = lambda: None
        if self._timer and self._timer.active():
            self._timer.cancel()
        if self._key_path.exists():
            self._teller.sign_off(reason, self._wish)

    def _look_soon(self) -> None:
        if self._timer and self._timer.active():
            self._timer.reset(0)

    def _look(self) -> None:
        agent, now = self._agent, self._reactor.seconds()
        self._timer = self._reactor.callLater(_CALM_SECONDS, self._look)  # whatever fails below
        if not self._key_path.exists():  # with it went the owner's policy, and any way to stop us
            if not self.finished.called:
                self.finished.errback(Dismissed(f"the agent's state in {self._home} was deleted"))
            return
        if self._file.refresh():
            self._adopt_policy()
            if not self._file.mistake:
                log.info("the new policy is in force")
        if (stamp := control.stamp(self._wish_path)) != self._wish_stamp:
            self._wish, self._wish_stamp = control.read_wish(self._home), stamp
        mode = self._wish.mode_at(time.time())
        self._offer(mode, objection(self._policy, mode, self._conditions(now)))
        self._tidy(now)
        self._teller.tell(self._wish, mode, self._values, self._file.mistake)
        eager = bool(agent.jobs and agent.offer.slots)
        if self._watcher:
            self._watcher.set_eager(eager)
        if eager:
            self._timer.reset(_EAGER_SECONDS)
        self._consider_ending(now)

    def _adopt_policy(self) -> None:
        if self._file.mistake:
            log.warn("{mistake}; the last good policy stays in force", mistake=self._file.mistake)
        self._values = settings.completed({**self._file.values, **self._terms.overrides})
        self._policy = policy = settings.policy_of(self._values)
        agent = self._agent
        agent.bandwidth.up.rate, agent.bandwidth.down.rate = policy.upload, policy.download
        agent.apply(options_under(policy, agent.options, self._home))
        share = _KEPT_SHARE if agent.options.slots else 1
        self._room = int(share * _room(policy, self._home))
        curious = policy.idle or policy.busy or not policy.on_battery
        if curious and not self._watcher:
            from volunteer.sensing.watching import Watcher

            self._watcher = Watcher()
        elif self._watcher and not curious:
            self._watcher.close()
            self._watcher = None

    def _conditions(self, now: float) -> Conditions:
        watcher, limit = self._watcher, self._policy.busy
        presence = watcher.presence if watcher else Presence()
        if not limit or (limit.only_with_users and not presence.logged_in):
            self._load, self._load_due = Load(), 0.0
        elif now >= self._load_due:
            self._load_due = now + _LOAD_SECONDS
            self._measure_load()
        on_battery = bool(watcher and watcher.on_battery)
        return Conditions(presence, on_battery, self._load.share, datetime.now())

    def _measure_load(self) -> None:
        if (
            self._withheld_at is None
            or self._reactor.seconds() - self._withheld_at < 2 * _LOAD_SECONDS
        ):
            self._our_seconds = self._agent.pool.cpu_seconds()  # dear, and still while suspended
        times = psutil.cpu_times()._asdict()
        busy = sum(times.get(kind, 0) for kind in ("user", "nice", "system", "irq", "softirq"))
        total = busy + sum(times.get(kind, 0) for kind in ("idle", "iowait", "steal"))
        ours = self._our_seconds + time.process_time()
        self._load.observe(total, busy, times.get("nice", 0), ours)

    def _offer(self, mode: Mode, reason: str | None) -> None:
        agent, parting = self._agent, self._wish.parting
        if self._deadline is not None:
            reason = "shutting down"
        elif parting and parting is not Parting.FINISH:
            reason = "leaving the grid"
        elif not agent.options.slots:
            reason = "it only stores data"
        slots = 0 if reason else agent.options.slots
        going = bool(parting) or self._deadline is not None
        quiet = going or mode is Mode.PAUSED
        reason = "finishing its tasks" if slots and going else (reason or "")[:1000]
        if reason != agent.offer.reason:
            log.info("{news}", news=f"taking no tasks: {reason}" if reason else "taking tasks")
        memory = agent.options.memory or physical_memory()
        agent.keeper.set_room(self._room, accepting=not quiet)
        agent.make_offer(m.Offer(slots, memory, reason, agent.options.relay and not quiet, going))

    def _tidy(self, now: float) -> None:
        """Give the memory back that waiting tasks and warm processes hold."""
        agent = self._agent
        if agent.offer.slots:
            self._withheld_at = None
        elif self._withheld_at is None:
            self._withheld_at = now
            agent.pool.rest()
        elif agent.runs and now - self._withheld_at >= self._policy.keep_suspended:
            agent.drop_runs()
        if agent.jobs:
            self._rest_at = self._trim_at = now + _WARM_SECONDS
        elif self._rest_at is not None and now >= self._rest_at:
            self._rest_at = None
            agent.pool.rest()
        if now >= self._trim_at:
            self._trim_at = now + _TRIM_SECONDS  # dialling again touches much
            with suppress(OSError):
                trimming.trim()

    def _consider_ending(self, now: float) -> None:
        agent, parting, patience = self._agent, self._wish.parting, self._terms.give_up_after
        alone = 0.0 if agent.alone_since is None else now - agent.alone_since
        handed = bool(agent.handing and agent.handing.done)
        working = bool(agent.runs and agent.offer.slots)
        progress = agent.offer.parting, working, agent.handing, agent.bandwidth.up.total
        if progress != self._handed[0]:
            self._handed = progress, now
        if self.finished.called:
            return
        if parting is Parting.QUIT:
            self.finished.errback(Dismissed("this machine has left the grid"))
        elif parting is Parting.LEAVE_AT_ONCE or (parting is Parting.LEAVE and handed):
            agent.send(m.Leave())
        elif parting is Parting.FINISH or self._deadline is not None:
            stalled = now - self._handed[1] > control.STALLED_SECONDS  # as on a damaged last copy
            late = self._deadline is not None and now >= self._deadline
            if handed or late or (not working and (stalled or alone > _MASTERLESS_PARTING_SECONDS)):
                log.info("stopping{how}", how="" if handed else " before its data was handed over")
                self.finished.callback(None)
        elif patience and alone > patience:
            address = agent.membership.address
            self.finished.errback(
                BitdewError(f"gave up on the master at {address}: {agent.trouble}")
            )
