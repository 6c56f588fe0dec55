import pytest

from support import chaos

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("seed", [2, 3, 4, 5])
def test_fifty_rounds_of_random_kills(cluster, seed):
    chaos.run_rounds(cluster, 50, seed)
