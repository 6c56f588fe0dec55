"""Books that a restore has put in doubt."""

from support.renting import Rig, site


def test_no_lease_grows_and_no_node_is_launched_while_the_books_are_in_doubt():
    rig = Rig(site(min_nodes=1, max_nodes=1))
    rig.run(30)
    (node,) = rig.fleet.nodes.values()
    paid, rig.fleet.books.in_doubt = node.paid, "restored"
    rig.run(600)
    assert (node.paid, rig.alive, len(rig.machines)) == (paid, [], 1)
    rig.fleet.books.in_doubt = None
    rig.run(30)
    assert len(rig.alive) == 1


def test_unbooked_money_is_not_spent_again():
    rig = Rig(site(min_nodes=1, max_nodes=1), budget=1.0)
    rig.fleet.books.enter_unbooked(0.8)
    rig.run(1000)
    assert 0.1 < rig.bill <= 0.2
