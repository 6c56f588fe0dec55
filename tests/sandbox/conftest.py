import pytest_twisted

from support.hosts import Hosts
from support.sandboxes import KINDS, force


@pytest_twisted.async_yield_fixture(params=KINDS)
async def hosts(request, tmp_path, monkeypatch):
    force(request.param, monkeypatch)
    made = Hosts(tmp_path, sandbox=True)
    yield made
    await made.close()
