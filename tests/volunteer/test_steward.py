"""The steward over simulated time, and what an idle agent lets go of."""

import sys

import pytest
from twisted.internet.task import Clock

from bitdew.wire import credentials
from bitdew.wire import messages as m
from bitdew.wire.addresses import Address
from support.cluster import command
from volunteer import control, trimming
from volunteer.agent import Agent
from volunteer.options import Options
from volunteer.policy.file import PolicyFile
from volunteer.steward import Steward, Terms

SMAPS = b"""\
1000-2000 r-xp 00000000 fe:00 1 /lib/code.so.3
Anonymous: 0 kB
Swap: 0 kB
VmFlags: rd ex
2000-3000 r--p 00001000 fe:00 1 /lib/relocated.so
Anonymous: 4 kB
Swap: 0 kB
VmFlags: rd
3000-4000 r--p 00002000 fe:00 1 /lib/relocated-and-swapped.so
Anonymous: 0 kB
Swap: 4 kB
VmFlags: rd
4000-5000 rw-p 00003000 fe:00 1 /lib/data.so
Anonymous: 0 kB
Swap: 0 kB
VmFlags: rd wr
5000-6000 r--p 00000000 fe:00 2 /home/a.sorensen/chunk
Anonymous: 0 kB
Swap: 0 kB
VmFlags: rd
"""

TRIMMED = """
import psutil
from bitdew.wire import tls
from volunteer import trimming

tls.Peer()
before = psutil.Process().memory_info().rss
trimming.trim()
print(before - psutil.Process().memory_info().rss, len(tls.Peer().pin))
"""


@pytest.fixture
def stewarded(tmp_path, monkeypatch):
    clock, trims = Clock(), []
    monkeypatch.setattr(trimming, "trim", lambda: trims.append(clock.seconds()))
    membership = credentials.Membership(Address("127.0.0.1", 1), bytes(32), bytes(32), bytes(32))
    credentials.save(tmp_path / credentials.MEMBERSHIP_FILE, membership)
    agent = Agent(clock, membership, tmp_path, Options(0, {}, sandbox=False))
    agent.alone_since = None
    terms = Terms({"slots": 0, "idle": "off", "busy": "off", "on_battery": True})
    return clock, agent, Steward(agent, tmp_path, PolicyFile(tmp_path), terms), trims


def test_finishing_waits_for_a_handover_only_while_it_moves(stewarded, tmp_path):
    clock, agent, steward, _ = stewarded
    clock.pump([100] * 3)
    control.change_wish(tmp_path, parting=control.Parting.FINISH)
    for left in 3, 2, 1:
        clock.pump([1] * (control.STALLED_SECONDS - 10))
        agent.handle(m.Handing(left))
    assert not steward.finished.called
    clock.pump([1] * (control.STALLED_SECONDS + 10))
    assert steward.finished.called


def test_an_idle_agent_is_trimmed_soon_and_then_seldom(stewarded):
    clock, _, _, trims = stewarded
    clock.pump([1] * 400)
    assert trims == [5, 305]


def test_only_unchanged_pages_of_libraries_are_let_go():
    lines = SMAPS.splitlines(keepends=True)
    assert list(trimming.pristine_libraries(lines)) == [range(0x1000, 0x2000)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is trimmed")
def test_a_trimmed_process_is_smaller_and_still_works():
    saved, pin_length = map(int, command([sys.executable, "-c", TRIMMED]).stdout.split())
    assert saved > 5_000_000 and pin_length == 32
