"""How many runs were under way at each time, in a fixed amount of memory."""

from itertools import accumulate

from msgspec import Struct, field

STEPS = 240


class Load(Struct):
    """Each run is a rise and a fall, so adding one costs the same however long it is."""

    step: float = 1 / 256
    rises: list[int] = field(default_factory=lambda: [0] * STEPS)
    moments: list[float] = field(default_factory=lambda: [0.0] * STEPS)  # rise times its time

    def add(self, start: float, end: float) -> None:
        if end >= self.step * STEPS:
            self.cover(end)
        first, last = int(start / self.step), int(end / self.step)
        self.rises[first] += 1
        self.rises[last] -= 1
        self.moments[first] += start
        self.moments[last] -= end

    def cover(self, seconds: float) -> None:
        while seconds >= self.step * STEPS:
            self.step *= 2
            self.rises = [sum(self.rises[2 * n : 2 * n + 2]) for n in range(STEPS)]
            self.moments = [sum(self.moments[2 * n : 2 * n + 2]) for n in range(STEPS)]

    def copy(self) -> "Load":
        return Load(self.step, self.rises[:], self.moments[:])

    def means(self, seconds: float) -> list[float]:
        """For each step up to this time, before which all the runs have ended."""
        means = []
        for n, level in enumerate(accumulate(self.rises, initial=0)):
            start, end = n * self.step, min(seconds, (n + 1) * self.step)
            if start >= end:
                break
            busy = level * (end - start) + self.rises[n] * end - self.moments[n]
            means.append(max(0.0, round(busy / (end - start), 3)))
        return means
