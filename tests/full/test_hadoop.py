"""Hadoop's own client and PySpark use the grid through the gateway, all in one JVM."""

# ruff: noqa: F811 - the fixture is imported

import os
import re
from pathlib import Path
from random import Random

import pytest
import requests
from blake3 import blake3

from support import until
from support.building import needs
from support.gateways import gateway
from support.loopback import loopback  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

CONTENT = Random(0).randbytes(5_000_000)
PLACED = CONTENT[::-1]  # shares no chunk with it
ODD = "a b+é日=1;%41.txt"


@pytest.fixture
def spark(loopback, tmp_path, monkeypatch):
    needs("java")
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.chdir(tmp_path)
    settings = {
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": False,
    }
    session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    java = session.sparkContext._gateway
    yield session
    session.stop()
    java.shutdown()
    java.proc.kill()
    java.proc.wait()


def test_fsshell_and_pyspark(spark, cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada", slots=0)
    Path("big").write_bytes(CONTENT)
    Path("placed").write_bytes(PLACED)
    cluster.grid.put("placed", "placed", replica=1, master_copy=False)
    until(lambda: not cluster.grid.stat("placed").at_master)
    with gateway(cluster) as served:
        check_java(spark, served.url, ada.name.removeprefix("ada/"))
        check_shell(spark, served.url, cluster.grid.fs)
        check_spark(spark, served.url, cluster.grid.fs)


def array(spark, kind, values):
    made = spark.sparkContext._gateway.new_array(getattr(spark._jvm.java.lang, kind), len(values))
    for index, value in enumerate(values):
        made[index] = value
    return made


def check_shell(spark, url, grid):
    jvm, conf = spark._jvm, spark._jsc.hadoopConfiguration()

    def shell(*words, status=0):
        argv = array(spark, "String", [url * word.startswith("/") + word for word in words])
        printed = jvm.java.io.ByteArrayOutputStream()
        stream = jvm.java.io.PrintStream(printed, True, "UTF-8")
        jvm.System.setOut(stream)
        jvm.System.setErr(stream)
        ended = jvm.org.apache.hadoop.fs.FsShell(conf).run(argv)
        assert ended == status, printed.toString("UTF-8")
        return printed.toString("UTF-8")

    Path("lines").write_text("one\ntwo\n")
    shell("-mkdir", "-p", "/in/deep")
    shell("-put", f"file://{Path.cwd()}/big", f"file://{Path.cwd()}/lines", "/in")
    assert grid.cat_file("in/big") == CONTENT
    assert "File exists" in shell("-put", f"file://{Path.cwd()}/big", "/in", status=1)
    shell("-appendToFile", "lines", "/in/lines")
    shell("-mv", "/in/lines", f"/in/deep/{ODD}")
    assert shell("-cat", f"/in/deep/{ODD}") == "one\ntwo\n" * 2
    shell("-truncate", "4", "/in/deep/*")
    assert grid.cat_file(f"in/deep/{ODD}") == b"one\n"
    shell("-cp", "-p", "/in/deep", "/copy")
    shell("-touchz", "/copy/empty")
    listed = shell("-ls", "-R", "/in")
    assert re.findall(r" (\d+) [\d-]+ [\d:]+ webhdfs://[^/]+(.*)", listed) == [
        ("5000000", "/in/big"),
        ("0", "/in/deep"),
        ("4", f"/in/deep/{ODD}"),
    ]
    assert shell("-count", "/in").split()[:3] == ["2", "2", "5000004"]
    assert shell("-du", "-s", "/copy").split()[0] == "4"
    shell("-get", "/placed", f"file://{Path.cwd()}/fetched")
    assert Path("fetched").read_bytes() == PLACED
    assert "No such file" in shell("-cat", "/none", status=1)
    assert "not empty" in shell("-rmdir", "/copy", status=1)
    shell("-rm", "-r", "/copy")
    assert not grid.exists("copy")


def check_java(spark, url, machine):
    from py4j.protocol import Py4JJavaError

    hadoop = spark._jvm.org.apache.hadoop
    placed = hadoop.fs.Path(f"{url}/placed")
    fs = placed.getFileSystem(spark._jsc.hadoopConfiguration())
    assert fs.getClass().getSimpleName() == "WebHdfsFileSystem"
    (block,) = fs.getFileBlockLocations(placed, 0, len(CONTENT))
    assert (list(block.getHosts()), block.getLength()) == ([machine], len(CONTENT))

    old = requests.get(f"http{url[7:]}/webhdfs/v1/placed?op=GET_BLOCK_LOCATIONS").text
    parsed = hadoop.util.JsonSerialization.mapReader().readValue(old)
    methods = hadoop.hdfs.web.JsonUtilClient._java_lang_class.getDeclaredMethods()
    (decode,) = (method for method in methods if method.getName() == "toLocatedBlocks")
    decode.setAccessible(True)  # this client would use it only against an older server
    located = decode.invoke(None, array(spark, "Object", [parsed]))
    (block,) = hadoop.hdfs.DFSUtilClient.locatedBlocks2Locations(located)
    assert list(block.getTopologyPaths()) == [f"/ada/{machine}:0"]

    stream = fs.open(placed)
    for offset in 4_000_000, 17, len(CONTENT) - 1:
        stream.seek(offset)
        assert stream.read() == PLACED[offset]
    assert stream.read() == -1
    stream.close()
    with pytest.raises(Py4JJavaError) as raised:
        fs.create(placed, False)
    assert raised.value.java_exception.getClass().getSimpleName() == "FileAlreadyExistsException"
    assert not fs.rename(hadoop.fs.Path("/none"), hadoop.fs.Path("/other"))
    assert fs.getServerDefaults(placed).getBlockSize() == 128 << 20


def check_spark(spark, url, grid):
    grid.pipe({f"text/{n}": b"a b\na\n" for n in range(3)})
    words = spark.sparkContext.textFile(f"{url}/text").flatMap(str.split)
    assert words.countByValue() == {"a": 6, "b": 3}
    words.saveAsTextFile(f"{url}/words")
    parts = grid.cat("words/part-*").values()
    assert sorted(b"".join(parts).split()) == [b"a"] * 6 + [b"b"] * 3

    table = spark.range(100_000).selectExpr("id", "concat('k ', id % 3) AS kind")
    for mode in "errorifexists", "overwrite", "append":
        table.write.partitionBy("kind").parquet(f"{url}/table", mode)
    names = ["_SUCCESS", "kind=k 0", "kind=k 1", "kind=k 2"]
    assert sorted(grid.ls("table", detail=False)) == [f"table/{name}" for name in names]
    (row,) = spark.read.parquet(f"{url}/table").where("kind = 'k 1'").groupBy().sum("id").collect()
    assert row[0] == 2 * sum(range(1, 100_000, 3))

    grid.pipe({f"many/{number}": b"" for number in range(2100)})
    many = spark._jvm.org.apache.hadoop.fs.Path(f"{url}/many")
    entries, names = (
        many.getFileSystem(spark._jsc.hadoopConfiguration()).listStatusIterator(many),
        [],
    )
    while entries.hasNext():
        names.append(entries.next().getPath().getName())
    assert names == sorted(map(str, range(2100)))


def test_a_gigabyte_streams_in_bounded_memory(loopback, cluster):
    def pieces(hasher):
        for _ in range(1024):
            hasher.update(piece := os.urandom(1 << 20))
            yield piece

    cluster.serve(slots=0)
    sent, received = blake3(), blake3()
    with gateway(cluster) as served:
        url = f"http://127.0.0.1:{served.port}/webhdfs/v1/large"
        requests.put(f"{url}?op=CREATE&data=true").raise_for_status()
        requests.post(f"{url}?op=APPEND&data=true", pieces(sent)).raise_for_status()
        for piece in requests.get(f"{url}?op=OPEN", stream=True).iter_content(1 << 20):
            received.update(piece)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.pid}/status").read_text())
    print(f"the gateway's peak: {peak[1]} kB")
    assert sent.digest() == received.digest()
    assert int(peak[1]) < 300_000
