"""The commit-first vote on one task."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct

from certify.receipts import Outcome

MAX_QUORUM = 5
WINNING_LEAD = 3
_WITNESSES = 2  # strangers who must have compared a result before its owner loses by it


class Vote(Struct, frozen=True, array_like=True, gc=False):
    owner: str
    trusted: bool
    drawn: bool  # the owner was drawn at random, after the first receipt
    outcome: Outcome
    partners: tuple[str, ...] = ()  # if it was resumed, all who had a hand in it: one vote
    alike: tuple[Outcome, ...] = ()  # what it found to be within tolerance of its outcome
    unlike: tuple[Outcome, ...] = ()  # and what it did not
    computed: bool = True  # otherwise it only compared others' results
    waived: bool = False  # the owner has a long clean record, and the sample passed it over
    platform: int = 0  # the same for hosts that should round alike
    seconds: float = 0.0

    def accepts(self, verdict: Hashable) -> bool:
        return self.outcome.verdict == verdict or any(o.verdict == verdict for o in self.alike)


class Standing(NamedTuple):
    winner: Outcome | None = None
    checks_missing: int = 0
    needs_arbiter: bool = False


class Tally:
    __slots__ = ("comparisons", "votes")

    def __init__(self) -> None:
        self.votes: list[Vote] = []
        self.comparisons: tuple[Vote, ...] = ()

    @property
    def owners(self) -> set[str]:
        votes = (*self.votes, *self.comparisons)
        return {owner for vote in votes for owner in (vote.owner, *vote.partners)}

    @property
    def ruling(self) -> Vote | None:
        """The last trusted run."""
        for vote in reversed(self.votes):
            if vote.trusted:
                return vote
        return None

    @property
    def unanimous(self) -> bool:
        first = self.votes[0].outcome if self.votes else Outcome()
        for vote in self.votes:
            if vote.outcome != first and vote.outcome.verdict != first.verdict:
                return False
        return True

    def add(self, vote: Vote) -> None:
        if vote.computed:
            self.votes.append(vote)
        else:
            self.comparisons += (vote,)

    def void(self, owner: str, *, even_trusted: bool = False) -> bool:
        """Strike out an owner's votes; says whether there were any."""
        if owner not in self.owners:
            return False
        votes, self.votes, self.comparisons = [*self.votes, *self.comparisons], [], ()
        for vote in votes:
            if owner not in (vote.owner, *vote.partners) or (vote.trusted and not even_trusted):
                self.add(vote)
        return len(self.votes) + len(self.comparisons) < len(votes)

    def disputed(self, quorum: int) -> bool:
        """Whether results differ, and have not been found alike."""
        return not self.unanimous and all(
            len(self.supporters(vote.outcome, quorum)) < len(self.votes) for vote in self.votes
        )

    def worth_comparing(self, quorum: int) -> bool:
        """Whether the dispute may be about rounding, which takes no run to find out."""
        return self.disputed(quorum) and not any(v.unlike or v.outcome.failed for v in self.votes)

    def standing(self, quorum: int, *, arbiter: bool) -> Standing:
        """Where the vote stands; `arbiter` says whether a trusted slot could be asked."""
        if not self.votes:
            return Standing()
        if ruling := self.ruling:
            # On a match the first result stands, and with it what was built on it.
            return Standing(
                next(v.outcome for v in self.votes if ruling.accepts(v.outcome.verdict))
            )
        if self.unanimous:
            outcome, support, opposition = self.votes[0].outcome, self._weight(self.votes), None
        else:
            outcome, support, opposition = self._leader(quorum)
        if arbiter and (opposition is not None or outcome.failed):
            return Standing(needs_arbiter=True)
        needed = quorum if opposition is None else max(quorum, opposition + WINNING_LEAD)
        if support >= needed:
            return Standing(outcome)
        if opposition is not None and self.worth_comparing(quorum):
            return Standing(None, max(1, quorum - 1 - len(self.comparisons)))
        return Standing(None, needed - support)

    def supporters(self, outcome: Outcome, quorum: int) -> list[Vote]:
        verdict = outcome.verdict
        return [
            vote
            for vote in self.votes
            if vote.accepts(verdict) or self._vouched(verdict, vote.outcome.verdict, quorum)
        ]

    def dissenters(self, winner: Outcome, quorum: int) -> list[Vote]:
        if self.unanimous:
            return []
        supporters = self.supporters(winner, quorum)
        return [vote for vote in self.votes if not vote.trusted and vote not in supporters]

    def refutes(self, vote: Vote, winner: Outcome) -> bool:
        """Whether those who are right compared this vote's result with theirs."""
        witnesses = [
            other
            for other in self.votes
            if other.accepts(winner.verdict) and vote.outcome in other.unlike
        ]
        return len(witnesses) >= _WITNESSES or any(witness.trusted for witness in witnesses)

    def _vouched(self, one: Hashable, other: Hashable, quorum: int) -> bool:
        """A stranger's word that two results are alike is worth no more than a check of theirs."""
        vouchers = [
            vote
            for vote in (*self.votes, *self.comparisons)
            if (vote.trusted or vote.drawn) and vote.accepts(one) and vote.accepts(other)
        ]
        if any(vote.trusted for vote in vouchers):
            return True
        denied = any(
            vote.accepts(ours) and any(rival.verdict == theirs for rival in vote.unlike)
            for vote in self.votes
            for ours, theirs in ((one, other), (other, one))
        )
        return not denied and len({vote.owner for vote in vouchers}) >= max(1, quorum - 1)

    def _leader(self, quorum: int) -> tuple[Outcome, int, int | None]:
        """The earliest best result, its support, and that of its strongest rival if it has one."""
        camps = [(vote.outcome, self.supporters(vote.outcome, quorum)) for vote in self.votes]
        outcome, supporters = max(camps, key=lambda camp: (self._weight(camp[1]), len(camp[1])))
        rivals = [[vote for vote in camp if vote not in supporters] for _, camp in camps]
        opposition = max(map(self._weight, rivals)) if any(rivals) else None
        return outcome, self._weight(supporters), opposition

    def _weight(self, votes: list[Vote]) -> int:
        """How many owners these votes count for.

        Of the runs that were not drawn only the earliest counts, because their hosts could
        have arranged to get them. The others can still open a dispute.
        """
        first = next((vote for vote in self.votes if not vote.drawn), None)
        return len({vote.owner for vote in votes if vote.drawn or vote is first})
