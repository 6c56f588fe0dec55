"""A grid that is filled, backed up, destroyed and restored."""

import shutil
from random import Random

from bitdew import Job
from support.cluster import BITDEW

PHRASE = "correct horse battery"
SECRET = b"the patient's name is Ada " * 100
FAR = Random(1).randbytes(9_000_000)  # more than a segment


def put(cluster, name, content, **attributes):
    (source := cluster.folder / name).write_bytes(content)
    cluster.grid.put(source, name, **attributes)
    source.unlink()


def got(cluster, name):
    path = cluster.grid.get(name, cluster.folder / "got")
    content = path.read_bytes()
    path.unlink()
    return content


def in_background(cluster, *arguments):
    home = cluster.folder / "backing-up"
    return cluster.start([*BITDEW, *arguments], home, {"BITDEW_HOME": str(cluster.home)})


def destroy(*daemons):
    for daemon in daemons:
        daemon.kill()
        shutil.rmtree(daemon.home)


def round_trip(cluster, url):
    """Two backups, with changes between them; then only the place is left."""
    master, ada = cluster.serve(), cluster.volunteer("ada", slots=0)
    put(cluster, "far", FAR, replica=1, master_copy=False, chunk_size=16 << 20)
    put(cluster, "records", SECRET, private=True)
    put(cluster, "doomed", b"gone by the second backup")
    cluster.grid.fs.touch("deep/versions")
    blob = cluster.grid.fs.blob("deep/versions")
    versions = {blob.append(b"a" * 5000).version: b"a" * 5000}
    versions[blob.write(10, b"bbb").version] = b"a" * 10 + b"bbb" + b"a" * 4987
    job = cluster.grid.submit(Job(map=lambda n: [(n % 2, n)], combine=sum), range(10))
    assert dict(job.result()) == {0: 20, 1: 25}
    assert all(path.stat().st_size < len(FAR) for path in master.stored())
    assert "of which 9.0 MB were new" in cluster.bitdew("backup", url).errors
    cluster.grid.rm("doomed")
    versions[blob.truncate(12).version] = b"a" * 10 + b"bb"
    put(cluster, "late", b"l" * 200_000)
    second = cluster.bitdew("backup", url, "--keep", 1).errors
    assert "of which 0.2 MB were new" in second
    assert "pruned: 1" in second

    destroy(master, ada)
    cluster.bitdew("restore", url)
    cluster.serve(slots=0)
    assert "doomed" not in {each.name for each in cluster.grid.ls()}
    assert [got(cluster, name) for name in ("far", "records", "late")] == [
        FAR,
        SECRET,
        b"l" * 200_000,
    ]
    assert {n: cluster.grid.fs.cat_file(f"deep/versions@v{n}") for n in versions} == versions
    assert cluster.grid.stat("records").attributes.private
    assert dict(cluster.grid.job(job.id).result()) == {0: 20, 1: 25}
