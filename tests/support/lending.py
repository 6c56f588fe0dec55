"""Runs a master that has no fleet, and answers nodes from the files in `leases/` in its home.

Each file is named for a token, and holds the end of its lease by the monotonic clock.
"""

import runpy
import time

import master.serve
from bitdew.client.homes import home
from master.api.web import Site
from master.burst.serving import NodeCalls


def lease_left(token):
    path = home() / "leases" / token
    return float(path.read_text()) - time.monotonic() if path.is_file() else None


master.serve.Site = lambda reactor, handlers, *rest, **options: Site(
    reactor, [NodeCalls(lease_left, home()), *handlers], *rest, **options
)
runpy.run_module("master", run_name="__main__")
