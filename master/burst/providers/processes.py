"""Finds this user's watchdogs on one machine. Dask workers get these functions by value."""

import contextlib
import os

import psutil


def _watchdogs(prefix: str) -> list[tuple[str, psutil.Process]]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            arguments = process.cmdline()[-3:]
            ours = arguments[:2] == ["-I", "-"] and arguments[-1].startswith(prefix)
            if ours and process.uids().real == os.getuid():
                found.append((arguments[-1].removeprefix(prefix), process))
    return found


def running(prefix: str) -> dict[str, int]:
    return {name: process.pid for name, process in _watchdogs(prefix)}


def terminate(prefix: str, name: str) -> None:
    for found, process in _watchdogs(prefix):
        if found == name:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
