"""A master that dies after a provider has started its first node, and before it hears so."""

import os
import signal

from master import cli
from master.burst.providers import local

start = local.Provider.start


def start_and_die(self, launch):
    start(self, launch)
    os.kill(os.getpid(), signal.SIGKILL)


local.Provider.start = start_and_die
cli.main()
