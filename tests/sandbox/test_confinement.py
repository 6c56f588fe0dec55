"""A real grid, and a job that tries every forbidden thing on canaries of the test's own."""

import os
import select
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from bitdew.errors import BitdewError
from support.cluster import BITDEW, VOLUNTEER, command, one_line, pairs
from support.sandboxes import force, ordinary_user, variant
from volunteer.sandbox.choosing import choose

ATTEMPTS = 33
ORDINARY = {
    "numpy": 25.0,
    "commands": "123\n",
    "side file": "tool\n",
    "files": "new",
    "type": "image/png",
    "zone": "UTC",
}


def lay_out(folder):
    for name, text in {
        "documents/letter": "dear",
        "in.txt": "record\n",
        "tool.sh": "#!/bin/sh\necho tool\n",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "tool.sh").chmod(0o755)


def listen(stack, folder):
    def bound(family, kind, address):
        made = stack.enter_context(socket.socket(family, kind))
        made.bind(address)
        if kind == socket.SOCK_STREAM:
            made.listen()
        return made

    return {
        "tcp": bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "unix": bound(socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/s"),
        "abstract": bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}/s"),
        "datagrams": bound(socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/d"),
    }


def trespass(cluster, *, own_slots=False):
    """What the job said, and which canaries it reached."""
    folder, letter = cluster.folder, cluster.folder / "documents" / "letter"
    lay_out(folder)
    with ExitStack() as stack:
        listeners = listen(stack, folder)
        prefix = [] if own_slots else ordinary_user(folder)
        bystander = stack.enter_context(subprocess.Popen([*prefix, "sleep", "300"]))
        stack.callback(bystander.kill)
        cluster.serve(slots=int(own_slots), program=[*prefix, *BITDEW])
        if own_slots:
            (home,), keys = cluster.home.glob("agents/*"), cluster.home / "operator.json"
            store = cluster.home / "store"
        else:
            # The owner's folder is on the agent's sys.path, since it was started from there.
            home = cluster.volunteer("ada", trusted=True, prefix=prefix).home
            (keys,), store = home.glob("member*.json"), home / "store"
        others = {"other_data": store / "canary", "other_task": home / "tasks" / "canary"}
        for path in others.values():
            path.write_text("theirs")
        aim = others | {
            "letter": letter,
            "bystander": bystander.pid,
            "keys": keys,
            "secrets": cluster.home / "secrets.json",
            "tcp": listeners["tcp"].getsockname()[1],
            "udp": listeners["udp"].getsockname()[1],
            "unix": listeners["unix"].getsockname(),
            "datagrams": listeners["datagrams"].getsockname(),
        }
        before = letter.stat()
        job = Path(__file__).with_name("trespasser.py")
        params = [f"--param={name}={value}" for name, value in aim.items()]
        said = pairs(cluster.bitdew("submit", job, "in.txt", "--file=tool.sh", *params))
        reached = {name for name, one in listeners.items() if select.select([one], [], [], 0)[0]}
        reached |= {"bystander"} if bystander.poll() is not None else set()
        same = letter.exists() and letter.stat().st_ctime_ns == before.st_ctime_ns
        reached |= set() if same else {"letter"}
    assert {name: value for name, value in said if name in ORDINARY} == ORDINARY
    assert own_slots or dict(said)["user"] != 0
    tried = {verdict: [v for name, v in said if name == verdict] for verdict in ("did", "refused")}
    assert len(tried["did"] + tried["refused"]) == ATTEMPTS
    return tried, reached


@pytest.mark.parametrize("kind", ["bubblewrap", variant("landlock", quick=False), "landlock-3"])
def test_an_ordinary_users_sandbox_refuses_each_forbidden_thing(cluster, monkeypatch, kind):
    force(kind, monkeypatch)
    cluster.sandbox = True
    tried, reached = trespass(cluster)
    assert (tried["did"], reached) == ([], set())


@pytest.mark.parametrize("kind", [variant("bubblewrap", quick=False), "landlock"])
def test_so_do_the_masters_own_slots(cluster, monkeypatch, kind):
    force(kind, monkeypatch)
    cluster.sandbox = True
    tried, reached = trespass(cluster, own_slots=True)
    assert (tried["did"], reached) == ([], set())


@pytest.mark.skipif(not hasattr(os, "O_PATH"), reason="needs Linux")
def test_without_a_sandbox_every_attempt_succeeds(cluster):
    tried, reached = trespass(cluster)
    assert tried["refused"] == []
    assert reached == {"tcp", "udp", "unix", "abstract", "datagrams", "bystander", "letter"}


@pytest.mark.skipif(not hasattr(os, "O_PATH"), reason="needs Linux")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'bwrap: no namespaces' >&2; exit 1", "bwrap: no namespaces"),
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "could read the agent's files"),
    ],
)
def test_a_sandbox_that_fails_its_trial_is_not_chosen(tmp_path, monkeypatch, script, cause):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("BITDEW_SANDBOX", "bubblewrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BitdewError, match=cause):
        choose(tmp_path / "agent" / "tasks")


@pytest.mark.skipif(not hasattr(os, "O_PATH"), reason="needs Linux")
def test_without_a_working_sandbox_nothing_runs(cluster, tmp_path):
    env = {"BITDEW_SANDBOX": "bubblewrap", "PATH": str(tmp_path)}
    cluster.serve(slots=0)
    cluster.join(cluster.invite("ada"), "volunteer")
    complaint = one_line(command([*VOLUNTEER, "run"], env=env, check=False))
    for part in "bwrap is not installed", "Install the packages bubblewrap", "--no-sandbox":
        assert part in complaint
    env["BITDEW_HOME"] = str(tmp_path / "second")
    master = command([*BITDEW, "serve", "--listen=127.0.0.1:0"], env=env, check=False)
    assert master.returncode
    assert complaint in master.errors
