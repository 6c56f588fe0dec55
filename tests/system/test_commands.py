"""The command line, as a scientist meets it."""

import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from bitdew import limits
from master.cli import cli as master_cli
from support import ROOT, until
from support.cluster import BITDEW, VOLUNTEER, command, one_line, pairs
from volunteer.cli import cli as volunteer_cli

WORDS = "job = Job(lambda line: [(word, 1) for word in line.split()], combine=sum, sort=True)"
ENDLESS = """
    import os, pathlib, subprocess, time
    def forever(n):
        child = subprocess.Popen(["sleep", "600"])
        pathlib.Path(task.params["mark"], f"{os.getpid()} {child.pid}").touch()
        time.sleep(600)
    job = Job(forever)
"""


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (WORDS, ["missing.txt"], "missing.txt: No such file"),
        (WORDS, [], "either input files or --range"),
        (WORDS, ["in.txt", "--chunk-size", "big"], "not a size"),
        (WORDS, ["in.txt", "-o", "in.txt"], "already exists"),
        ("import nowhere", ["in.txt"], "No module named 'nowhere' (job.py, line 2)"),
        ("job = (", ["in.txt"], "SyntaxError"),
        ("work = 1", ["in.txt"], "must define `job"),
        (
            "job = Job(lambda line: [(1, object())])",
            ["in.txt"],
            "cannot encode a value of type object",
        ),
        ("job = Job(lambda line: (line, 1))", ["in.txt"], "bare pair"),
    ],
)
def test_a_mistake_gets_one_line(cluster, source, arguments, cause):
    (cluster.folder / "in.txt").write_text("a b\n")
    done = cluster.bitdew("run", cluster.job_file(source), *arguments, "--slots", 1, check=False)
    done.errors = re.sub(r".*tasks certified, .*\n", "", done.errors)
    assert cause in one_line(done) and not done.stdout


def test_commands_without_a_grid_say_so(cluster):
    assert "bitdew serve" in one_line(cluster.bitdew("jobs", check=False))
    assert "join" in one_line(command([*VOLUNTEER, "run"], check=False))
    cluster.serve(slots=0).kill()
    assert "cannot reach the master" in one_line(cluster.bitdew("jobs", check=False))


def test_a_taken_port_or_home_is_named(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        complaint = one_line(cluster.bitdew("serve", "--listen", address, check=False))
    assert address in complaint and "in use" in complaint
    cluster.serve()
    second = cluster.bitdew("serve", "--listen", "127.0.0.1:0", check=False)
    assert "already running" in one_line(second)


def test_an_exception_shows_the_users_traceback_and_leaves_no_output(cluster):
    (cluster.folder / "in.txt").write_text("1\n2\nthree\n4\n")
    job = cluster.job_file(
        "def parse(line):\n    yield 'n', int(line)\njob = Job(parse, combine=sum)"
    )
    done = cluster.bitdew("run", job, "in.txt", "-o", "out", "--volunteers", 2, check=False)
    assert done.returncode == 1 and not (cluster.folder / "out").exists()
    assert "in.txt, line 3: 'three'" in done.errors
    assert re.findall(r'File "(.*)", line (\d+)', done.errors) == [("job.py", "3")]


def test_a_crash_of_the_interpreter_fails_the_job(cluster):
    job = cluster.job_file("import ctypes\njob = Job(lambda n: ctypes.string_at(0))")
    done = cluster.bitdew("run", job, "--range", 1, "--slots", 1, check=False)
    assert done.returncode == 1 and "Segmentation fault" in done.errors
    assert "on record 0" in done.errors and "bitdew/jobs" not in done.errors
    assert "job.py" in done.errors


def test_submit_wait_fetch_and_logs(cluster):
    cluster.serve()
    (cluster.folder / "in.txt").write_text("b a\nb\n")
    job_file = cluster.job_file("""
        import os
        def words(line):
            print("saw", line, "\\x1b[2J", os.environ.get("BITDEW_HOME"), "x" * 100_000)
            task.count("lines")
            return [(word, 1) for word in line.split()]
        job = Job(words, combine=sum, sort=True)
    """)
    job = cluster.detach(job_file, "in.txt")
    assert "lines: 2" in cluster.bitdew("wait", job).errors
    assert cluster.bitdew("fetch", job, "--format", "TSV").stdout == b"a\t1\nb\t2\n"
    cluster.bitdew("fetch", job, "-o", "out")
    saved = sorted((cluster.folder / "out").iterdir())
    assert b"".join(path.read_bytes() for path in saved) == b'["a", 1]\n["b", 2]\n'
    assert [path.name for path in saved[:2]] == ["_SUCCESS", "part-00000"]
    logs = cluster.bitdew("logs", job).stdout.decode()
    assert "saw b a \\x1b[2J None" in logs and len(logs) < 3 * limits.RUN_LOG_BYTES
    status = cluster.json("status", job)
    assert status["tasks"] == status["certified"] == status["runs"] and status["relayed_bytes"] == 0
    assert "already ended" in one_line(cluster.bitdew("cancel", job, check=False))


def test_cancel_stops_the_tasks_and_what_they_started(cluster):
    cluster.serve()
    (marks := cluster.folder / "marks").mkdir()
    job = cluster.detach(cluster.job_file(ENDLESS), "--range", 9, "--param", f"mark={marks}")
    pids = until(lambda: next(marks.iterdir(), None)).name.split()
    cluster.bitdew("cancel", job)
    until(lambda: not any(running(int(pid)) for pid in pids))
    assert "cancelled" in one_line(cluster.bitdew("wait", job, check=False))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_run_listens_on_loopback_and_leaves_nothing_behind(cluster, ending):
    for name in "marks", "tmp":
        (cluster.folder / name).mkdir()
    options = ["--range", "9", "--volunteers", "2", "--param", f"mark={cluster.folder}/marks"]
    client = subprocess.Popen(
        [*BITDEW, "run", cluster.job_file(ENDLESS), *options],
        env=os.environ | {"TMPDIR": str(cluster.folder / "tmp")},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        until(lambda: len(list((cluster.folder / "marks").iterdir())) == 2)
        family = psutil.Process(client.pid).children(recursive=True)
        sockets = [
            s for process in family for s in process.net_connections() if s.status == "LISTEN"
        ]
        assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    finally:
        client.send_signal(ending)
    assert b"Traceback" not in client.communicate(timeout=60)[1]
    until(lambda: not any(running(process.pid) for process in family))
    assert not list((cluster.folder / "tmp").iterdir())


def test_a_script_uses_the_grid_that_it_is_logged_in_to(cluster):
    cluster.serve()
    script = cluster.job_file("""
        from bitdew import Grid
        scale = 3
        with Grid() as grid:
            handle = grid.submit(Job(lambda n: [(n % 2, n * scale)], combine=sum), range(10))
            for pair in sorted(grid.job(handle.id).result()):
                print(list(pair))
    """)
    done = command([sys.executable, script], env={"BITDEW_HOME": str(cluster.submitter("ada"))})
    assert pairs(done) == [(0, 60), (1, 75)]


def test_every_command_and_option_is_documented():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for program, group in ("bitdew", master_cli), ("bitdew-volunteer", volunteer_cli):
        for name, each in group.commands.items():
            if not each.hidden:
                assert f"{program} {name}" in manual
                shown = [p for p in each.params if p.opts[0][0] == "-" and not p.hidden]
                assert [p.opts for p in shown if not any(o in manual for o in p.opts)] == []
