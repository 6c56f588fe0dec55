"""What each kind of process must not pay for at its start."""

import sys

import pytest

from support.cluster import command


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("master.serve", "numpy pandas requests fsspec"),
        ("master.cli", "twisted requests msgspec sqlite_utils"),
        ("bitdew.jobs.worker", "twisted requests numpy click"),
    ],
)
def test_it_leaves_out(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules); import numpy"
    loaded = command([sys.executable, "-c", code]).stdout.decode().split()
    assert module in loaded and not set(unwanted.split()) & set(loaded)
