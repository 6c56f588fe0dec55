"""Groups and cuts that follow names and content."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from bitdew import Job
from bitdew.client import grouping, inputs
from bitdew.client.reusing import SteadySplitter
from bitdew.client.splitting import Chunking
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import MAP_STAGE, Plan, TaskId
from master.core.tree import Tree


def by_definition(ranked, weights, most, start, stop):
    if stop - start == 1 or sum(weights[start:stop]) <= most:
        return [range(start, stop)]
    at = min(range(start + 1, stop), key=ranked.__getitem__)
    return by_definition(ranked, weights, most, start, at) + by_definition(
        ranked, weights, most, at, stop
    )


@given(
    st.lists(st.tuples(st.binary(max_size=1), st.integers(0, 9)), min_size=1), st.integers(1, 30)
)
def test_groups_are_what_cutting_at_the_lowest_rank_gives(members, most):
    names, weights = zip(*members, strict=True)
    ranked = grouping.ranks(names)
    expected = by_definition(ranked, weights, most, 0, len(members))
    assert grouping.groups(ranked, weights, most) == expected


@given(st.integers(1, 300), st.integers(2, 9), st.booleans())
def test_uneven_folds_make_one_tree_over_the_maps_in_order(maps, fan_in, same):
    ranked = grouping.ranks(b"" if same else b"%d" % n for n in range(maps))
    tree = Tree(Plan(maps, 2, fan_in, grouping.fold_groups(ranked, fan_in)), sampled=False)

    def leaves(task):
        assert all(task in tree.parents(child) for child in tree.children(task))
        assert len(tree.children(task)) == tree.child_count(task) <= 2 * fan_in
        below = [leaf for child in tree.children(task) for leaf in leaves(child)]
        return below or [task]

    for root in tree.roots():
        assert leaves(root) == [TaskId(MAP_STAGE, 0, number) for number in range(maps)]


def contents(path, size, **options):
    stored = {}

    def keep(content):
        stored[chunk := DataChunk.of(content)] = content
        return chunk

    job, chunking = Job(print, **options), Chunking(size, None, 2)
    cut = SteadySplitter(job, inputs.expand([path]), chunking, keep, None).run()
    return [b"".join(map(stored.get, split.chunks)) for split in cut.splits]


def test_a_line_put_into_a_large_file_disturbs_only_its_neighbourhood(tmp_path):
    rng, path = Random(0), tmp_path / "text"
    lines = [b"%d\n" % rng.getrandbits(60) * rng.randrange(2) + b"\n" for _ in range(20_000)]
    path.write_bytes(b"".join(lines))
    before = contents(path, 2000)
    lines.insert(300, b"a new line that is quite long\n" * 5)
    path.write_bytes(b"".join(lines))
    after = contents(path, 2000)
    assert b"".join(after) == path.read_bytes() and len(after) > 80
    assert len(set(after) - set(before)) <= 4
    assert max(map(len, after)) <= 4000


@given(st.lists(st.text('a\n,"', max_size=6), max_size=30), st.integers(1, 40))
def test_cuts_by_content_keep_quoted_records_whole(tmp_path_factory, cells, size):
    rows = [b'%d,"%s"\n' % (n, cell.replace('"', '""').encode()) for n, cell in enumerate(cells)]
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(b"n,text\n" + b"".join(rows))
    ends = {len(b"".join(rows[:n])) for n in range(len(rows) + 1)}
    pieces = contents(path, size, read="csv", delimiter=",", header_line=1)
    assert b"".join(pieces) == b"".join(rows)
    assert all(len(b"".join(pieces[:n])) in ends for n in range(len(pieces)))
