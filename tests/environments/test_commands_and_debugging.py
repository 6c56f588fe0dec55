"""A job's libraries reach a streaming job's commands, and a task under the debugger."""

import pytest

from support.wheels import make_wheel

FAILING = """\
# /// script
# dependencies = ["prism"]
# ///
import prism
from bitdew import Job

job = Job(map=lambda _: {}[prism.VERSION])
"""


@pytest.mark.full
def test_libraries_are_there(cluster, shelf, index):
    make_wheel(shelf, "prism", "1.5")
    cluster.serve()
    (cluster.folder / "job.py").write_text(FAILING)

    mapper = "python3 -c 'import prism; print(prism.VERSION)'"
    flags = ["-input", "job.py", "-mapper", mapper, "--with", "prism"]
    assert cluster.bitdew("streaming", *flags).stdout == b"1.5\n"

    for failing in (
        ["streaming", *flags, "-reducer", "python3 -c 'import prism; {}[prism.VERSION]'"],
        ["submit", "job.py", "--range", 1],
    ):
        job = cluster.bitdew(*failing, check=False).errors.split()[-1]
        assert "KeyError: '1.5'" in cluster.bitdew("debug", job, check=False).errors
    assert "KeyError: '1.5'" in cluster.bitdew("debug", "job.py", "--range", 1, check=False).errors
