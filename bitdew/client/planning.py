"""Chooses chunk sizes, partitions and fan-in, so that a job needs no tuning."""

import math
from itertools import pairwise

from bitdew import limits
from bitdew.jobs.job import Job
from bitdew.jobs.spec import Plan

# Size says nothing about how slow records are, so even a small input becomes many maps.
_SMALL_INPUT_BYTES = 8 * limits.MIB
_MAPS_FOR_SMALL_INPUT = 64
_MAPS_AT_LEAST = 12
_MAPS_PER_SLOT = 4
_PARTITIONS_AT_LEAST = 4
_PARTITION_BYTES = 32 * limits.MIB
_AUTOMATIC_PARTITIONS = 512
_WIDEST_FOLD = 256  # a fold that is lost with its host is done again whole
# Starting a fold, writing its output and certifying it take as long as taking in this many inputs.
# benchmarks/fan_in.py tests the choices that follow from it.
_FOLD_COST = 4


def wanted_maps(size: int, slots: int) -> int:
    at_least = _MAPS_FOR_SMALL_INPUT if size < _SMALL_INPUT_BYTES else _MAPS_AT_LEAST
    return max(at_least, _MAPS_PER_SLOT * slots, math.ceil(size / limits.CHUNK_BYTES))


def make_plan(job: Job, maps: int, size: int, slots: int) -> Plan:
    if not job.shuffles:
        return Plan(maps)
    partitions = max(_PARTITIONS_AT_LEAST, slots)
    if not job.combine:
        # A multiple of the slots, so that the last round of folds fills them all.
        partitions *= max(1, round(size / _PARTITION_BYTES / partitions))
    partitions = job.partitions or min(partitions, _AUTOMATIC_PARTITIONS)
    return Plan(maps, partitions, job.fan_in or _fan_in(maps, partitions, slots, bool(job.combine)))


def _fan_in(maps: int, partitions: int, slots: int, combines: bool) -> int:
    # Narrower than there are partitions, the folds would outnumber the maps.
    widest = min(maps, max(_WIDEST_FOLD, partitions), limits.FAN_IN)
    plans = (Plan(maps, partitions, fan_in) for fan_in in range(2, max(2, widest) + 1))
    return min(plans, key=lambda plan: _delay(plan, slots, combines)).fan_in


def _delay(plan: Plan, slots: int, combines: bool) -> float:
    """What the folds add to a job's time, where fetching and reading one slice of a map takes 1.

    All of them take slots from the maps, which favours few and wide ones. After the last map, one
    at each level has still to run, which favours narrow ones. Both grow with the size of a slice,
    so it need not be known. A combiner's output is as large as one input. Without one it is as
    large as all of them, and each level is another pass over the data.
    """
    work = tail = 0.0
    for inputs, folds in pairwise(plan.widths()):
        size = 1 if combines else plan.maps / inputs
        work += inputs * size + folds * _FOLD_COST
        tail += min(inputs, plan.fan_in) * size + _FOLD_COST
    return work * plan.partitions / max(1, slots) + tail
