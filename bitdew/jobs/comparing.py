"""Whether two outputs differ only as floats do between CPUs."""

import cmath
import sys
from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import Any

from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.job import Tolerance
from bitdew.store.spans import Span

# By a float's size in bytes: far above what another BLAS kernel changes, far below 1 in 1,000.
_RELATIVE = {2: 2e-3, 4: 1e-4, 8: 1e-9}
# A sum that cancels is wrong by a share of its terms, not of itself. The largest number nearby
# stands in for the terms.
_SHARE_OF_LARGEST = 1e-3
_BATCH_PAIRS = 256


def alike(ours: list[Span], theirs: list[Span], tolerance: Tolerance) -> bool:
    """Each list has a span for each slice. Keys, and all but floats, must be equal."""
    return len(ours) == len(theirs) and all(
        _same_pairs(_pairs(one), _pairs(other), tolerance)
        for one, other in zip(ours, theirs, strict=True)
    )


def same_values(ours: Any, theirs: Any) -> bool:
    """Within the usual tolerance, with no regard to other values."""
    floats: list[tuple[Any, Any, float]] = []
    return _match(ours, theirs, None, floats) and _close(floats)


def _pairs(span: Span) -> Iterator[tuple[Any, Any]]:
    return chain.from_iterable(starmap(zip, read_blocks(span)))


def _same_pairs(ours: Iterator[Any], theirs: Iterator[Any], tolerance: Tolerance) -> bool:
    floats: list[tuple[Any, Any, float]] = []
    while True:
        count = 0
        for key, value in islice(ours, _BATCH_PAIRS):
            other, count = next(theirs, None), count + 1
            if other is None or not _match(key, other[0], 0.0, floats):
                return False
            if callable(tolerance):
                if not tolerance(value, other[1]):
                    return False
            elif not _match(value, other[1], tolerance, floats):
                return False
        if not _close(floats):
            return False
        if count < _BATCH_PAIRS:
            return next(theirs, None) is None
        floats.clear()


def _match(ours: Any, theirs: Any, relative: float | None, floats: list[Any]) -> bool:
    """Compares all but single floats, which are added to `floats`."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, dict):
        return _match(list(ours), list(theirs), 0.0, floats) and _match(
            list(ours.values()), list(theirs.values()), relative, floats
        )
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(
            _match(one, other, relative, floats) for one, other in zip(ours, theirs, strict=True)
        )
    if hasattr(ours, "dtype") and (ours.dtype != theirs.dtype or ours.shape != theirs.shape):
        return False
    if hasattr(ours, "dtype") and ours.dtype.kind not in "fc":
        return bool(ours.tobytes() == theirs.tobytes())
    if not hasattr(ours, "dtype") and not isinstance(ours, float | complex):
        return bool(ours == theirs or repr(ours) == repr(theirs))
    if relative is None:
        relative = _RELATIVE[getattr(ours.real, "itemsize", 8)]
    if getattr(ours, "ndim", 0):
        return _close_arrays(ours, theirs, relative)
    floats.append((complex(ours), complex(theirs), relative))
    return True


def _close(floats: list[tuple[complex, complex, float]]) -> bool:
    largest = max((abs(ours) for ours, _, _ in floats if cmath.isfinite(ours)), default=0.0)
    return all(
        (cmath.isnan(ours) and cmath.isnan(theirs))
        or cmath.isclose(ours, theirs, rel_tol=r, abs_tol=r * _SHARE_OF_LARGEST * largest)
        for ours, theirs, r in floats
    )


def _close_arrays(ours: Any, theirs: Any, relative: float) -> bool:
    numpy = sys.modules["numpy"]
    largest = float(numpy.abs(ours[numpy.isfinite(ours)]).max(initial=0))
    floor = relative * _SHARE_OF_LARGEST * largest
    return bool(numpy.allclose(theirs, ours, rtol=relative, atol=floor, equal_nan=True))
