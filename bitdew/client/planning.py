"""Chooses chunk sizes, partitions and fan-in, so that a job needs no tuning."""

import math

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
_MERGE_FAN_IN = 128
_COMBINE_FAN_IN = 16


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
    # Narrower than there are partitions, the folds would outnumber the maps.
    widest = max(_COMBINE_FAN_IN if job.combine else _MERGE_FAN_IN, min(partitions, limits.FAN_IN))
    return Plan(maps, partitions, job.fan_in or _fan_in(maps, widest))


def _fan_in(maps: int, widest: int) -> int:
    """The fewest levels that `widest` allows, evenly filled.

    Without a combiner each level is a full pass over the data, so levels are kept wide. With
    one, a level shrinks its input, and narrow folds can start while maps still run.
    """
    levels = 1
    while widest**levels < maps:
        levels += 1
    return next(width for width in range(2, widest + 1) if width**levels >= maps)
