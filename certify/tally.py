"""The commit-first vote on one task."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct

from certify.receipts import Outcome

MAX_QUORUM = 5
WINNING_LEAD = 3


class Vote(Struct, frozen=True, array_like=True):
    owner: str
    trusted: bool
    drawn: bool  # the owner was drawn at random, after the first receipt
    outcome: Outcome
    partners: tuple[str, ...] = ()  # if it was resumed, all who had a hand in it: one vote
    alike: tuple[Outcome, ...] = ()  # what a trusted run found to be within tolerance of its own

    @property
    def accepted(self) -> set[Hashable]:
        return {outcome.verdict for outcome in (self.outcome, *self.alike)}


class Standing(NamedTuple):
    winner: Outcome | None = None
    checks_missing: int = 0
    needs_arbiter: bool = False


class Tally:
    __slots__ = ("votes",)

    def __init__(self) -> None:
        self.votes: list[Vote] = []

    @property
    def owners(self) -> set[str]:
        return {owner for vote in self.votes for owner in (vote.owner, *vote.partners)}

    @property
    def disputed(self) -> bool:
        """Whether results differ, and a trusted run has not found them alike."""
        if len(self.votes) < 2:
            return False
        verdicts = {vote.outcome.verdict for vote in self.votes}
        return len(verdicts) > 1 and not any(verdicts <= vote.accepted for vote in self.votes)

    def add(self, vote: Vote) -> None:
        self.votes.append(vote)

    def void(self, owner: str, *, even_trusted: bool = False) -> bool:
        """Strike out an owner's votes; says whether there were any."""
        before = len(self.votes)
        self.votes = [
            vote
            for vote in self.votes
            if owner not in (vote.owner, *vote.partners) or (vote.trusted and not even_trusted)
        ]
        return len(self.votes) < before

    def standing(self, quorum: int, *, arbiter: bool) -> Standing:
        """Where the vote stands; `arbiter` says whether a trusted slot could be asked."""
        for vote in reversed(self.votes):
            if vote.trusted:
                # On a match the first result stands, and with it what was built on it.
                earliest = next(v for v in self.votes if v.outcome.verdict in vote.accepted)
                return Standing(earliest.outcome)
        if not self.votes:
            return Standing()
        leader, *rivals = sorted(self._camps(), key=lambda camp: -len(camp[1]))
        outcome, support = leader[0], len(leader[1])
        if arbiter and (rivals or outcome.failed):
            return Standing(needs_arbiter=True)
        needed = max(quorum, len(rivals[0][1]) + WINNING_LEAD) if rivals else quorum
        return Standing(outcome) if support >= needed else Standing(None, needed - support)

    def losers(self, winner: Outcome) -> list[Vote]:
        rulings = (vote.accepted for vote in self.votes if vote.trusted)
        right = next((each for each in rulings if winner.verdict in each), {winner.verdict})
        return [v for v in self.votes if not v.trusted and v.outcome.verdict not in right]

    def _camps(self) -> list[tuple[Outcome, set[str]]]:
        """Each result with the owners who count for it.

        Of the runs that were not drawn only the earliest counts, because their hosts could
        have arranged to get them. The others can still open a dispute.
        """
        camps: dict[Hashable, tuple[Outcome, set[str]]] = {}
        first = next((vote for vote in self.votes if not vote.drawn), None)
        for vote in self.votes:
            _, owners = camps.setdefault(vote.outcome.verdict, (vote.outcome, set()))
            if vote.drawn or vote is first:
                owners.add(vote.owner)
        return list(camps.values())
