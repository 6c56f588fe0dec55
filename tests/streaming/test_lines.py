"""Streaming jobs in this process, with real commands."""

import gzip
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew import BitdewError, limits, run_here
from bitdew.jobs.failures import is_host_trouble, is_out_of_memory
from bitdew.streaming import sorting
from bitdew.streaming.fields import Division
from bitdew.streaming.job import Streaming
from bitdew.streaming.piping import Command
from bitdew.streaming.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh, awk and the like")

CAT = ["cat"]
SUM = ["awk", "-F\t", '$1!=k&&NR>1{print k"\t"n;n=0}{k=$1;n+=$2}END{print k"\t"n}']
BY_FIELDS = {"mapred.partitioner.class": "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"}
COMPARED = {"mapreduce.job.output.key.comparator.class": "KeyFieldBasedComparator"}
MAPS_ONLY = {"mapreduce.job.reduces": "0"}
DOTTED = {
    "stream.map.output.field.separator": ".",
    "stream.num.map.output.key.fields": "4",
    "map.output.key.field.separator": ".",
}
ADDRESSES = b"11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.2.2\n"


def sh(script):
    return ["sh", "-c", script]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stream(content, mapper=CAT, *, chunk_size=None, **job):
    Path("in").write_bytes(content)
    return [line for line, _ in run_here(Streaming(mapper, **job), "in", chunk_size=chunk_size)]


def sorted_by(given_settings, lines, partitions=1, tmp=Path()):
    chosen = Settings(given_settings)
    sorter = sorting.sorter_for(chosen.mapped, chosen)
    runs = sorter.sort([line + b"\n" for line in lines], partitions, tmp)
    return [b"".join(sorter.texts(runs.merged(n))).splitlines() for n in range(partitions)]


@settings(max_examples=150)
@given(st.lists(st.lists(st.sampled_from(b"\0\1\t\x0b a\xff"), max_size=4).map(bytes)))
def test_keys_are_sorted_bytewise_and_stay_together(lines):
    def key(line):
        return line.partition(b"\t")[0]

    parts = sorted_by({}, lines, 3)
    assert sorted(line for part in parts for line in part) == sorted(lines)
    for part in parts:
        assert list(map(key, part)) == sorted(map(key, part))
    assert sum(len(set(map(key, part))) for part in parts) == len(set(map(key, lines)))


@pytest.mark.parametrize("options", ["-k2,2nr -k1,1", "-k1,1r", "-k2,2n", "-r", "-k1.2,1.3 -k2nr"])
def test_the_comparator_agrees_with_sort(options):
    rng = random.Random(options)
    numbers = ["0", "-0", "007", "7", "-1.5", "-1.25", ".5", "10", "x", "1" * 30, "1" * 29 + "2"]
    words = ["abc", "abcd", "ab\x01", "b\xffz", "bab"]
    lines = [f"{rng.choice(words)},{rng.choice(numbers)}".encode("latin-1") for _ in range(200)]
    chosen = {"mapred.text.key.comparator.options": options, "map.output.key.field.separator": ","}
    expected = subprocess.check_output(
        ["env", "LC_ALL=C", "sort", "-t,", *options.split()], input=b"\n".join(lines) + b"\n"
    )
    assert sorted_by(COMPARED | chosen, lines) == [expected.splitlines()]


def test_the_examples_in_hadoops_manual():
    by_number = COMPARED | {"mapreduce.partition.keycomparator.options": "-k2,2nr"}
    found = stream(ADDRESSES, reducer=CAT, settings=DOTTED | by_number)
    assert [line[:5] for line in found] == [b"11.14", b"11.14", b"11.12", b"11.12", b"11.11"]

    by_two = {"mapred.text.key.partitioner.options": "-k1,2", "mapred.reduce.tasks": "12"}
    found = stream(ADDRESSES, reducer=["xargs"], settings=DOTTED | BY_FIELDS | by_two)
    assert len(found) > 1
    for together in b"11.12.1.1 11.12.1.2", b"11.14.2.2 11.14.2.3":
        assert any(together in part for part in found)


def test_separators_are_exchanged_as_in_hadoop():
    commas = {"stream.map.output.field.separator": ",", "stream.num.map.output.key.fields": "2"}
    lines = b"b,2,x,y\na,1\n"
    assert stream(lines, reducer=CAT, settings=commas) == [b"a,1", b"b,2\tx,y"]
    assert stream(lines, settings=commas | MAPS_ONLY) == [b"b,2\tx,y", b"a,1"]
    to_reducer = {"stream.reduce.input.field.separator": ";"}
    assert stream(lines, reducer=CAT, settings=commas | to_reducer) == [b"a,1;", b"b,2;x,y"]
    to_file = {"mapreduce.output.textoutputformat.separator": "="}
    for job in {}, {"reducer": CAT}, {"combiner": CAT}:
        assert stream(b"k\tv\tw\nj\n", settings=to_file, **job) == [b"j=", b"k=v\tw"]


@pytest.mark.parametrize("job", [{}, {"combiner": SUM}, {"settings": {"mapred.reduce.tasks": "3"}}])
def test_spills_and_cuts_change_nothing(job, monkeypatch):
    monkeypatch.setattr(sorting, "LOAD_WEIGHT", 50_000)
    rng = random.Random(1)
    words = [b"%d" % int(rng.paretovariate(0.4)) for _ in range(150_000)]
    content = b"".join(word + b"\t1\n" for word in words)
    expected = subprocess.check_output(
        ["sh", "-c", 'LC_ALL=C sort | "$@"', "-", *SUM], input=content
    )
    found = stream(content, reducer=SUM, chunk_size=600_000, **job)
    assert (sorted(found) if "settings" in job else found) == expected.splitlines()


def test_line_ends_and_odd_bytes():
    content = b"\xef\xbb\xbfa\r\nb\rc\n\n\xff\0\tz"
    assert stream(content, settings=MAPS_ONLY) == [b"a", b"b", b"c", b"", b"\xff\0\tz"]
    assert stream(content, ["wc", "-l"]) == [b"5"]
    assert stream(b"x\n", ["printf", r"b\r\na\377\0"], reducer=CAT) == [b"a\xff\0", b"b"]


def test_commands_that_stop_early_or_print_nothing():
    content = b"".join(b"%07d\n" % number for number in range(120_000))
    assert stream(content, ["head", "-2"]) == [b"0000000", b"0000001"]
    assert stream(content, reducer=["head", "-1"]) == [b"0000000"]
    assert stream(content, ["true"], reducer=["wc"]) == []
    assert stream(b"", reducer=["wc"]) == []
    with pytest.raises(BitdewError, match="reads files, not a range"):
        run_here(Streaming(CAT), range(3))
    chatty = sh("yes e | head -c 200000 >&2; yes | head -100000; cat")  # all before it reads
    assert len(stream(content, chatty, settings=MAPS_ONLY)) == 220_000


def test_huge_lines(monkeypatch):
    line = b"k\t" + b"x" * 5_000_000
    assert stream(line, reducer=CAT) == [line]
    monkeypatch.setattr(limits, "RECORD_BYTES", limits.MIB)
    with pytest.raises(BitdewError, match="printed a line of more than 1 MiB"):
        stream(b"x\n", ["cat", "/dev/zero"])


def test_memory_does_not_grow_with_what_passes_through():
    job = {"mapper": sh(f"yes {'x' * 999} | head -100000"), "reducer": ["wc", "-c"]}
    stream(b"", **job)  # imports
    tracemalloc.start()
    try:
        assert stream(b"x\n", **job) == [b"100000000"]
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_mapper_sees_one_file_from_its_first_line():
    Path("in").mkdir()
    for number in range(3):
        Path(f"in/{number}.csv").write_text("header\n" + "row\n" * 200_000)
    Path("in/3.csv.gz").write_bytes(gzip.compress(b"header\n" + b"row\n" * 900_000))
    Path("in/_SUCCESS").write_text("no\n")
    for name in "in/0a", "in/0b":
        Path(name).write_text("header\n")
    mapper = sh('read first; echo "$mapreduce_map_input_file $map_input_file $first"')
    names = ["in/0.csv", "in/0a", "in/0b", "in/1.csv", "in/2.csv", "in/3.csv.gz"]
    found = [line.decode() for line, _ in run_here(Streaming(mapper), "in")]
    assert found == [f"{name} {name} header" for name in names]


def test_variables_counters_and_a_clean_folder(capsys):
    script = """
        echo "$LC_ALL $mapreduce_task_partition $my_setting $mapred_reduce_tasks $GREETING" $(ls)
        touch litter
        printf 'reporter:counter:a group,lines,2\\nreporter:status:busy\\nremark\\n' >&2
    """
    Path("in").write_text("a\nb\n")
    Path("side").touch()
    job = Streaming(sh(script), settings={"my.setting": "on"}, env={"GREETING": "a $b"})
    output = run_here(job, "in", files="side", chunk_records=1)
    assert output == [(b"C %d on 1 a $b side" % number, None) for number in range(2)]
    assert output.counters == {"a group,lines": 4}
    assert capsys.readouterr().err == "remark\n" * 2


def test_a_failure_names_the_command_and_its_last_words():
    failing = sh("echo partial; echo oh no >&2; exit 3")
    with pytest.raises(BitdewError, match=r"(?s)mapper .* with 3 on in from line 1\noh no") as bad:
        stream(b"x\n", failing)
    assert not is_host_trouble(bad.value)
    with pytest.raises(BitdewError, match=r"reducer .* by a signal \(Segm.* on partition 0"):
        stream(b"x\n", reducer=sh("kill -SEGV $$"))
    lenient = {"stream.non.zero.exit.is.failure": "False"}
    assert stream(b"x\n", failing, settings=lenient) == [b"partial"]


@pytest.mark.parametrize(
    "mapper",
    [
        ["no-such-program"],
        ["env", "no-such-interpreter"],
        sh("no-such-program | cat"),
        ["bash", "-c", "no-such-program | cat"],
        [sys.executable, "-Sc", "import no_such_module"],
        sh(f"{sys.executable} -Sc 'import no_such_module' | sort"),
        sh("env no-such-interpreter | sort"),
        sh(f"{sys.executable} -Sc 'bytes(1 << 60)' | sort"),
        sh('echo "./a: /lib/libc.so.6: version \\`GLIBC_9\' not found (required by ./a)" >&2'),
        sh("kill -ILL $$"),
        sh("kill -KILL $$"),
    ],
)
def test_what_a_host_lacks_is_not_the_jobs_fault(mapper):
    with pytest.raises(BitdewError) as raised:
        stream(b"x\n", mapper, settings={"stream.non.zero.exit.is.failure": "false"})
    assert is_host_trouble(raised.value)
    assert is_out_of_memory(raised.value) == ("KILL" in mapper[-1] or "<<" in mapper[-1])


def test_records_on_standard_error_are_not_taken_for_the_host_s_trouble():
    log = b"x ModuleNotFoundError: a\nkernel: out of memory\ndisk: No space left on device\n"
    assert stream(log, ["awk", '{ print "bad:", $0 > "/dev/stderr" } END { print NR }']) == [b"3"]


def test_input_that_cannot_be_read_is_not_taken_for_its_end(tmp_path):
    def texts():
        yield b"a\n"
        raise OSError("the disk broke")

    command = Command("mapper", CAT, exit_fails=False)
    with pytest.raises(OSError, match="the disk broke"):
        list(command.run(texts(), tmp_path, {}, "x"))


def test_a_key_may_be_several_fields():
    assert Division(b"::", 2).divide(b"a::b::c::d") == (b"a::b", b"a::b\tc::d")
