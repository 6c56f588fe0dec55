"""The calls that a rented node makes before it has an agent, and beside it.

Add `NodeCalls(lease_left, settings.home)` to the handlers of `master.api.web.Site`.
"""

import threading
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path

from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew import limits
from bitdew.wire.credentials import write_private
from master.api.web import Call, NotFound, Role, route
from master.burst import software

log = Logger()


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
        self._code = home / "nodes" / "software.zip"
        self._libraries = home / "nodes" / "libraries.zip"
        self._packing = threading.Lock()
        self._reported: set[str] = set()
        write_private(self._code, software.own_code())  # now, before a checkout can change
        self._libraries.unlink(missing_ok=True)

    @route("GET", "/node/*/lease", Role.ANYONE)
    def lease(self, call: Call, token: str) -> float:
        return max(0.0, float(self._lease_left(token) or 0))

    @route("GET", "/node/*/software", Role.ANYONE)
    def code(self, call: Call, token: str) -> BufferedReader:
        self._admit(token)
        return self._code.open("rb")

    @route("GET", "/node/*/libraries", Role.ANYONE)
    async def libraries(self, call: Call, token: str) -> BufferedReader:
        self._admit(token)
        await deferToThread(self._pack_libraries)
        return self._libraries.open("rb")

    @route("POST", "/node/*/failure", Role.ANYONE)
    def failure(self, call: Call, token: str) -> None:
        """A failed node's last output, which would otherwise go with its disk."""
        self._admit(token)
        if token not in self._reported:
            self._reported = {token, *filter(self._lease_left, self._reported)}
            call.content.seek(0)
            words = call.content.read(limits.GREETING_BYTES).decode(errors="replace").strip()
            log.warn("node {words}", words=words)

    def _admit(self, token: str) -> None:
        if not self._lease_left(token):
            raise NotFound("no node has a lease under that token")

    def _pack_libraries(self) -> None:
        with self._packing:
            if not self._libraries.exists():
                write_private(self._libraries, software.libraries())
