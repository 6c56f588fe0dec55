"""Runs `master` or `volunteer` with a wall clock that SIGUSR1 moves by 30 days, and then back."""

import runpy
import signal
import sys
import time

real_time, jumps = time.time, []
time.time = lambda: real_time() + 30 * 86400 * (len(jumps) % 2)
signal.signal(signal.SIGUSR1, lambda *_: jumps.append(None))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
