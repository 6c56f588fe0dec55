"""The calls that a rented node makes before it has an agent, and beside it.

Add `NodeCalls(lease_left, settings.home)` to the handlers of `master.api.web.Site`.
"""

from collections.abc import Callable
from pathlib import Path

from master.api.web import Call, Role, route


class NodeCalls:
    def __init__(self, lease_left: Callable[[str], float | None], home: Path) -> None:
        """`lease_left(token)` is called in the reactor's thread, with a stranger's text.

        It gives the seconds from now that are already paid for, durably, for the node with that
        `Launch.token`; 0 for a node that should go; None for a token that it does not know, which
        also ends the node. It has to be right from the master's first moment after a restart.

        A node asks from before it installs anything: every 10 seconds, and more often as its end
        nears. Each answer replaces the last. It starts to leave when the site's `stop_seconds` are
        left, so extend a lease while well more than that remains. It also leaves when the master
        has not answered for the site's `give_up_seconds`, and when its agent ends.
        """
        self._lease_left = lease_left
        self._home = home

    @route("GET", "/node/*/lease", Role.ANYONE)
    def lease(self, call: Call, token: str) -> float:
        return max(0.0, float(self._lease_left(token) or 0))
