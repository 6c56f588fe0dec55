"""The dashboard's server, the calls behind it and reports, on a real grid. No browser."""

import json
import re
import shlex
import stat
import sys
from pathlib import Path
from urllib.parse import quote
from urllib.request import url2pathname

import fsspec
import psutil
import pytest

from bitdew import Grid
from support import EXAMPLES, until
from support.cluster import Cluster, one_line
from support.dashboard import MARKUP, dashboard

WORDCOUNT = (EXAMPLES / "wordcount.py").read_text()
GATED = """
import os, time
from bitdew import Job, task

def wait(number):
    print("at", number)
    while number == 3 and not os.path.exists(task.params["gate"]):
        time.sleep(0.02)
    yield number, 1

job = Job(map=wait)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("dashboard"))
    try:
        cluster.serve()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def board(shared):
    with dashboard(shared.home) as started:
        yield started


def draft(board, files):
    path = f"/drafts/{board.call('POST', '/drafts')}"
    for name, text in files.items():
        sent = board.request("PUT", f"/api{path}/{quote(name, safe='')}", data=text.encode())
        assert sent.ok, sent.text
    return path


def submit(board, files, /, **order):
    path = draft(board, files)
    job = board.call("POST", path, {"job": next(iter(files)), **order})
    board.call("DELETE", path)
    return job


def gated(board, gate):
    options = [["range", "4"], ["chunk-records", "1"], ["param", f"gate={gate}"]]
    job = submit(board, {"gated.py": GATED}, options=options)
    until(lambda: timeline(board, job)["status"]["certified"] == 3)
    return job


def timeline(board, job):
    return board.call("GET", f"/jobs/{job}/timeline")


def ended(board, job):
    until(lambda: timeline(board, job)["status"]["state"] != "running")
    return timeline(board, job)


def runs(found):
    return [tuple(bar[3:6]) for lane in found["lanes"] for bar in lane["bars"]]


def test_only_its_own_page_with_the_token_is_answered(board):
    port = int(board.origin.rsplit(":")[-1])
    listening = [
        c.laddr for c in psutil.Process(board.process.pid).net_connections() if not c.raddr
    ]
    assert listening == [("127.0.0.1", port)]
    for headers, code in [
        ({}, 200),
        ({"Origin": board.origin}, 200),
        ({"Host": "localhost:9"}, 200),
        ({"Authorization": None}, 401),
        ({"Authorization": f"Bearer {board.token[:-1]}é"}, 401),
        ({"Authorization": None, "Cookie": f"token={board.token}"}, 401),
        ({"Host": f"grid.example:{port}"}, 403),
        ({"Host": f"127.0.0.1.grid.example:{port}"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        for method, path in ("GET", "/api/overview"), ("POST", "/api/drafts"):
            response = board.request(method, path, headers=headers)
            assert response.status_code == code, headers
            assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & response.headers.keys()
    page = board.request("GET", "/", headers={"Authorization": None})
    assert board.token not in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert board.request("GET", "/..%2fserver.py").status_code == 404
    assert board.request("POST", "/api/drafts", data=iter([b"1"])).status_code == 411
    assert "no such call" in board.refusal("POST", "/revocations", "ada")


def test_the_browser_is_given_a_private_file_and_not_the_token(shared, tmp_path):
    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_text(sys.argv[2])"
    browser = shlex.join([sys.executable, "-c", script, str(tmp_path / "argument")]) + " %s"
    with dashboard(shared.home, (), BROWSER=browser) as board:
        argument = until(lambda: "".join(map(Path.read_text, tmp_path.glob("argument"))))
        opener = Path(url2pathname(argument.removeprefix("file://")))
        assert board.token not in argument
        assert board.url in opener.read_text()
        assert stat.S_IMODE(opener.stat().st_mode) == 0o600
    assert not opener.parent.exists()


def test_a_job_is_submitted_with_its_files_and_its_result_fetched_once(board):
    job = "from bitdew import Job\nfrom helper import words\njob = Job(map=words, combine=sum)"
    helper = "def words(line): return [(word, 1) for word in line.split()]"
    inputs = {"--detach [1].txt": "to be or\n", "~ü $(x).txt": "not to be\n"}
    files = {"count.py": job, "helper.py": helper, **inputs}
    job = submit(board, files, inputs=list(inputs), files=["helper.py"])
    assert ended(board, job)["notes"][0].endswith("computed on a trusted slot")
    link = "/download/" + board.call("POST", "/downloads", {"job": job, "what": "tsv"})
    assert timeline(board, job)["status"]["retained"]["term"] == "unfetched"
    saved = board.request("GET", link, headers={"Authorization": None})
    until(lambda: timeline(board, job)["status"]["retained"]["term"] == "fetched")
    assert sorted(saved.text.splitlines()) == ["be\t2", "not\t1", "or\t1", "to\t2"]
    assert saved.headers["Content-Disposition"] == f'attachment; filename="{job}.tsv"'
    assert board.request("GET", link).status_code == 404
    assert "not one of" in board.refusal("POST", "/downloads", {"job": job, "what": "xml"})


def test_data_is_listed_by_collection_and_not_by_file(shared, board, monkeypatch):
    monkeypatch.setenv("BITDEW_HOME", str(shared.home))
    fsspec.filesystem("bitdew", skip_instance_cache=True).pipe({f"f{n}": b"x" for n in range(30)})
    Grid().put(EXAMPLES / "wordcount.py", "code/words")
    found = board.call("GET", "/names")
    assert [each["name"] for each in found["named"]] == ["code/words"]
    assert (found["root"]["files"], found["root"]["size"]) == (31, 30 + len(WORDCOUNT))


def test_a_bad_submission_is_told_its_cause(board):
    path = draft(board, {"job.py": WORDCOUNT, "broken.py": "def ("})
    for name, cause in [
        ("..%2Fx", "not the name"),
        ("a%00", "not the name"),
        ("job.py", "two files"),
    ]:
        assert cause in board.refusal("PUT", f"{path}/{name}", "x" * 3_000_000)
    for order, cause in [
        ({"job": "broken.py", "inputs": ["job.py"]}, "SyntaxError"),
        ({"job": "job.py", "options": [["deadline", "soon"]]}, "not a duration"),
        ({"job": "job.py", "options": [["output", "x"]]}, "malformed"),
        ({"job": "job.py", "inputs": ["../login.json"]}, "not the name"),
    ]:
        assert cause in board.refusal("POST", path, order)
    board.call("DELETE", path)
    assert "no such draft" in board.refusal("POST", path, {"job": "job.py"})


def test_a_submitter_sees_their_own_jobs_and_who_ran_what_only_afterwards(shared, board, tmp_path):
    others = submit(board, {"job.py": WORDCOUNT}, inputs=["job.py"])
    ended(board, others)
    invite = board.call("POST", "/invites", {"owner": "sam", "submitter": True})
    shared.bitdew("login", invite, home=tmp_path / "sam")
    with dashboard(tmp_path / "sam") as sam:
        job = gated(sam, tmp_path / "gate")
        assert [row["id"] for row in sam.call("GET", "/pages/jobs")["rows"]] == [job]
        overview = sam.call("GET", "/overview")
        assert (overview["operator"], overview["jobs"]) == (False, {"running": 1})
        assert "no job" in sam.refusal("GET", f"/jobs/{others}/timeline")
        assert "no job" in sam.refusal("POST", "/downloads", {"job": others, "what": "report"})
        assert "only the operator" in sam.refusal("POST", "/invites", {"owner": "x"})
        assert runs(timeline(sam, job)) == [("withheld", "returned", None)] * 3
        assert ("first", "running", [0, 0, 3]) in runs(timeline(board, job))
        hosts = {e["host"] for e in board.call("GET", f"/jobs/{job}/logs")}
        assert hosts == {"master-slots"}
        printed = shared.bitdew("logs", job, home=tmp_path / "sam").stdout.decode()
        assert sorted(printed.splitlines()) == [f"[map {n}] at {n}" for n in range(3)]
        assert sam.call("POST", f"/jobs/{job}/cancel")
        assert runs(ended(sam, job))[-1] == ("first", "cancelled", [0, 0, 3])
        assert {e["host"] for e in sam.call("GET", f"/jobs/{job}/logs")} == hosts


def test_hosts_are_searched_sorted_and_paged_and_say_why_they_are_away(shared, board):
    for owner in "ann", "bob":
        shared.join(shared.invite(owner), owner)
    agent = shared.volunteer("cy")
    shared.bitdew("revoke", "bob")

    def page(query):
        found = board.call("GET", f"/pages/hosts?{query}")
        return found["total"], [(h["owner"], h["doing"], h["route"]) for h in found["rows"]]

    until(
        lambda: page("sort=-doing&limit=2") == (4, [("ann", "offline", ""), ("bob", "banned", "")])
    )
    assert page("search=CY%2F") == (1, [("cy", "idle", "direct")])
    assert page("sort=owner&offset=3") == (4, [("master", "idle", "")])
    agent.kill()
    until(lambda: shared.host(agent).reason == "the connection was lost")
    owners = board.call("GET", "/pages/owners?sort=standing")["rows"]
    assert [owner["standing"] for owner in owners] == ["trusted", "unproven", "unproven", "banned"]
    assert "sort is one of" in board.refusal("GET", "/pages/hosts?sort=__class__")
    for query in "limit=0", "offset=x", "search=%ff":
        assert "malformed query" in board.refusal("GET", f"/pages/hosts?{query}")


def test_a_report_stands_alone_and_keeps_a_traceback_as_text(shared, board):
    source = (
        f"from bitdew import Job\ndef fail(n): raise ValueError({MARKUP!r})\njob = Job(map=fail)"
    )
    job = submit(board, {"<b>.py": source}, options=[["range", "1"]])
    ended(board, job)
    shared.bitdew("report", job, "-o", "reports/job.html")
    page = (shared.folder / "reports/job.html").read_text()
    assert "<img" not in page
    assert "<b>" not in page
    assert not re.search(r"<(script|link)[^>]*(src|href)=", page)
    data = json.loads(re.search(r'id="timeline">(.*?)</script>', page)[1])
    assert MARKUP in data["status"]["error"]
    assert runs(data) == [("first", "failed", [0, 0, 0])]
    again = shared.bitdew("report", job, "-o", "reports/job.html", check=False)
    assert "already exists" in one_line(again)


def test_the_timeline_and_the_dashboard_outlive_the_master(cluster):
    master = cluster.serve()
    with dashboard(cluster.home) as board:
        job = gated(board, cluster.folder / "gate")
        master.process.terminate()
        master.process.wait()
        assert board.request("GET", "/api/overview").status_code == 502
        (cluster.folder / "gate").touch()
        cluster.serve()
        until(lambda: board.request("GET", "/api/overview").ok)
        bars = [bar for lane in ended(board, job)["lanes"] for bar in lane["bars"]]
        assert [bar[5][2] for bar in bars if bar[4] == "returned"] == [0, 1, 2, 3]
