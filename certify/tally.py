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
    drawn: int  # if the owner was drawn at random after the first receipt: for which seat, from 1
    outcome: Outcome
    partners: tuple[str, ...] = ()  # if it was resumed, all who had a hand in it: one vote
    alike: tuple[Outcome, ...] = ()  # what it found to be within tolerance of its outcome
    unlike: tuple[Outcome, ...] = ()  # and what it did not
    unread: tuple[Outcome, ...] = ()  # those of the latter that it could not fetch or compare
    computed: bool = True  # otherwise it only compared others' results
    waived: bool = False  # the owner has a long clean record, and the sample passed it over
    platform: int = 0  # the same for hosts that should round alike
    seconds: float = 0.0
    origin: bytes = b""  # if it was cast in an earlier job: on which task

    @property
    def accepted(self) -> set[Hashable]:
        return {outcome.verdict for outcome in (self.outcome, *self.alike)}


class Standing(NamedTuple):
    winner: Outcome | None = None
    checks_missing: int = 0
    needs_arbiter: bool = False


def _seats(votes: list[Vote]) -> int:
    return min(len({vote.owner for vote in votes}), len({vote.drawn for vote in votes}))


class Tally:
    __slots__ = ("_camps", "comparisons", "votes")

    def __init__(self) -> None:
        self.votes: list[Vote] = []
        self.comparisons: tuple[Vote, ...] = ()
        self._camps: tuple[int, dict[Hashable, list[Vote]]] | None = None  # at that quorum

    @property
    def owners(self) -> set[str]:
        votes = (*self.votes, *self.comparisons)
        return {owner for vote in votes for owner in (vote.owner, *vote.partners)}

    @property
    def seats(self) -> set[int]:
        return {vote.drawn for vote in (*self.votes, *self.comparisons)}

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
        self._camps = None
        if vote.computed:
            self.votes.append(vote)
        else:
            self.comparisons += (vote,)

    def void(self, owner: str, *, even_trusted: bool = False) -> bool:
        """Strike out an owner's votes; says whether there were any."""
        if owner not in self.owners:
            return False
        votes, self.votes, self.comparisons = [*self.votes, *self.comparisons], [], ()
        self._camps = None
        for vote in votes:
            if owner not in (vote.owner, *vote.partners) or (vote.trusted and not even_trusted):
                self.add(vote)
        return len(self.votes) + len(self.comparisons) < len(votes)

    def spent(self, quorum: int) -> set[str]:
        """Owners who have nothing to add. A checker may yet compare, and a comparer compute."""
        votes = self.votes
        if self.worth_comparing(quorum):
            votes = [vote for vote in votes if not vote.drawn] + self._up_to_date()
        return {owner for vote in votes for owner in (vote.owner, *vote.partners)}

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
                next(v.outcome for v in self.votes if v.outcome.verdict in ruling.accepted)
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
            return Standing(None, max(1, quorum - 1 - _seats(self._up_to_date())))
        return Standing(None, needed - support)

    def supporters(self, outcome: Outcome, quorum: int) -> list[Vote]:
        if self._camps is None or self._camps[0] != quorum:
            self._camps = quorum, self._find_camps(quorum)
        return self._camps[1][outcome.verdict]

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
            if winner.verdict in other.accepted and vote.outcome in other.unlike
        ]
        return len(witnesses) >= _WITNESSES or any(witness.trusted for witness in witnesses)

    def _up_to_date(self) -> list[Vote]:
        verdicts = {vote.outcome.verdict for vote in self.votes}
        return [v for v in (*self.votes, *self.comparisons) if v.drawn and verdicts <= v.accepted]

    def _find_camps(self, quorum: int) -> dict[Hashable, list[Vote]]:
        """For each result, the votes that are for it or for one that is alike."""
        voters = [(vote, vote.accepted) for vote in self.votes]
        judges = [(v, v.accepted) for v in (*self.votes, *self.comparisons) if v.trusted or v.drawn]
        denied = {
            frozenset((ours, rival.verdict))
            for vote, accepted in voters
            for ours in accepted
            for rival in vote.unlike
        }

        def vouched(pair: frozenset[Hashable]) -> bool:
            # A stranger's word that two results are alike is worth no more than a check of theirs.
            vouchers = [vote for vote, accepted in judges if pair <= accepted]
            enough = _seats(vouchers) >= max(1, quorum - 1)
            return any(vote.trusted for vote in vouchers) or (enough and pair not in denied)

        return {
            verdict: [
                vote
                for vote, accepted in voters
                if verdict in accepted or vouched(frozenset((verdict, vote.outcome.verdict)))
            ]
            for verdict in {vote.outcome.verdict for vote in self.votes}
        }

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
        have arranged to get them. A checker and whoever was drawn to replace them share a seat,
        or stalling would buy a coalition more draws. The others can still open a dispute.
        """
        first = next((vote for vote in self.votes if not vote.drawn), None)
        return _seats([vote for vote in votes if vote.drawn or vote is first])
