import os

import pytest
from hypothesis import HealthCheck, settings

from bitdew import Grid

pytest.register_assert_rewrite("support")

from support.cluster import Cluster  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests start hundreds of interpreters, which should not each compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# At the lowest priority, anything else that the machine does would starve the tests' tasks.
os.environ["BITDEW_TASK_NICENESS"] = "10"


@pytest.fixture(autouse=True)
def private_homes(tmp_path, monkeypatch):
    """No test may touch the state of the person who runs it."""
    monkeypatch.setenv("BITDEW_HOME", str(tmp_path / "master"))
    monkeypatch.setenv("BITDEW_VOLUNTEER_HOME", str(tmp_path / "volunteer"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def grid():
    with Grid.local(slots=2) as local:
        yield local


@pytest.fixture
def cluster(tmp_path):
    started = Cluster(tmp_path)
    yield started
    started.close()
