"""What `reuse` has kept, and must not believe any more."""

import os

from bitdew import Grid, Job


def test_outputs_that_rot_on_the_masters_disk_are_computed_again(tmp_path):
    def run(numbers):
        job = Job(lambda n: [(n % 7, f"<{n}>")], reduce=lambda key, all: [(key, "".join(all))])
        with Grid.local(slots=1, keep=tmp_path) as grid:
            result = grid.run(job, range(numbers), chunk_records=10, reuse=True)
            assert dict(result) == {
                key: "".join(f"<{n}>" for n in range(key, numbers, 7)) for key in range(7)
            }
            return result.status

    run(40)
    rotten = [path for path in tmp_path.glob("**/store/??/*") if b"<15>" in path.read_bytes()]
    assert len(rotten) > 1
    for path in rotten:
        path.write_bytes(path.read_bytes().replace(b"<15>", b"<51>"))
        os.utime(path, (0, 0))
    status = run(40)
    assert 0 < status.runs < status.tasks
