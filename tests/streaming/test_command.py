"""`bitdew streaming` as it is typed."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from click import ClickException

from bitdew import BitdewError
from bitdew.streaming.staging import Stage, input_paths
from master.cli import cli
from support.cluster import BITDEW, command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh, awk and the like")

README = Path(__file__).parents[2] / "README.md"
MAPPER = """awk '{ for (i = 1; i <= NF; i++) print tolower($i) "\\t" NF }'"""
REDUCER = """sh -c "awk -f join.awk | sort -k2,2nr -k1,1" """
JOIN = """
BEGIN { FS = "\\t" }
$1 "" != key { if (NR > 1) print key, count, all; key = $1 ""; count = 0; all = "" }
{ count++; all = all "," $2 }
END { print key, count, all }
"""
MRJOB = """
from mrjob.job import MRJob


class WordCount(MRJob):
    def mapper(self, _, line):
        self.increment_counter("input", "lines")
        for word in line.split():
            yield word.lower(), 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)


if __name__ == "__main__":
    WordCount.run()
"""


def pipeline(script, folder):
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.check_output(script, shell=True, cwd=folder, env=env)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sandbox")
def test_three_sandboxed_volunteers_vote_on_commands(cluster):
    folder, cluster.sandbox = cluster.folder, True
    cluster.serve(slots=0)
    cluster.volunteer("ada")
    cluster.volunteer("bob", "--env", "LC_ALL=C.UTF-8", "--env", "LANG=de_DE.UTF-8")
    cluster.volunteer("cy", env={"BITDEW_SANDBOX": "landlock"})
    shutil.copy(README, folder / "in.txt")
    (folder / "join.awk").write_text(JOIN)
    common = ["streaming", "-input", "in.txt", "--chunk-size", "1500"]

    words = ["-mapper", MAPPER, "-reducer", REDUCER, "-file", "join.awk"]
    done = cluster.bitdew(*common, *words, "-output", "out")
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["_SUCCESS", "part-00000"]
    expected = pipeline(f"cat in.txt | {MAPPER} | sort | {REDUCER}", folder)
    assert (folder / "out/part-00000").read_bytes() == expected
    (status,) = cluster.json("jobs")
    assert (status["certify"], status["disputes"]) == ("vote", 0), done.errors
    assert status["runs"] >= 2 * status["tasks"]

    if sys.version_info < (3, 12):  # mrjob imports distutils
        (folder / "count.py").write_text(MRJOB)
        roles = "mapper", "combiner", "reducer"
        flags = [word for role in roles for word in (f"-{role}", f"python3 count.py --{role}")]
        done = cluster.bitdew("streaming", "-input", "in.txt", *flags, "-file", "count.py")
        inline = command([sys.executable, "count.py", "--no-conf", "in.txt"], cwd=folder).stdout
        assert done.stdout.splitlines() == sorted(inline.splitlines())
        assert f"input,lines: {len(README.read_bytes().splitlines())}\n" in done.errors

    if shutil.which("perl"):  # which orders a hash anew in each process, unless it is told not to
        perl = "perl -lane '$seen{$_}++ for @F; END { print for keys %seen }'"
        done = cluster.bitdew("streaming", "-input", "in.txt", "-mapper", "cat", "-reducer", perl)
        assert set(done.stdout.split()) == set(README.read_bytes().split())

    cluster.volunteer("di", "--env", "PATH=/nowhere")
    (folder / "upper").write_text("#!/bin/sh\ntr a-z A-Z\n")  # not executable here
    done = cluster.bitdew(*common, "-mapper", "./upper", "-reducer", "NONE", "-file", "upper")
    assert done.stdout == README.read_bytes().upper()
    status = cluster.json("jobs")[-1]
    assert (status["disputes"], status["expelled"]) == (0, [])

    cluster.volunteer("ed", trusted=True)  # only such a host's word ends a job
    done = cluster.bitdew(*common, "-mapper", "no-such-program", check=False)
    assert "no host can run the job" in done.errors
    assert "there is no program no-such-program" in done.errors


def test_a_private_grid_with_aliases_archives_and_several_inputs(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(f"{name}\n")
    (tmp_path / "my script.sh").write_text('echo "$(cat) $(cat nick lib/x) $A $my_b"')
    with tarfile.open(tmp_path / "lib.tgz", "w:gz") as archive:
        member = tarfile.TarInfo("x")
        member.size = 6
        archive.addfile(member, io.BytesIO(b"packed"))
    (tmp_path / "name").write_text("named-")
    tricky = "\"'\\n{x}"
    done = command(
        [
            *(*BITDEW, "streaming", "-Dmy.b=2", "-D", "mapreduce.map.memory.mb=4096"),
            *("-D", "mapreduce.job.name=../my job", "-files", "name#nick,my script.sh"),
            *("-archives", "lib.tgz#lib", "--input", "c.txt", "{a,b}.txt", "-numReduceTasks", 0),
            *("-mapper", f"'{tmp_path}/my script.sh'", "-cmdenv", "A=1", "-cmdenv", f"B={tricky}"),
            *("--slots", 1),
        ],
        cwd=tmp_path,
    )
    assert done.stdout == b"".join(b"%c named-packed 1 2\n" % name for name in b"cab")
    assert "my_job) is done" in done.errors


def test_reuse_maps_only_new_files_and_keeps_task_ids_apart(tmp_path):
    (tmp_path / "in").mkdir()
    mapper = "sh -c 'echo $(cat) $mapreduce_task_id $$'"
    argv = [*BITDEW, "streaming", "-input", "in", "-mapper", mapper, "--slots", 1, "--reuse"]
    runs = []
    for names in "bc", "a":
        for name in names:
            (tmp_path / "in" / name).write_text(name)
        runs.append(command([*argv, "--chunk-records", 1], cwd=tmp_path).stdout.splitlines())
    assert runs[1][1:] == runs[0]  # with the same process ids
    assert len({line.split()[1] for line in runs[1]}) == 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-libjars", "a.jar"], "-libjars is not supported"),
        (["-inputreader", "StreamXmlRecord"], "-inputreader is not supported"),
        (["-lazyOutput"], "-lazyOutput is not supported"),
        (["-inputformat", "SequenceFileInputFormat"], "SequenceFileInputFormat is not supported"),
        (["-outputformat", "my.TextOutputFormat"], "my.TextOutputFormat is not supported"),
        (["-partitioner", "my.Partitioner"], "my.Partitioner is not supported"),
        (["-reducer", "aggregate"], "-reducer aggregate: Java classes are not"),
        (["-reducer", "org.apache.hadoop.mapred.lib.LongSumReducer"], "LongSumReducer: Java"),
        (["-reducer", "sort -n | uniq"], r"without a shell; for \|"),
        (["-reducer", "awk '{"], "never closed"),
        (["-reducer", " "], "-reducer is empty"),
        (["-reducer", "./crlf.sh"], "send it with -file ./crlf.sh"),
        (["-reducer", "crlf.sh", "-file", "crlf.sh"], "Windows line ends"),
        (["-reducer", "bare.sh", "-file", "crlf#bare.sh"], "Windows line ends"),
        (["-reducer", "python3 -u bare.py"], "send it with -file bare.py"),
        (["-reducer", "bare.py", "-file", "bare.py"], "bare.py does not begin with #!"),
        (["-archives", "locked.zip"], "cannot unpack it: .* encrypted"),
        (["-archives", "locked.zip", "-file", "locked.zip"], "two side files are named"),
        (["-D", "stream.map.output=typedbytes"], "-D stream.map.output is not supported"),
        (["-D", "textinputformat.record.delimiter=;"], "record.delimiter is not supported"),
        (["-D", "Mapreduce.Job.Reduces=2"], "Mapreduce.Job.Reduces is not supported"),
        (["-jobconf", "mapred.output.compress=TRUE"], "compress=true is not supported"),
        (["-D", "mapred.text.key.partitioner.options=-k1"], "no effect without -partitioner"),
        (["-D", "mapred.text.key.comparator.options=-k1g"], "expected options such as"),
        (["-D", r"stream.map.output.field.separator=\t"], "a backslash and a t"),
        (["-numReduceTasks", "5000"], "from 0 to 4,096"),
        (["-files", "hdfs://host/a"], "only paths on this machine"),
        (["-files", "crlf.sh#../up"], "plain name"),
        (["-files", "crlf.sh#in,in"], "two side files are named in"),
        (["-archives", "crlf.sh"], "not a zip, jar or tar file"),
        (["--detach", "--slots", "1"], "--detach does not go with"),
        (["--env", "A=1"], "--env needs --slots"),
    ],
)
def test_refusals_name_their_cause(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("x\n")
    Path("crlf.sh").write_bytes(b"#!/bin/sh\r\ncat\r\n")
    Path("crlf").write_bytes(b"sed s/a/b/ | grep b\r\n")
    Path("bare.py").write_text("import sys\n")
    with zipfile.ZipFile("locked.zip", "w") as archive:
        archive.writestr("x", "")
        archive.getinfo("x").flag_bits |= 1
    with pytest.raises((BitdewError, ClickException), match=complaint):
        cli.main(["streaming", "-input", "in", "-mapper", "cat", *arguments], standalone_mode=False)


def test_words_and_paths_are_read_as_hadoop_reads_them(tmp_path):
    words = Stage(tmp_path).command("-mapper", r"""sed s/\t/#/ -e 'a | b' "c'd" -d | -f1""")
    assert words == ["sed", r"s/\t/#/", "-e", "a | b", "c'd", "-d", "|", "-f1"]
    long = "{ print 1.5 }" * 30
    assert Stage(tmp_path / "side").command("-mapper", f"awk '{long}'") == ["awk", long]
    paths = input_paths(["x/{a,b}/{1,2},file:///y", "bitdew://z"])
    assert list(paths) == ["x/a/1", "x/a/2", "x/b/1", "x/b/2", "/y", "bitdew://z"]
