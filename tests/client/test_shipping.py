import sys
import textwrap
from dataclasses import dataclass

import pytest

from bitdew import BitdewError, Job, task
from bitdew.client import shipping
from support.cluster import BITDEW, command, one_line, pairs

MODULES = {
    "helper.py": "import deeper\ndef double(n): return deeper.TWO * n",
    "deeper.py": "TWO = 2",
    "late.py": "ONE = 1",
    "kit/__init__.py": "",
    "kit/parts.py": "from . import more\nTEN = more.TEN",
    "kit/more.py": "TEN = 10",
}
UNRELATED = dict.fromkeys(["secrets_of_mine.py", "notes.txt", "kit/data.db", "json/draft.py"], "")
JOB = """
    import json, helper
    from kit.parts import TEN
    from bitdew import Job

    def compute(n):
        import late
        yield n, json.dumps(helper.double(n) + TEN + late.ONE)

    job = Job(map=compute)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def test_only_imported_modules_travel_with_a_job_file(tmp_path):
    write(tmp_path, MODULES | UNRELATED | {"job.py": JOB})
    assert set(shipping.prepare(tmp_path / "job.py", [], {}).modules) == {*MODULES, "job.py"}
    done = command([*BITDEW, "run", tmp_path / "job.py", "--range", 2, "--slots", 1])
    assert pairs(done) == [(0, "11"), (1, "13")]


def test_only_imported_modules_travel_with_a_script(tmp_path):
    script = """
    from bitdew import Grid
    from bitdew.client import shipping
    print(json.dumps(sorted(shipping.prepare(job, [], {}).modules)))
    with Grid.local(slots=1) as grid:
        print(json.dumps([value for _, value in grid.run(job, range(2))]))
    """
    write(tmp_path, MODULES | UNRELATED | {"script.py": JOB + script})
    modules, values = pairs(command([sys.executable, tmp_path / "script.py"]))
    assert set(modules) == {"helper.py", "deeper.py", "late.py"}
    assert values == ("11", "13")


@pytest.mark.parametrize("as_side_file", [False, True])
def test_loading_a_job_file_leaves_no_trace(tmp_path, as_side_file):
    before = list(sys.path), dict(task.params)
    source = "import width\nfrom bitdew import Job\njob = Job(map=print, partitions=width.N)"
    for number in 1, 2:
        module = f"{number}/{'side/' * as_side_file}width.py"
        write(tmp_path, {f"{number}/job.py": source, module: f"N = {number}"})
        files = [tmp_path / module] * as_side_file
        assert (
            shipping.prepare(tmp_path / f"{number}/job.py", files, {"a": 1}).job.partitions
            == number
        )
    assert (sys.path, task.params) == before


def test_side_files_and_params_are_there_at_import_and_in_tasks(grid, tmp_path):
    source = """
        import os, subprocess
        from pathlib import Path
        from bitdew import Job, task
        AT_IMPORT = Path("word.txt").read_text() * task.params["times"][0]

        def look(_):
            yield AT_IMPORT, sorted(p.as_posix() for p in Path().rglob("*") if p.is_file())
            yield subprocess.check_output("./tool"), task.params

        job = Job(map=look)
    """
    files = {"job.py": source, "in/word.txt": "ab", "tool": "#!/bin/sh\necho hi", "other/x": ""}
    write(tmp_path, files | dict.fromkeys(["ref/_a", "ref/sub/b", "ref/.git/c"], ""))
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "ref/linked").symlink_to(tmp_path / "other")
    side = [tmp_path / name for name in ("in/word.txt", "ref", "tool")]
    assert list(grid.run(tmp_path / "job.py", range(1), files=side, params={"times": (2,)})) == [
        ("abab", ["ref/_a", "ref/linked/x", "ref/sub/b", "tool", "word.txt"]),
        (b"hi\n", {"times": (2,)}),
    ]


def test_side_files_must_exist_and_differ_in_name(tmp_path):
    write(tmp_path, {"a/x": "", "b/x": ""})
    with pytest.raises(BitdewError, match="two side files are named x"):
        shipping.prepare(Job(map=print), [tmp_path / "a/x", tmp_path / "b/x"], {})
    with pytest.raises(BitdewError, match="gone: No such file"):
        shipping.prepare(Job(map=print), [tmp_path / "gone"], {})


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def (", "does not import: SyntaxError"),
        ("\nimport absent", r"No module named 'absent' \(job.py, line 2\)"),
        ("raise SystemExit(3)", "does not import: SystemExit"),
        ("job = 1", "must define `job = Job"),
    ],
)
def test_a_job_file_that_does_not_load(tmp_path, source, complaint):
    write(tmp_path, {"job.py": source})
    with pytest.raises(BitdewError, match=complaint):
        shipping.prepare(tmp_path / "job.py", [], {})


def test_the_command_says_so_in_one_line(tmp_path):
    write(tmp_path, {"job.py": "from bitdew import Job\njob = Job(map=print, read='xml')"})
    done = command([*BITDEW, "run", "job.py", "--range", 1], cwd=tmp_path, check=False)
    assert "read='xml' is not one of" in one_line(done)


def test_a_function_that_cannot_be_pickled():
    pending = (n for n in range(3))
    with pytest.raises(BitdewError, match="cannot be sent to other machines"):
        shipping.prepare(Job(map=lambda _: pending), [], {})


def test_classes_and_closures_from_a_script_travel(grid):
    @dataclass
    class Scale:
        factor: int

        def __call__(self, n):
            yield n, [self.factor * n + offset for offset in offsets]

    offsets = (0, 1)
    assert list(grid.run(Job(map=Scale(10)), range(2))) == [(0, [0, 1]), (1, [10, 11])]
