"""`bitdew serve`, with $CROWD make-believe hosts fed straight into its scheduler.

They have no connections and compute nothing. Everything else is real. The file `spent` in the
master's home holds the CPU seconds that it has spent in answering calls, and in recording runs.
"""

import json
import os
import time
from collections import Counter
from heapq import heappop, heappush
from pathlib import Path
from random import Random

from twisted.internet.task import LoopingCall

from bitdew.data.names import DataChunk, part_of
from bitdew.jobs.spec import MAP_STAGE
from bitdew.wire import messages as m
from certify.receipts import Claim, Outcome
from master import cli, serve
from master.api import web
from master.core.hosts import MASTER, Host
from master.hub import Hub
from master.timeline.keeping import Timelines

HOSTS, TASK_SECONDS = int(os.environ["CROWD"]), float(os.environ["CROWD_TASK_SECONDS"])
spent = Counter()


class Crowded(Hub):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.durable, self.rng, self.due, self.free_at = False, Random(0), [], Counter()
        for n in range(HOSTS):
            host = Host(f"owner-{n}/desktop", f"owner-{n}", 1, (3, 11))
            row = n.to_bytes(32), host.name, host.owner
            self.journal.write(
                "INSERT INTO hosts (key, name, owner, trusted) VALUES (?,?,?,0)", *row
            )
            self.scheduler.host_up(host)
            self.placement.room_reported(host, 1 << 40)
        self.commit()
        LoopingCall(self.report).start(0.05, now=False)
        LoopingCall(self.note_spending).start(0.5)

    def _send(self, to, message):
        if isinstance(message, m.Assign):
            seconds = TASK_SECONDS * self.rng.uniform(0.8, 1.2)
            self.free_at[to] = max(self.free_at[to], self.now()) + seconds
            heappush(self.due, (self.free_at[to], message.run, to, message.task, seconds))
        elif isinstance(message, m.Fetch):
            for chunk in message.chunks:
                if part_of(chunk.id) is None:
                    self.placement.stored(to, chunk.id)

    def report(self):
        turn_ends = self.now() + 0.02  # as if they came from sockets, a few at a time
        while self.due and self.due[0][0] <= self.now() < turn_ends:
            _, run, name, task, seconds = heappop(self.due)
            host, digest = self.scheduler.hosts[name], task.digest()
            if run in host.runs:
                output = DataChunk.of(digest).id + ".x" * (task.id.stage == MAP_STAGE)
                claim = Claim(run, digest, Outcome(output, 100), seconds)
                self.scheduler.claim(host, claim, [MASTER], self.now())
        self.poke()

    def note_spending(self):
        partial = Path(os.environ["BITDEW_HOME"], "spending")
        partial.write_text(json.dumps(spent | Counter(all=time.process_time())))
        partial.replace(partial.with_name("spent"))


def metered(function, account):
    def run(*arguments):
        began = time.thread_time()
        try:
            return function(*arguments)
        finally:
            spent[account] += time.thread_time() - began

    return run


serve.Hub = Crowded
web._Request.process = metered(web._Request.process, "calls")
Timelines.tick = metered(Timelines.tick, "recording")
cli.main()
