"""Sums and extremes of arrays, taken in place and in input order, with the same bits on any CPU.

NumPy is imported at the first value, since a submitter need not have it.
"""

from functools import cache
from typing import Any

from bitdew.jobs.records import brief

_EXACT_CHECK_ITEMS = 1 << 16


@cache
def _numpy() -> Any:
    import numpy

    return numpy


class _Elementwise:
    _KINDS = "biuf"

    def __init__(self, name: str) -> None:
        self._name = name
        self._state: Any = None
        self._first_dtype: Any = None

    def _dtype_for(self, dtype: Any) -> Any:
        return dtype.newbyteorder("=")

    def _take(self, array: Any) -> None:
        raise NotImplementedError

    def add(self, value: Any) -> int:
        numpy, state = _numpy(), self._state
        array = value if type(value) is numpy.ndarray else self._as_array(value)
        if state is None:
            self._check_kind(array)
            self._state = numpy.array(array, self._dtype_for(array.dtype), order="C")
            self._first_dtype = array.dtype
            return int(self._state.nbytes)
        if array.dtype != self._first_dtype:
            self._check_kind(array)
            if self._dtype_for(array.dtype) != state.dtype:
                raise TypeError(
                    f"{self._name} got arrays of both {self._first_dtype} and {array.dtype}: "
                    "give them one dtype with .astype()"
                )
        if array.shape != state.shape:
            raise ValueError(
                f"{self._name} got arrays of the shapes {state.shape} and {array.shape}, "
                "and does not broadcast"
            )
        self._take(array)
        return 0

    def _as_array(self, value: Any) -> Any:
        numpy = _numpy()
        if type(value) is int:
            if not -(1 << 63) <= value < 1 << 63:
                raise OverflowError(f"{self._name} got {brief(value)}, which overflows int64")
            return numpy.array(value, "i8")
        # Lists would take their dtype from their contents, and a masked array would lose its mask.
        if not isinstance(value, numpy.memmap | numpy.generic | bool | float | complex):
            raise TypeError(
                f"{self._name} needs NumPy arrays or numbers, not {type(value).__name__}: "
                f"{brief(value)}"
            )
        return numpy.asarray(value)

    def _check_kind(self, array: Any) -> None:
        if array.dtype.kind not in self._KINDS:
            raise TypeError(f"{self._name} cannot combine arrays of {array.dtype}")

    def result(self) -> Any:
        numpy, state = _numpy(), self._state
        if state.dtype.kind in "fc":
            # CPUs differ in the sign and the payload that they give a NaN.
            floats = state.reshape(-1).view(state.real.dtype)
            numpy.copyto(floats, numpy.nan, where=numpy.isnan(floats))
        return state if state.ndim else state[()]


class Extreme(_Elementwise):
    def __init__(self, name: str, function: str) -> None:
        super().__init__(name)
        self._function = getattr(_numpy(), function)

    def _take(self, array: Any) -> None:
        self._function(self._state, array, out=self._state)

    def result(self) -> Any:
        if self._state.dtype.kind == "f":
            self._state += 0.0  # CPUs differ in which of two zeros they pick; this makes both +0
        return super().result()


class Total(_Elementwise):
    _KINDS = "biufc"
    _reach: int | None = None  # no integer of the sum is further from zero

    def _dtype_for(self, dtype: Any) -> Any:
        """Integers widen to int64 on every platform, except those that it cannot hold."""
        if dtype.kind in "bi" or (dtype.kind == "u" and dtype.itemsize < 8):
            return _numpy().dtype("i8")
        return super()._dtype_for(dtype)

    def _take(self, array: Any) -> None:
        if self._state.dtype.kind in "iu":
            more = _reach_of(array)
            if self._reach is None or (self._reach + more) >> 63:
                self._reach = _reach_of(self._state)
            self._reach += more
            if self._reach >> 63:
                self._check_overflow(array)
        self._state += array

    def _check_overflow(self, array: Any) -> None:
        totals, terms = self._state.reshape(-1), array.reshape(-1)
        for start in range(0, totals.size, _EXACT_CHECK_ITEMS):
            part = slice(start, start + _EXACT_CHECK_ITEMS)
            wrapped = (totals[part] + terms[part] < totals[part]) != (terms[part] < 0)
            if wrapped.any():
                index = _numpy().unravel_index(start + wrapped.argmax(), array.shape)
                raise OverflowError(
                    f"{self._name} overflows {totals.dtype} at the index {list(map(int, index))}: "
                    "use floats, or Python's integers with combine=sum"
                )


def _reach_of(array: Any) -> int:
    if array.itemsize < 8:
        return 1 << 8 * int(array.itemsize)
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))
