"""What to compare a simulated job with: a lower bound, and a classic volunteer scheduler."""

import heapq
import math
from collections import deque

from bitdew.jobs.spec import Certify
from master.simulation.scenario import FOLD_BYTES_PER_SECOND, TRUSTED, Desktop, Scenario


def _copies(scenario: Scenario) -> int:
    sampled = scenario.certify is Certify.ADAPTIVE
    return 1 if scenario.certify is Certify.OFF or (scenario.known and sampled) else 2


def lower_bound(scenario: Scenario, desktops: list[Desktop]) -> float:
    """When the hosts' up-time, weighted by speed, first adds up to the maps' work.

    Transfers, folds, lost work and the indivisibility of tasks all count as free.
    """
    left, now = _copies(scenario) * sum(scenario.task_work()), 0.0
    speed = sum(desktop.speed for desktop in desktops if desktop.is_up(0))
    if TRUSTED in desktops[:1]:
        speed += TRUSTED.speed * (_copies(scenario) - 1)  # its one run is as good as a quorum
    changes = sorted(
        (when, desktop.speed if index % 2 else -desktop.speed)
        for desktop in desktops
        for index, when in enumerate(desktop.changes)
        if when > 0
    )
    for when, gain in changes:
        if speed * (when - now) >= left:
            break
        left, speed, now = left - speed * (when - now), speed + gain, when
    return now + left / speed


def deadlines_and_barrier(scenario: Scenario, desktops: list[Desktop], deadline: float) -> float:
    """Each free host takes the next task, which is sent out again only if it misses a deadline.

    In its favour, outputs are safe on a server of unlimited bandwidth, and a host that comes back
    loses no work. Reducers start when the last map is in.
    """
    copies, size = _copies(scenario), scenario.output_bytes
    maps = [(work, 0.0, float(size)) for work in scenario.task_work()] * copies
    barrier = _phase(maps, desktops, 0.0, deadline)
    if not scenario.partitions:
        return barrier
    share = size * scenario.tasks / scenario.partitions
    levels = math.ceil(math.log(max(scenario.tasks, 2), scenario.fan_in))
    reduce = share / FOLD_BYTES_PER_SECOND, share, share * scenario.shrink**levels
    return _phase([reduce] * scenario.partitions * copies, desktops, barrier, deadline)


def _phase(
    tasks: list[tuple[float, float, float]],
    desktops: list[Desktop],
    now: float,
    deadline: float,
) -> float:
    """Tasks are (seconds of work, bytes in, bytes out). Returns when the last is done."""
    done = [math.inf] * len(tasks)
    fresh, sent = deque(range(len(tasks))), deque[tuple[float, int]]()
    hosts = [(now, number) for number in range(len(desktops))]
    while True:
        when, number = heapq.heappop(hosts)
        desktop, now = desktops[number], max(now, when)
        while sent and done[sent[0][1]] <= sent[0][0]:
            sent.popleft()
        if not fresh and not sent:
            return max(done)
        if not fresh:
            now = max(now, sent[0][0])
        if not desktop.is_up(now):
            heapq.heappush(hosts, (desktop.next_change(now), number))
            continue
        task = sent.popleft()[1] if sent and sent[0][0] <= now else fresh.popleft()
        work, inbound, outbound = tasks[task]
        seconds = work / desktop.speed + inbound / desktop.downlink + outbound / desktop.uplink
        end = desktop.finishes(now, seconds)
        done[task] = min(done[task], end)
        sent.append((now + deadline, task))
        heapq.heappush(hosts, (end, number))
