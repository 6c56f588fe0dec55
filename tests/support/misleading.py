"""A real agent that says it listens, and does not."""

from types import SimpleNamespace

from volunteer import cli
from volunteer.peers import sockets

sockets.listen = lambda *_: SimpleNamespace(stopListening=lambda: None)
real_connect = sockets.connect
sockets.connect = lambda address, local, seconds: real_connect(address, None, seconds)
cli.main()
