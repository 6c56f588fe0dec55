"""Shuts owners out, by a ban or by the operator's word, and lets them back in."""

from typing import TYPE_CHECKING

from twisted.logger import Logger

from bitdew.errors import BitdewError
from master.catalog.owners import OwnerBook
from master.core.reckoning import Reckoning

if TYPE_CHECKING:
    from master.hub import Hub

log = Logger()


class Owners:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self.book = OwnerBook(hub.journal)
        hub.reputations.update(self.book.load())

    def enter(self, job: str, reckoning: Reckoning) -> None:
        """Part of the commit that ends the job."""
        self.book.save(self._hub.reputations, reckoning.owners)
        self.book.add_reliance(job, reckoning.relied)

    def enforce_bans(self, job: str, losers: list[str]) -> None:
        for owner in losers:
            reputation = self._hub.reputations[owner]
            if reputation.banned and job in reputation.lost:
                log.warn("{owner} is banned after losing in several jobs", owner=owner)
                self._shut_out(owner, revoked=False)

    def revoke(self, owner: str) -> None:
        hub = self._hub
        hub.members.revoke(owner)
        for job in list(hub.scheduler.jobs.values()):
            if job.record.submitter == owner:
                hub.jobs.cancel(job.record.id)
        self._shut_out(owner, revoked=True)

    def pardon(self, owner: str) -> None:
        hub = self._hub
        reputation = hub.reputations.get(owner)
        if not reputation and not hub.members.hosts(owner):
            raise BitdewError(f"there is no owner named {owner!r}")
        if not hub.members.reinstate(owner) and not (reputation and reputation.lost):
            raise BitdewError(f"{owner} has nothing to be pardoned for")
        hub.reputations[owner].lost = []
        with hub.journal.at_once():
            self.book.save(hub.reputations, [owner])
        hub.scheduler.enrolled.update(member.name for member in hub.members.hosts(owner))

    def _shut_out(self, owner: str, *, revoked: bool) -> None:
        hub = self._hub
        hub.scheduler.void(owner, even_trusted=revoked)
        for session in list(hub.sessions.values()):
            if (
                session.host
                and session.host.owner == owner
                and (revoked or not session.host.trusted)
            ):
                session.shut_out(revoked=revoked)
        for member in hub.members.hosts(owner):
            if member.banned:
                hub.placement.write_off(member.name)
                hub.scheduler.enrolled.discard(member.name)
        hub.act()
        hub.commit()
