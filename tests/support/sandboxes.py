"""The Linux sandboxes that this machine has, judged without the code under test."""

import ctypes
import os
import shutil
import subprocess
import sys
from functools import cache

import pytest
from twisted.internet import reactor
from twisted.internet.task import deferLater

from support import as_nobody

KINDS = ["bubblewrap", "landlock"]


@cache
def lack(kind):
    if sys.platform != "linux":
        return "Linux"
    if kind == "bubblewrap":
        trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        works = shutil.which("bwrap") and not subprocess.run(trial, capture_output=True).returncode
        return None if works else "bubblewrap, and user namespaces"
    version = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (444, 0, 0, 1)))
    return None if version >= 3 else "Linux 6.2 or newer, with Landlock"


def force(kind, monkeypatch):
    if missing := lack(kind):
        pytest.skip(f"needs {missing}")
    monkeypatch.setenv("BITDEW_SANDBOX", kind)


def variant(*values, quick, **options):
    """Parameters of a test, which are left to the full trials unless `quick`."""
    return pytest.param(*values, marks=() if quick else pytest.mark.full, **options)


def chiefly(kind):
    """For a test of the agent's own logic: only the full trials repeat it in the other kind."""
    kinds = [variant(one, quick=one == kind) for one in KINDS]
    return pytest.mark.parametrize("hosts", kinds, indirect=True)


async def eventually(condition):
    for _ in range(1500):
        if value := condition():
            return value
        await deferLater(reactor, 0.02)
    raise AssertionError(f"gave up waiting for {condition}")


def need_any():
    if all(map(lack, KINDS)):
        pytest.skip("needs bubblewrap or Landlock")


def ordinary_user(folder):
    """What to put before a command so that it runs as a user who owns `folder`, and is not root."""
    if os.geteuid():
        return []
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("as root, needs mount namespaces to become an ordinary user")
    for path in folder, *folder.rglob("*"):
        os.chown(path, as_nobody.NOBODY, as_nobody.NOBODY)
    return [sys.executable, as_nobody.__file__, str(folder)]
