"""`reuse`: what runs again, what does not, and what may not be believed."""

import gzip
import os
import sys
from collections import Counter
from random import Random

import pytest

from bitdew import Grid, Job, task
from master.certificates.checking import Verified
from support import EXAMPLES, ROOT, until
from support.cluster import BITDEW, command, pairs

WORDS = [f"w{number}" for number in range(50)]


def write(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        rng = Random(number)
        lines = (" ".join(rng.choices(WORDS, k=8)) + "\n" for _ in range(20))
        (folder / f"{rng.getrandbits(32):08x}.txt").write_text("".join(lines))
    return Counter(word for path in folder.iterdir() for word in path.read_text().split())


def redone(result):
    return result.status.tasks - result.status.reused


def counting(**options):
    def words(line):
        return [(word, int(task.params.get("each", 1))) for word in line.split()]

    return Job(words, combine=sum, partitions=2, **options)


@pytest.mark.parametrize("sort", [False, True])
def test_a_new_file_redoes_only_its_map_and_the_folds_above(grid, tmp_path, sort):
    job, folder = counting(sort=sort), tmp_path / "in"
    expected = write(folder, range(200))
    first = grid.run(job, folder, reuse=True)
    assert dict(first) == expected and first.status.reused == 0
    again = grid.run(job, folder, reuse=True)
    assert list(again) == list(first) and again.status.runs == redone(again) == 0
    expected = write(folder, [200])
    grown = grid.run(job, folder, reuse=True)
    assert (
        dict(grown) == expected and 0 < redone(grown) == grown.status.runs < first.status.tasks / 4
    )
    assert not sort or list(grown) == sorted(expected.items())
    assert grid.run(job, folder).status.reused == 0


def test_code_parameters_side_files_and_content_each_invalidate(grid, tmp_path):
    (data := tmp_path / "data").write_text("1\n2\n")
    (side := tmp_path / "side").write_text("10")
    (helper := tmp_path / "helper_of_reuse.py").write_text("OFFSET = 100")
    (job := tmp_path / "job.py").write_text(
        "from bitdew import Job, task\nfrom helper_of_reuse import OFFSET\n"
        "job = Job(lambda line: [(0, int(line) + int(open('side').read()) + OFFSET"
        " + task.params['p'])], combine=sum)\n"
    )

    def total(p=0):
        return dict(grid.run(job, data, files=side, params={"p": p}, reuse=True))[0]

    assert total() == 223
    assert total(p=1000) == 2223
    side.write_text("20")
    assert total() == 243
    helper.write_text("OFFSET = 2000")
    assert total() == 4043
    data.write_text("1\n3\n")
    assert total() == 4044
    job.write_text(job.read_text().replace("sum", "max"))
    assert total() == 2023


def test_counters_and_skipped_lines_are_those_of_the_present_input(grid, tmp_path):
    def parse(line):
        task.count("lines")
        return [(0, int(line))]

    job, path = Job(parse, combine=sum, skip_bad=1), tmp_path / "numbers"
    lines = [f"{number * 7919}\n" for number in range(3000)] + ["bad\n"]
    for before in 0, 1:
        path.write_text("".join(["1\n"] * before + lines))
        result = grid.run(job, path, reuse=True, chunk_size=500)
        assert result.counters == {"lines": 3000 + before}
        assert result.skipped[0][0].endswith(f"line {3001 + before}")
    assert result.status.reused > result.status.tasks / 2


def test_a_failed_job_leaves_what_it_had_certified(grid, tmp_path):
    job, folder = Job(lambda line: [(0, int(line))], combine=sum), tmp_path
    for number in range(100):
        (folder / f"{number:03}").write_text(f"{number}\n" if number < 99 else "bad\n")
    assert grid.submit(job, folder, reuse=True).wait().state == "failed"
    (folder / "099").write_text("99\n")
    result = grid.run(job, folder, reuse=True)
    assert dict(result) == {0: 4950} and result.status.reused > 0


def test_a_sample_that_failed_or_lies_outside_the_input_is_not_used_again(grid, tmp_path):
    job, path = Job(lambda line: [(int(line), 1)], sort=True, partitions=2), tmp_path / "numbers"
    path.write_text("bad\n" * 300)
    assert grid.submit(job, path, reuse=True).wait().state == "failed"
    path.write_text("123\n" * 300)
    assert len(list(grid.run(job, path, reuse=True))) == 300

    job = Job(lambda number: [(number, 1)], sort=True, partitions=2)
    for start in 0, 5000:
        result = grid.run(job, range(start, start + 5000), reuse=True)
        assert all(chunk.size for chunk in grid.job(result.status.id).outcome()[1].chunks)


@pytest.mark.parametrize("read", ["lines", "csv"])
def test_after_any_edit_the_result_is_that_of_a_fresh_run(grid, tmp_path, read):
    def where(record):
        yield len(str(record)) % 3, (task.source.rpartition("/")[2], str(record))

    def row():
        return rng.choice(["{},x", '{},"two\nlines"', '{},"a,""b"""']).format(rng.random()) + "\n"

    def save(name):
        content = "".join(["n,text\n", *files[name]]).encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)

    rng, reused = Random(read), 0
    job = Job(where, reduce=lambda key, values: [(key, list(values))], read=read, sort=True)
    sizes = {"a": 3, "b.gz": 200, "c": 0, "d": 300, "e": 5, "f": 9}
    files = {name: [row() for _ in range(size)] for name, size in sizes.items()}
    for edit in [
        lambda: None,
        lambda: files["d"].insert(7, row()) or files["b.gz"].pop(100),
        lambda: files.update({"a2": files.pop("e"), "g": files["a"]}),
        lambda: files.update({"a": files.pop("a"), "d": files["d"][150:] + files["d"][:150]}),
        lambda: files.pop("b.gz"),
    ]:
        edit()
        list(map(save, files))
        paths = [tmp_path / name for name in files]
        result = grid.run(job, paths, reuse=True, chunk_size=1500)
        assert list(result) == list(grid.run(job, paths))
        reused += result.status.reused
    assert reused


def test_run_remembers_between_commands(tmp_path):
    expected = write(tmp_path / "in", range(30))
    argv = [*BITDEW, "run", EXAMPLES / "wordcount.py", "in", "--reuse", "--slots", 1]
    assert "reused" not in command(argv, cwd=tmp_path).errors
    again = command(argv, cwd=tmp_path)
    assert dict(pairs(again)) == expected and " 0 runs" in again.errors
    assert " 0 runs" not in command([*argv, "--env", "A=b"], cwd=tmp_path).errors


def test_only_what_strangers_certified_strictly_enough_is_reused(cluster, tmp_path):
    cluster.serve(slots=0, listen="127.0.0.1:0")
    agents = {owner: cluster.volunteer(owner) for owner in ("ada", "bob", "cyd")}
    job, folder = counting(), tmp_path / "in"
    expected = write(folder, range(12))

    def run(grid=None, **options):
        result = (grid or cluster.grid).run(job, folder, reuse=True, chunk_size=1000, **options)
        assert dict(result) == expected
        return result

    assert run(certify="off").status.reused == 0
    voted = run()
    assert voted.status.reused == 0 and redone(run(certify="off")) == 0

    # Nothing of the job that did the work is needed, not even by a certificate.
    expected = write(folder, [12])
    grown = run()
    cluster.grid.job(voted.status.id).forget()
    address = cluster.login.address
    cluster.master.kill()
    cluster.serve(slots=0, listen=address)
    until(lambda: all(cluster.host(agent).state == "online" for agent in agents.values()))
    credit = sum(owner.tasks for owner in cluster.grid.owners())
    again = run()
    assert 0 < grown.status.reused < again.status.reused == again.status.tasks
    assert sum(owner.tasks for owner in cluster.grid.owners()) == credit
    again.save(tmp_path / "out")
    again.save_certificate(tmp_path / "proof")
    assert Verified(tmp_path / "proof").match(tmp_path / "out") == "jsonl"

    cluster.bitdew("revoke", "ada")
    after = run()
    after.save_certificate(tmp_path / "later")
    votes = Verified(tmp_path / "later").statement.votes
    assert redone(after) > 0 and all(v.owner != "ada" for _, tally in votes for v in tally)

    os.environ["BITDEW_HOME"] = str(cluster.submitter("eve"))
    assert run(Grid()).status.reused == 0


def test_an_owner_refuted_in_a_job_that_still_runs_is_not_believed(cluster):
    cluster.serve(slots=0)
    cluster.volunteer("ada")
    eve = cluster.volunteer("eve")
    grid, job = cluster.grid, Job(lambda number: [(number, 1)])
    grid.run(job, range(1), reuse=True)
    assert grid.run(job, range(1), reuse=True).status.reused
    eve.kill()
    cluster.volunteer("eve", program=[sys.executable, ROOT / "tests/support/lying_calls.py"])
    cluster.volunteer("tom", trusted=True)
    with grid.executor() as executor:
        while not executor.status().expelled:
            list(executor.map(abs, range(20)))
        handle = grid.submit(job, range(1), reuse=True)
        assert not handle.status().reused
        handle.cancel()
