"""What tests share."""

import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
_DATA = ROOT.parent / "shared" / "data"


def shared_data(name):
    """A folder of the reference data, which lies beside the checkout if it is there at all."""
    if not (_DATA / name).exists():
        pytest.skip(f"needs the reference data in ../shared/data/{name}")
    return _DATA / name


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.02)
    return value
