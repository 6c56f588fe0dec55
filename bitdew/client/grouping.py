"""Groups a sequence by its members' names, so that a change disturbs only its neighbours."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from blake3 import blake3

from bitdew import limits


def ranks(names: Iterable[bytes]) -> list[bytes]:
    """Numbers that look random, and differ even where names repeat."""
    seen, found = Counter[bytes](), []
    for name in names:
        seen[name] += 1
        found.append(blake3(b"%d %s" % (seen[name], name)).digest(12))
    return found


def groups(ranked: Sequence[bytes], weights: Iterable[float], most: float) -> list[range]:
    """What results from cutting before the lowest rank, over and over, until each group is light.

    A group weighs about half of `most` on average, and more than it only if it is one member.
    """
    count, totals = len(ranked), [0, *accumulate(weights)]
    cuts: list[int] = []
    rising = [0]  # the cuts for which no lower rank has followed yet
    for at in range(1, count + 1):
        while len(rising) > 1 and (at == count or ranked[at] < ranked[rising[-1]]):
            cut = rising.pop()
            if totals[at] - totals[rising[-1]] > most:
                cuts.append(cut)
        rising.append(at)
    return [range(*ends) for ends in pairwise([0, *sorted(cuts), count]) if count]


def fold_groups(ranked: Sequence[bytes], fan_in: int) -> tuple[tuple[int, ...], ...]:
    """For maps of these ranks: how many inputs each fold has, level by level."""
    levels: list[tuple[int, ...]] = []
    while len(ranked) > 1 or not levels:
        level = groups(ranked, [1] * len(ranked), min(2 * fan_in, limits.FAN_IN))
        levels.append(tuple(map(len, level)))
        ranked = [ranked[group.start] for group in level]
    return tuple(levels)
