"""A job's data, and the attributes that carry it: Distribution, Shuffle and Combine."""

import heapq
from collections import Counter
from collections.abc import Iterable

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Certify, Submission, TaskId
from master.core.data.placement import Placement
from master.core.hosts import MASTER, Host
from master.core.tree import Tree


def output_key(job: str) -> str:
    return f"output/{job}"


class Flow:
    def __init__(
        self, submission: Submission, submitter: str, tree: Tree, placement: Placement, now: float
    ) -> None:
        spec = submission.spec
        self._placement = placement
        self._tree = tree
        self._key = key = spec.id
        self.tokens: dict[int, Host] = {}
        self._tokens_held: Counter[str] = Counter()

        def declare(name: str, attributes: Attributes) -> None:
            placement.declare(key + name, submitter, attributes, now)

        private = spec.certify is Certify.TRUSTED
        declare("", Attributes())
        declare("/input", Attributes(replica=spec.replica, private=private, lifetime=key))
        declare("/protected", Attributes(replica=2, private=private, lifetime=key))
        declare("/maps", Attributes(lifetime=key))
        for part in range(spec.plan.partitions):
            token, slices = f"{key}/token/{part}", (f"{key}/maps", part)
            declare(f"/token/{part}", Attributes(lifetime=key))
            declare(f"/shuffle/{part}", Attributes(affinity=token, slices=slices, lifetime=key))
            declare(f"/folds/{part}", Attributes(affinity=token, lifetime=key))
        declare("/master", Attributes(pin=MASTER, lifetime=key))
        declare("/combine", Attributes(affinity=f"{key}/master", lifetime=key))
        placement.add(key, submission.chunks)
        placement.add(f"{key}/input", submission.input_chunks)

    def claimed(self, output: DataChunk) -> None:
        """Keep an output where it is. Nobody may read it before it is certified."""
        self._placement.add(self._key, [output])

    def certified(self, task: TaskId, output: DataChunk) -> None:
        if task.stage in (self._tree.top, SAMPLE_STAGE):
            name = "combine"
        else:
            name = "maps" if task.stage == MAP_STAGE else f"folds/{task.part}"
        self._placement.add(f"{self._key}/{name}", [output])

    def let_go(self, chunks: list[DataChunk]) -> None:
        for name in "", "/combine":
            self._placement.remove(self._key + name, chunks)

    def protect(self, output: DataChunk) -> None:
        self._placement.add(f"{self._key}/protected", [output])

    def consumed(self, part: int, outputs: list[DataChunk]) -> None:
        """They stay where they are, but need no second copy and no longer follow a token."""
        for name in "protected", "maps", f"folds/{part}":
            self._placement.remove(f"{self._key}/{name}", outputs)

    def move_token(self, part: int, host: Host) -> None:
        if part in self.tokens:
            self._tokens_held[self.tokens[part].name] -= 1
        self.tokens[part] = host
        self._tokens_held[host.name] += 1
        self._placement.pin(f"{self._key}/token/{part}", host.site)

    def place_tokens(self, hosts: Iterable[Host]) -> None:
        """Spread the tokens that have no host, to fast and steady slots first."""
        if len(self.tokens) == self._tree.plan.partitions:
            return
        seats = [
            ((self._tokens_held[h.name] + 1) * h.record.slowness / h.slots / h.uptime, order, h)
            for order, h in enumerate(hosts)
        ]
        heapq.heapify(seats)
        for part in range(self._tree.plan.partitions):
            if seats and part not in self.tokens:
                load, order, host = seats[0]
                heapq.heapreplace(
                    seats, (load + host.record.slowness / host.slots / host.uptime, order, host)
                )
                self.move_token(part, host)

    def ever_held_token(self, host: Host) -> bool:
        return host.name in self._tokens_held

    def free_tokens(self, host: Host) -> None:
        if self._tokens_held.get(host.name):
            self._tokens_held[host.name] = 0
            self.tokens = {part: h for part, h in self.tokens.items() if h is not host}
