import pytest

from certify.keys import ForgedError, Identity, Purpose
from certify.receipts import Claim, Outcome, Receipt
from certify.tally import Standing, Tally, Vote

RIGHT, WRONG, FAILED = Outcome("a", 1), Outcome("b", 1), Outcome(failure="boom")


def tally(*votes):
    """Each vote is (owner, outcome, how): first, drawn or trusted."""
    counted = Tally()
    for seat, (owner, outcome, how) in enumerate(votes, 10):
        counted.add(Vote(owner, how == "trusted", seat * (how == "drawn"), outcome))
    return counted


def test_a_drawn_second_owner_certifies():
    votes = tally(("ada", RIGHT, "first"))
    assert votes.standing(2, arbiter=True) == Standing(None, 1)
    votes.add(Vote("bob", False, 1, RIGHT))
    assert votes.standing(2, arbiter=True).winner == RIGHT
    assert votes.standing(3, arbiter=True) == Standing(None, 1)


def test_an_owner_counts_once():
    votes = tally(("ada", RIGHT, "first"), ("ada", RIGHT, "drawn"))
    assert votes.standing(2, arbiter=False).winner is None


def test_a_run_that_was_not_drawn_confirms_nothing_but_can_dispute():
    assert (
        tally(("a", WRONG, "first"), ("b", WRONG, "first")).standing(2, arbiter=True).winner is None
    )
    late = tally(("a", WRONG, "first"), ("b", WRONG, "drawn"), ("c", RIGHT, "first"))
    assert late.standing(2, arbiter=True).needs_arbiter


def test_one_trusted_run_outweighs_any_number():
    votes = tally(*[(name, WRONG, "drawn") for name in "abcde"], ("master", RIGHT, "trusted"))
    assert votes.standing(5, arbiter=True).winner == RIGHT
    assert [vote.owner for vote in votes.dissenters(RIGHT, 5)] == list("abcde")


def test_without_an_arbiter_a_dispute_needs_a_lead_of_three():
    votes = tally(("liar", WRONG, "first"), *[(name, RIGHT, "drawn") for name in "abc"])
    assert votes.standing(2, arbiter=False) == Standing(None, 1)
    votes.add(Vote("d", False, 1, RIGHT))
    assert votes.standing(2, arbiter=False).winner == RIGHT


def test_a_failure_is_confirmed_on_a_trusted_slot_if_there_is_one():
    votes = tally(("a", FAILED, "first"), ("b", Outcome(failure="other words"), "drawn"))
    assert votes.standing(2, arbiter=True).needs_arbiter
    assert votes.standing(2, arbiter=False).winner.failed


def test_counters_are_part_of_the_vote():
    assert tally(("a", RIGHT, "first"), ("b", Outcome("a", 1, (("n", 1),)), "drawn")).disputed(2)


def test_a_receipt_opens_only_unchanged_and_under_its_key():
    identity, claims = Identity(), [Claim(1, b"task", RIGHT, 0.5)]
    receipt = Receipt.sign(identity, claims)
    assert receipt.open(identity.public) == claims
    forgeries = [
        (receipt, Identity().public),
        (Receipt(receipt.payload.replace(b"task", b"tusk"), receipt.signature), identity.public),
        (Receipt(receipt.payload, identity.sign(Purpose.HELLO, receipt.payload)), identity.public),
        (Receipt(receipt.payload, b"short"), identity.public),
    ]
    for forged, key in forgeries:
        with pytest.raises(ForgedError):
            forged.open(key)


NEARLY = Outcome("a, in other last bits", 1)


def comparison(owner, trusted=False):
    return Vote(
        owner, trusted, 0 if trusted else ord(owner), RIGHT, alike=(NEARLY,), computed=False
    )


def test_a_comparison_joins_two_results_but_adds_no_vote():
    votes = tally(("a", RIGHT, "first"), ("b", NEARLY, "drawn"))
    assert votes.worth_comparing(2)
    votes.add(comparison("master", trusted=True))
    assert votes.standing(2, arbiter=True).winner == RIGHT and not votes.disputed(2)
    assert votes.standing(3, arbiter=True) == Standing(None, 1)


def test_one_stranger_cannot_talk_a_higher_quorum_into_agreement():
    votes = tally(("a", RIGHT, "first"), ("b", NEARLY, "drawn"), ("c", NEARLY, "drawn"))
    votes.add(comparison("d"))
    assert votes.standing(3, arbiter=False) == Standing(None, 1)
    votes.add(comparison("e"))
    assert votes.standing(3, arbiter=False).winner == RIGHT


def test_a_strangers_comparison_gives_way_to_a_run_that_found_a_difference():
    votes = tally(("a", RIGHT, "first"), ("b", NEARLY, "drawn"))
    votes.add(comparison("c"))
    votes.add(Vote("d", False, 1, NEARLY, unlike=(RIGHT,)))
    assert votes.standing(2, arbiter=False).winner is None


def test_nobody_is_refuted_by_a_run_that_did_not_compare():
    votes = tally(("a", NEARLY, "first"), ("master", RIGHT, "trusted"))
    assert not votes.refutes(votes.votes[0], RIGHT)
    votes.add(Vote("master", True, 0, RIGHT, unlike=(NEARLY,)))
    assert votes.refutes(votes.votes[0], RIGHT)


def test_a_checker_and_their_replacement_count_once():
    votes = tally(("a", WRONG, "first"))
    votes.add(Vote("b", False, 1, WRONG))
    votes.add(Vote("c", False, 1, WRONG))
    assert votes.standing(3, arbiter=True) == Standing(None, 1)
