"""Runs the dashboard until it is interrupted."""

import signal
import tempfile
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from bitdew.commands import tell
from bitdew.wire.credentials import write_private
from master.dashboard.calls import Calls
from master.dashboard.server import Server

_EXPIRY_SECONDS = 5


def launch(port: int, *, browser: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the folder is removed
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="bitdew-dashboard-") as folder,
        Server(port, Calls(Path(folder))) as server,
    ):
        print(server.url, flush=True)
        tell("Whoever has this link can act as you, on this machine too. Ctrl-C stops it.")
        if browser:
            # Every user can read a browser's arguments, so it is given a file that they cannot.
            opener = Path(folder, "open.html")
            page = f'<!doctype html><meta http-equiv="refresh" content="0; url={server.url}">'
            write_private(opener, page.encode())
            threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
        server.serve_forever(_EXPIRY_SECONDS)
