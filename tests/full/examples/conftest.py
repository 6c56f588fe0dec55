"""A master with three sandboxed volunteers, for each example's trials."""

import pytest

from support.cluster import Cluster


@pytest.fixture(scope="module")
def shared_pool(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("pool"))
    cluster.sandbox = True
    try:
        cluster.serve()
        cluster.agents = [cluster.volunteer(owner) for owner in ("ada", "bob", "eve")]
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def pool(shared_pool, private_homes, monkeypatch):
    monkeypatch.setenv("BITDEW_HOME", str(shared_pool.home))
    return shared_pool
