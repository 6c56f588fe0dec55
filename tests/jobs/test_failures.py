import re
import sys
from decimal import Decimal

import pytest
from jobs.inprocess import Run

from bitdew import BitdewError, Job, JobFailed, task
from bitdew.jobs import failures
from certify import receipts
from support.cluster import BITDEW, command

SHAPES = [{}, {"combine": sum}, {"combine": max}, {"sort": True}, {"skip_bad": 5}]


def failure(job, data=range(3), **options):
    with pytest.raises(JobFailed) as caught:
        Run(job, data, **options)
    return str(caught.value)


def frames(message):
    return re.findall(r'File "(.*)", line \d+, in (\S+)', message)


def test_an_exception_shows_only_the_users_frames(tmp_path):
    (tmp_path / "helper.py").write_text("def parse(text):\n    return int(text)\n")
    (tmp_path / "job.py").write_text(
        "from bitdew import Job\nimport helper\n"
        "def numbers(line):\n    yield 0, helper.parse(line)\n"
        "job = Job(map=numbers, combine=sum)\n"
    )
    (tmp_path / "in.txt").write_text("1\n" * 700 + "seven\n" + "1\n" * 50)
    argv = [*BITDEW, "run", "job.py", "in.txt", "-o", "out", "--slots", 1]
    done = command(argv, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (1, b"") and not (tmp_path / "out").exists()
    assert "map failed on in.txt, line 701: 'seven'" in done.errors
    assert frames(done.errors) == [("job.py", "numbers"), ("helper.py", "parse")]
    assert "return int(text)" in done.errors and "ValueError: invalid literal" in done.errors


def test_a_function_from_a_script_shows_its_file_and_lines(grid):
    def divide(n):
        yield n, [100 // d for d in (1, n)]

    with pytest.raises(JobFailed, match="map failed on record 0") as caught:
        grid.run(Job(map=divide), range(3))
    assert frames(str(caught.value))[0] == ("test_failures.py", "divide")
    assert {name for name, _ in frames(str(caught.value))} == {"test_failures.py"}
    assert "yield n, [100 // d for d in (1, n)]" in str(caught.value)


@pytest.mark.parametrize("options", SHAPES[:-1])
def test_the_failing_record_is_named(options):
    def divide(n):
        yield n, 1 / (n - 4321)

    message = failure(Job(map=divide, **options), range(5000), records=5000)
    assert message.startswith("map failed on record 4321\n")
    assert frames(message) == [(__file__, "divide")]


@pytest.mark.parametrize("function", ["combine", "reduce"])
@pytest.mark.parametrize(
    ("key", "shown"), [("k", "'k'"), (10**5000, "<a huge integer>")], ids=["text", "huge"]
)
def test_the_failing_key_is_named(function, key, shown):
    message = failure(Job(map=lambda n: [(key, n)], **{function: lambda *_: 1 / 0}))
    assert message.startswith(f"{function} failed on the key {shown}\n")
    assert frames(message) == [(__file__, "<lambda>")]


def test_a_sum_that_fails_in_a_fold_names_its_key():
    def mixed(n):
        return [("a", 1), ("b", [Decimal(1), 1.5][n]), ("c", 1)]

    message = failure(Job(map=mixed, combine=sum, reduce=print, partitions=1), range(2))
    assert message.startswith("combine failed on the key 'b'\nTypeError")


def test_our_frames_are_left_out_of_causes_and_groups():
    def grouped(_):
        try:
            task.count("n", 0.5)
        except TypeError as error:
            raise ExceptionGroup("several", [error]) from None

    assert set(frames(failure(Job(map=grouped)))) == {(__file__, "grouped")}


def test_a_folder_whose_name_starts_like_ours_is_the_users():
    path = failures._OURS[0].rstrip("/\\") + "-jobs/job.py"
    function = eval(compile("lambda n: 1 / 0", path, "eval"))
    assert frames(failure(Job(map=function))) == [(path, "<lambda>")]


@pytest.mark.parametrize("options", SHAPES[:-1])
def test_a_stray_stop_or_exit_is_a_failure_not_an_end(options):
    assert "StopIteration" in failure(Job(map=lambda _: next(iter(())), **options))
    assert "SystemExit" in failure(Job(map=lambda _: sys.exit(0), **options))


@pytest.mark.parametrize("options", SHAPES)
@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        (("key", 1), "map returned the bare pair ('key', 1)"),
        (7, "must yield or return (key, value) pairs"),
        ({"key": 1}, "must yield or return (key, value) pairs"),
        (["ab"], "map gave 'ab', which is not a (key, value) pair"),
        ([(1, 2, 3)], "not a (key, value) pair"),
        ([([1], 2)], "a key cannot be of type list"),
        ([(1, [object()])], "cannot encode a value of type object"),
    ],
)
def test_output_of_the_wrong_shape_is_one_line(options, returned, complaint):
    message = failure(Job(map=lambda _: returned, **options))
    assert complaint in message and "record 0" in message and "\n" not in message


def test_combine_and_reduce_are_held_to_the_same_rules():
    def one(n):
        yield 0, n

    assert "reduce returned the bare pair" in failure(Job(map=one, reduce=lambda k, _: (k, 1)))
    assert "cannot encode a value of type" in failure(Job(map=one, combine=iter))
    assert "combine=sum needs" in failure(Job(map=lambda _: [(0, "1")], combine=sum))


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        ("jsonl", '{"n": 1}\n\n{"n": \n{"n": "x"}\n{"n": 2}\n{\n', "not one JSON value"),
        ("csv", "n,m\n1,\n7,8,9\nx,\n2,\n7,8,9\n", "the row has 3 fields"),
    ],
)
def test_skip_bad_covers_records_that_do_not_parse(tmp_path, reader, text, cause):
    def job(allowed):
        return Job(map=lambda row: [(int(row["n"]), None)], read=reader, skip_bad=allowed)

    path = tmp_path / "in"
    path.write_text(text)
    run = Run(job(3), path, size=100)
    assert run.pairs == [(1, None), (2, None)]
    assert [where for where, _ in run.skipped] == [f"{path}, line {n}" for n in (3, 4, 6)]
    assert run.skipped[0][1].startswith(cause)
    assert failure(job(2), path, size=100).startswith(f"{path}, line 6: {cause}")


def test_bad_records_in_the_sample_do_not_count(monkeypatch):
    monkeypatch.setattr(receipts, "MAX_SKIPPED", 1)
    job = Job(map=lambda n: [(n, 1 // (n % 53))], sort=True, skip_bad=10)
    assert len(Run(job, range(200), records=50).skipped) == 4


@pytest.mark.parametrize(
    "options",
    [
        {"map": None},
        {"combine": 1},
        {"read": "xml"},
        {"encoding": "klingon"},
        {"encoding": None},
        {"delimiter": ", "},
        {"delimiter": 9},
        {"partitions": 0},
        {"fan_in": 1},
        {"skip_bad": True},
        {"header_line": 0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(options):
    with pytest.raises(BitdewError, match=f"^{next(iter(options))}"):
        Job(**{"map": print} | options)
