"""Sixteen processes append to one blob while hosts and the master are killed."""

import pytest

from support.storing import append_through_kills

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


@pytest.mark.parametrize("master_copy", [True, False])
def test_every_acknowledged_record_is_there_once_and_whole(cluster, master_copy):
    count = append_through_kills(cluster, 16, 8, seed=2, replica=2, master_copy=master_copy)
    print(f"{count} records")
