"""The hosts that may work on one job, and the draw of checkers among their owners."""

from random import Random

from bitdew.jobs.spec import Certify, JobSpec
from master.core.hosts import Host

_DRAW_MARGIN = 8


class Crew:
    def __init__(self, spec: JobSpec, rng: Random) -> None:
        self._spec = spec
        self._rng = rng
        self.hosts: dict[str, Host] = {}
        self.workers: dict[str, Host] = {}  # those that are not reserved for checks
        self.arbiters: dict[str, Host] = {}
        self.voters: dict[str, list[Host]] = {}
        self.slots = 0
        self.expelled: list[str] = []
        self.slow: set[str] = set()
        self.unfit: dict[str, str] = {}
        self._owners: list[str] | None = None

    def objection(self, host: Host) -> str | None:
        if not host.trusted and self._spec.certify is Certify.TRUSTED:
            return "it is not trusted"
        if not host.may_see_private and self._spec.certify is Certify.TRUSTED:
            return "its site does not set allow_private"
        if host.tenancy and not host.tenancy.shared and host.tenancy.job != self._spec.id:
            return "it is not rented for this job"
        if not host.trusted and host.owner in self.expelled:
            return "its owner lost a dispute"
        if host.finishing or not host.slots:
            return host.reason or "it offers no slots"
        return self.inability(host)

    def inability(self, host: Host) -> str | None:
        if self._spec.code.python not in (None, host.python):
            return "it has Python {}.{}, and the job needs {}.{}".format(
                *host.python, *self._spec.code.python or ()
            )
        return self.unfit.get(host.name)

    def admit(self, host: Host) -> bool:
        if self.objection(host):
            return False
        self.hosts[host.name] = host
        if not host.reserved:
            self.workers[host.name] = host
            self.slots += host.slots
        if host.trusted:
            self.arbiters[host.name] = host
        else:
            self.voters.setdefault(host.owner, []).append(host)
            self._owners = None
        return True

    def dismiss(self, host: Host) -> bool:
        if not self.hosts.pop(host.name, None):
            return False
        if self.workers.pop(host.name, None):
            self.slots -= host.slots
        if not self.arbiters.pop(host.name, None):
            self.voters[host.owner].remove(host)
            if not self.voters[host.owner]:
                del self.voters[host.owner]
                self._owners = None
        return True

    def draw(self, count: int, excluded: set[str]) -> list[str] | None:
        """Owners picked with equal chances, however many hosts they run; None if too few.

        One who could not do the check before the job would otherwise end is a last resort.
        """
        if not count:
            return []
        if self._owners is None:
            self._owners = list(self.voters)
        for size in count, count + len(excluded) + _DRAW_MARGIN, len(self._owners):
            shuffled = self._rng.sample(self._owners, min(len(self._owners), size))
            able = [owner for owner in shuffled if owner not in excluded]
            prompt = [owner for owner in able if owner not in self.slow]
            if len(prompt) >= count:
                return prompt[:count]
        able.sort(key=self.slow.__contains__)
        return able[:count] if len(able) >= count else None

    def draw_prompt(self, excluded: set[str]) -> str | None:
        drawn = self.draw(1, excluded)
        return drawn[0] if drawn and drawn[0] not in self.slow else None
