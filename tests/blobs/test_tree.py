"""The tree against a plain list, with nodes so small that it grows tall."""

import math
from collections import Counter
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.blobs import tree
from bitdew.blobs.tree import Edit, Extent, Node
from bitdew.data.names import DataChunk

CHUNKS = [None, *(DataChunk(f"{number:064x}", 8) for number in range(3))]
EXTENTS = st.builds(Extent, st.sampled_from(CHUNKS), st.just(0), st.integers(1, 8))
SPLICES = st.tuples(st.floats(0, 1), st.floats(0, 1), st.lists(EXTENTS, max_size=40))


class Nodes(dict):
    def load(self, names):
        return [tree.decode(self[name]) for name in names]

    def splice(self, root, start, end, new):
        edit = Edit(root, self.load)
        edit.splice(start, end, new)
        self.update(edit.bodies)
        return edit

    def under(self, node):
        names = [tree.child_id(entry) for entry in node.entries] if node.height else []
        children = self.load(names)
        assert all(child.height == node.height - 1 and child.entries for child in children)
        assert [child.size for child in children] == [e.length for e in node.entries][: len(names)]
        assert len(node.entries) <= tree.FAN_OUT
        return sum(map(self.under, children), Counter(names))


def cells(extents):
    return [e.chunk and (e.chunk, e.start + n) for e in extents for n in range(e.length)]


@settings(max_examples=60)
@given(st.lists(SPLICES, max_size=15))
def test_every_version_stays_what_it_was_and_its_nodes_are_counted(splices):
    nodes, root, model, counted, history = Nodes(), Node(), [], Counter(), []
    with patch.object(tree, "FAN_OUT", 4):
        for where, share, new in splices:
            start = round(where * len(model))
            end = start + round(share**3 * (len(model) - start))
            edit = nodes.splice(root, start, end, new)
            root, model = edit.root, model[:start] + cells(new) + model[end:]
            counted.update(edit.counts)
            assert counted == nodes.under(root)
            history.append((root, model, start))
    for root, model, start in history:
        for first, last in (0, len(model)), (start // 2, start + 3):
            found = tree.extents(root, first, last, nodes.load)
            assert cells(extent for _, extent in found) == model[first:last]


def test_a_write_costs_the_logarithm_of_the_size():
    count, nodes = 50_000, Nodes()
    large = [Extent(DataChunk(f"{number:064x}", 8), 0, 8) for number in range(count)]
    root = nodes.splice(Node(), 0, 0, large).root
    for number in range(200):
        start = root.size if number % 2 else number * 1999
        edit = nodes.splice(root, start, min(start + 3, root.size), [Extent(CHUNKS[1], 0, 3)])
        root = edit.root
        assert root.height <= math.log(count, tree.FAN_OUT // 2)
        assert len(edit.counts) <= 8 * root.height
