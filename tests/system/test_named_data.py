"""put, get, set, ls and rm, on real masters and volunteers."""

import gzip
import os
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from bitdew import BitdewError, Grid, Job, task
from bitdew.data.manifests import Entry, Manifest
from bitdew.wire.files import Naming
from support import until
from support.cluster import one_line
from support.servers import ftp_server, http_server

CONTENT = random.Random(1).randbytes(1_500_000)
TEXT = "".join(f"{random.Random(n).random()} word{n % 50}\r\n" for n in range(20_000))


@pytest.fixture
def blob(tmp_path):
    (tmp_path / "blob").write_bytes(CONTENT)
    return tmp_path / "blob"


def tree(folder):
    return {
        path.relative_to(folder): path.is_file() and (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


def spoil(daemon):
    for path in daemon.stored():
        path.write_bytes(bytes(path.stat().st_size))


def intact(daemon):
    found = 0
    for path in daemon.stored():
        with suppress(FileNotFoundError):  # a rotten one may go at any moment
            found += path.read_bytes() in CONTENT
    return found


def test_a_folder_comes_back_as_it_was_also_after_a_restart(cluster):
    folder = cluster.folder / "in"
    for name, content in {
        "big": CONTENT,
        "a/b/empty": b"",
        "a/.hidden": b"x",
        "ä ö.txt": TEXT.encode(),
        os.fsdecode(b"latin\xe9"): b"y",
        "c:exact": CONTENT[: 256 << 10],
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "hollow").mkdir()
    (folder / "big").chmod(0o755)
    cluster.serve(slots=0)
    cluster.bitdew("put", "in", "stuff")
    cluster.master.kill()
    cluster.serve(slots=0)
    cluster.bitdew("get", "bitdew://stuff", "out")
    assert tree(cluster.folder / "out") == tree(folder)
    assert "already exists" in one_line(cluster.bitdew("get", "stuff", "out", check=False))
    assert "already data named" in one_line(cluster.bitdew("put", "in", "stuff", check=False))
    cluster.bitdew("rm", "stuff")
    assert cluster.json("ls") == []
    until(lambda: not cluster.master.stored())


def test_names_belong_to_their_submitter(cluster, blob):
    cluster.serve(slots=0)
    ada, bob = cluster.submitter("ada"), cluster.submitter("bob")
    cluster.bitdew("put", blob, "mine", home=ada)
    for verb in (
        ["get", "mine", "x"],
        ["rm", "mine"],
        ["set", "mine", "--replica", 1],
        ["ls", "mine"],
    ):
        assert "no data named" in one_line(cluster.bitdew(*verb, home=bob, check=False))
    cluster.bitdew("get", "mine", "copy", home=ada)
    assert (cluster.folder / "copy").read_bytes() == CONTENT


def test_attributes_move_data_that_is_already_placed(cluster, blob):
    cluster.serve(slots=0)
    a, b = cluster.volunteer("a"), cluster.volunteer("b")
    events = cluster.grid.watch("d", timeout=60)
    cluster.bitdew("put", blob, "d", "--pin", a.name, "--wait")
    assert (intact(a), intact(b)) == (6, 0)
    cluster.bitdew("set", "d", "--pin", b.name, "--no-master-copy", "--wait")
    until(lambda: (intact(a), intact(b), intact(cluster.master)) == (0, 6, 0))
    cluster.bitdew("set", "d", "--pin", "none", "--replica", 3)
    until(lambda: "3 hosts are needed, and 2 online" in cluster.bitdew("ls").stdout.decode())
    (listed,) = cluster.json("ls")
    assert [listed[key] for key in ("name", "size", "chunks", "replicas")] == [
        "d",
        len(CONTENT),
        6,
        2,
    ]
    assert "cannot have replica" in one_line(
        cluster.bitdew("set", "d", "--affinity", "d", check=False)
    )
    cluster.bitdew("set", "d", "--lifetime", "1s")
    seen = Counter()
    for event in events:
        seen[event.kind, event.host] += 1
        if event.kind == "removed":
            break
    assert (seen["arrived", a.name], seen["left", a.name], seen["arrived", b.name]) == (12, 6, 6)
    until(lambda: not a.stored() and not b.stored())


def test_a_restart_forgets_no_replica(cluster, blob):
    cluster.serve(slots=0)
    agents = [cluster.volunteer(name) for name in "abc"]
    before = cluster.grid.put(blob, "d", replica=2, master_copy=False).hosts
    until(lambda: not cluster.master.stored())
    cluster.master.kill()
    cluster.serve(slots=0, listen=cluster.login.address)
    until(lambda: all(cluster.host(agent).state == "online" for agent in agents))
    assert cluster.grid.settled("d", 60).replicas == 2
    until(lambda: sum(map(intact, agents)) == sum(before.values()) == 12)
    assert cluster.grid.get("d", cluster.folder / "copy").read_bytes() == CONTENT


def test_rot_is_found_and_repaired_on_hosts_and_on_the_master(cluster, blob):
    cluster.serve("--spot-check", "1s", slots=0)
    agent = cluster.volunteer("a")
    cluster.grid.put(blob, "d", replica=1, wait=True, chunk_size=1 << 20)
    for daemon in agent, cluster.master:
        spoil(daemon)
        until(lambda daemon=daemon: intact(daemon) == 2)
        cluster.grid.settled("d", 60)
    spoil(cluster.master)
    assert cluster.grid.get("d", cluster.folder / "copy").read_bytes() == CONTENT


def test_wrong_bytes_from_a_peer_are_dropped_and_fetched_elsewhere(cluster, blob):
    cluster.serve(slots=0)
    rotten = cluster.volunteer("a")
    cluster.grid.put(blob, "d", replica=1, wait=True)
    spoil(rotten)
    newcomer = cluster.volunteer("b")
    cluster.grid.set("d", replica="all", wait=True)
    assert intact(newcomer) == 6 and "did not deliver" in newcomer.said()
    until(lambda: intact(rotten) == 6)


def test_a_path_from_the_network_stays_inside_the_folder(cluster, monkeypatch):
    cluster.serve(slots=0)
    grid = cluster.grid
    for path in b"../escaped", b"/tmp/escaped", b"a/../../escaped", b"..\\escaped":
        manifest = Manifest((), (Entry(path),), ())
        with pytest.raises(BitdewError, match="not a safe file name"):
            cluster.api.send("POST", "/names", Naming("evil", {}, manifest))
        monkeypatch.setattr(grid, "manifest", lambda name, manifest=manifest: manifest)
        with pytest.raises(BitdewError, match="not a safe file name"):
            grid.get("evil", cluster.folder / "deep" / "out")
    assert not list(cluster.folder.rglob("*escaped"))


def numbered(line):
    yield line, task.source.rpartition("/")[2]


@pytest.mark.parametrize("chunk_size", [1024, 4096, None])
def test_a_job_reads_a_name_as_it_would_read_the_files(grid, tmp_path, chunk_size):
    lines = TEXT.splitlines(keepends=True)
    (folder := tmp_path / "in").mkdir()
    (folder / "big.txt").write_text("".join(lines[:9000]) + "x" * 9000 + "\nlast", newline="")
    for number in range(40):
        (folder / f"small{number}").write_text("".join(lines[number : 2 * number]), newline="")
    (folder / "_SUCCESS").touch()
    grid.put(folder, name := f"text{chunk_size}", chunk_size=chunk_size)
    sizes = Job(lambda path: [(path.name, len(path.read_bytes()))], read="files")
    for job in Job(numbered), Job(numbered, sort=True), sizes:
        assert list(grid.run(job, f"bitdew://{name}")) == list(grid.run(job, folder))
    with pytest.raises(BitdewError, match=f"bitdew://{name}/big.txt, line 9002: 'last'"):
        grid.run(Job(lambda line: [(1, 1 // (line != "last"))]), f"bitdew://{name}")


def test_compressed_and_csv_data_can_be_named_too(grid, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b'a;b\n1;"x\ny"\n2;z\n'))
    grid.put(tmp_path / "t.csv.gz", "table")
    rows = grid.run(Job(lambda row: [(row["a"], row["b"])], read="csv"), "bitdew://table")
    assert list(rows) == [("1", "x\ny"), ("2", "z")]


def test_maps_run_where_their_data_is_and_wait_for_it(cluster):
    (cluster.folder / "text").write_text(TEXT)
    cluster.serve(slots=0)
    holder = cluster.volunteer("a", trusted=True)
    grid = cluster.grid
    grid.put(cluster.folder / "text", "d", replica=1, master_copy=False, chunk_size=8192)
    until(lambda: not cluster.master.stored())
    holder.kill()
    cluster.volunteer("b", trusted=True)
    handle = grid.submit(Job(lambda line: [("lines", 1)], combine=sum), "bitdew://d")
    until(lambda: "holds part of its input" in (handle.status().waiting or ""))
    with pytest.raises(BitdewError, match="no host that holds"):
        grid.get("d", cluster.folder / "copy")
    holder.start()
    assert dict(handle.result(60)) == {"lines": 20_000}


@pytest.mark.parametrize("chunk_size", [4096, None])
def test_private_data_and_its_jobs_stay_off_strangers(tmp_path, chunk_size):
    (tmp_path / "text").write_text(TEXT)
    with Grid.local(volunteers=2) as grid:
        grid.put(tmp_path / "text", "d", private=True, replica=1, chunk_size=chunk_size)
        result = grid.run(
            Job(lambda line: [(str(Path.cwd()).split("agents/")[1][:6], 1)], combine=sum),
            "bitdew://d",
        )
        assert dict(result) == {"master": 20_000} and result.status.certify == "trusted"
        assert grid.stat("d").hosts == {}


@pytest.mark.parametrize(("server", "protocol"), [(http_server, "http"), (ftp_server, "ftp")])
def test_hosts_fetch_ranges_from_the_source_only_where_their_owner_allows(
    cluster, blob, server, protocol
):
    cluster.serve(slots=0)
    allowed, wary = cluster.volunteer("a", "--allow-source", "127.0.0.1"), cluster.volunteer("b")
    with server(blob.parent) as source:
        url = f"{source.url}/blob"
        cluster.bitdew("put", url, "d", "--protocol", protocol, "--replica", "all", "--wait")
        assert len(source.requests) == 1 + 6
    assert intact(allowed) == intact(wary) == 6
    assert "source did not deliver" in wary.said() and "did not deliver" not in allowed.said()


def test_a_source_that_changed_or_needs_a_login_is_not_relied_on(cluster, blob):
    cluster.serve(slots=0)
    agent = cluster.volunteer("a", "--allow-source", "127.0.0.1")
    with http_server(blob.parent, user="ada", password="hunter2") as source:
        url = source.url.replace("//", "//ada:hunter2@") + "/blob"
        refused = one_line(cluster.bitdew("put", url, "d", "--protocol", "http", check=False))
        assert "hunter2" not in refused
        cluster.bitdew("put", url, "secret")
    assert b"hunter2" not in b"".join(p.read_bytes() for p in cluster.home.glob("catalog.db*"))
    with http_server(blob.parent) as source:
        cluster.grid.put(f"{source.url}/blob", "d", protocol="http")
        blob.write_bytes(CONTENT[::-1])
        cluster.grid.set("d", replica=1, wait=True)
    assert intact(agent) == 6


def test_lost_data_is_healed_by_putting_it_again(cluster, blob):
    cluster.serve(slots=0)
    holder, grid = cluster.volunteer("a"), cluster.grid
    grid.put(blob, "d", replica=1, master_copy=False)
    until(lambda: not cluster.master.stored())
    holder.kill()
    cluster.volunteer("b")
    assert grid.put(blob, "again", replica=1, wait=True).replicas == 1
    assert grid.stat("d").replicas == 1


def test_data_cannot_turn_private_under_a_job_that_cut_it_anew(cluster):
    (cluster.folder / "text").write_text(TEXT)
    cluster.serve(slots=0)
    grid = cluster.grid
    grid.put(cluster.folder / "text", "d")
    grid.submit(Job(numbered), "bitdew://d", chunk_size=10_000)
    with pytest.raises(BitdewError, match="cancel it first"):
        grid.set("d", private=True)


def test_a_shared_chunk_does_not_give_away_a_private_source(cluster, blob):
    cluster.serve(slots=0)
    agent = cluster.volunteer("a", "--allow-source", "127.0.0.1")
    (cluster.folder / "start").write_bytes(CONTENT[: 256 << 10])
    with http_server(blob.parent) as source:
        cluster.grid.put(f"{source.url}/blob", "secret", private=True, protocol="http")
        cluster.grid.put(cluster.folder / "start", "open", replica=1, wait=True)
        assert intact(agent) == 1 and len(source.requests) == 1
