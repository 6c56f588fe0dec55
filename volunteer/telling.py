"""Keeps the status file true, and touches the disk only when something has changed."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import structs

from bitdew.errors import printable
from volunteer import control
from volunteer.agent import Agent
from volunteer.control import Contribution, Mode, Parting, Status, Wish, Work

_FIGURES_SECONDS = 1
_SIZE_SECONDS = 5
_LONGEST_STEP = 2  # more than this between two looks was spent asleep


class Teller:
    def __init__(self, agent: Agent, home: Path, overridden: list[str]) -> None:
        self._overridden = overridden
        self._agent = agent
        self._path = home / control.STATUS_FILE
        self._written = earlier = control.read_status(home)
        self._before, self._name = earlier.contributed, earlier.name
        self._seconds = 0.0
        self._looked = self._due = self._size_due = agent.reactor.seconds()
        self._stored = 0

    def tell(
        self, wish: Wish, mode: Mode, policy: Mapping[str, object], mistake: str | None
    ) -> None:
        agent, now = self._agent, self._agent.reactor.seconds()
        self._seconds += min(len(agent.runs), agent.offer.slots) * min(
            now - self._looked, _LONGEST_STEP
        )
        self._looked = now
        state, reason, written = self._state(wish, mode), agent.offer.reason or None, self._written
        news = (state, reason, wish.ticket) != (written.state, written.reason, written.ticket)
        if now < self._due and not news:
            return
        self._due = now + _FIGURES_SECONDS / 2
        if now >= self._size_due:
            self._size_due, self._stored = (
                now + _SIZE_SECONDS,
                agent.store.size() + agent.pool.cache.size,
            )
        tasks = Counter(assign.task.job for assign, _ in agent.runs.values())
        self._write(
            Status(
                state=state,
                reason=reason,
                mode=mode,
                until=None if mode is Mode.AUTO else wish.until,
                name=agent.name or self._name,
                master=str(agent.membership.address),
                connected=agent.alone_since is None,
                trouble=agent.trouble,
                slots=agent.options.slots,
                work=[
                    Work(job, printable(spec.name), printable(spec.submitter), tasks[job])
                    for job, spec in agent.jobs.items()
                    if tasks[job]
                ],
                stored=self._stored,
                to_hand_over=agent.handing.left if agent.handing else None,
                sandbox=agent.pool.sandbox_name,
                policy=dict(policy),
                overridden=self._overridden,
                policy_mistake=mistake,
                contributed=self._contribution(),
                ticket=wish.ticket,
            )
        )

    def sign_off(self, reason: str | None, wish: Wish) -> None:
        last = self._written
        self._write(
            Status(
                reason=reason,
                name=last.name,
                master=last.master,
                stored=self._agent.store.size(),
                contributed=self._contribution(),
                member=self._agent.member,
                ticket=wish.ticket,
            )
        )

    def _state(self, wish: Wish, mode: Mode) -> str:
        agent = self._agent
        if agent.offer.parting:
            return "finishing" if wish.parting in (Parting.FINISH, None) else "leaving"
        if mode is Mode.PAUSED:
            return "paused"
        if not agent.offer.slots:
            return "waiting"
        if agent.runs:
            return "working"
        return "ready" if agent.alone_since is None else "offline"

    def _contribution(self) -> Contribution:
        agent, before = self._agent, self._before
        return structs.replace(
            before,
            tasks=before.tasks + agent.tasks_done,
            seconds=round(before.seconds + self._seconds, 1),
            uploaded=before.uploaded + agent.bandwidth.up.total,
            downloaded=before.downloaded + agent.bandwidth.down.total,
            certified_tasks=agent.credit.tasks if agent.credit else before.certified_tasks,
            certified_seconds=agent.credit.seconds if agent.credit else before.certified_seconds,
        )

    def _write(self, status: Status) -> None:
        if status != self._written:
            with suppress(OSError):  # a full disk: the next look tries again
                control.publish(self._path, msgspec.json.encode(status))
                self._written = status
