"""What the master and the agent share as processes."""

import subprocess
import sys


def test_the_log_rotates(tmp_path):
    script = """
import pathlib, sys
from twisted.logger import Logger
from bitdew.wire import daemon

async def chatter(reactor):
    for number in range(600):
        Logger("volunteer").info("{text} {number}", text="x" * 10_000, number=number)

daemon.run(chatter, supervised=False, log=pathlib.Path(sys.argv[1]))
"""
    argv = [sys.executable, "-c", script, tmp_path / "log"]
    subprocess.run(argv, check=True, stderr=subprocess.DEVNULL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "log.1", "log.2", "log.3"]
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= 1 << 20
    assert (tmp_path / "log").read_text().endswith(" 599\n")
