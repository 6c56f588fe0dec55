"""`bitdew.cached`: a loader that runs once in each task process, and leaves no mark on a task."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import lru_cache, partial, update_wrapper
from types import CodeType, MethodType
from typing import Any, ParamSpec, TypeVar

from bitdew.errors import BitdewError
from bitdew.jobs.context import task

_UNPICKLED_LOADERS = 64

P = ParamSpec("P")
T = TypeVar("T")

_being_named: ContextVar[tuple["_Loader", ...]] = ContextVar("being_named", default=())


def cached(loader: Callable[P, T]) -> Callable[P, T]:
    """Run `loader` once a slot for each set of arguments, and share its result among the tasks."""
    if not callable(loader):
        raise BitdewError(f"@bitdew.cached takes a function and no options, not {loader!r}")
    return _Loader(loader)


class _Loader:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._load = lru_cache(maxsize=None, typed=True)(partial(_load_aside, function))

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._load(*arguments, **named)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """What it has loaded here never travels."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__name__", "")
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return getattr, (module, name)
        if self in _being_named.get():  # it calls itself
            return int, (_being_named.get().index(self),)
        token = _being_named.set((*_being_named.get(), self))
        try:
            return _revive, (_fingerprint(self._function), self._function)
        finally:
            _being_named.reset(token)


def _fingerprint(function: Callable[..., Any]) -> bytes:
    """Changes with the function's code and the values that it uses, but not with its file."""
    import cloudpickle
    from blake3 import blake3

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, CodeType):
                return tuple, ((thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames),)
            return super().reducer_override(thing)

    Pickler(buffer := io.BytesIO()).dump(function)
    return blake3(buffer.getvalue()).digest()


@lru_cache(_UNPICKLED_LOADERS)
def _place_of(fingerprint: bytes) -> list[_Loader]:
    return []


def _revive(fingerprint: bytes, function: Callable[..., Any]) -> _Loader:
    """A loader that comes again, with a later call, finds what it loaded before."""
    if not (place := _place_of(fingerprint)):
        place.append(_Loader(function))
    return place[0]


def _load_aside(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """The task that happens to come first must end as it would have on a warm slot."""
    with ExitStack() as undo:
        for name, value in ("counters", {}), ("source", None), ("_folder", None), ("_place", None):
            undo.callback(setattr, task, name, getattr(task, name))
            setattr(task, name, value)
        if random := sys.modules.get("random"):
            undo.callback(random.setstate, random.getstate())
        if random := sys.modules.get("numpy.random"):
            undo.callback(random.set_state, random.get_state(legacy=False))
        loaded = function(*arguments, **named)
    if isinstance(loaded, Iterator):
        name = getattr(function, "__name__", "a loader")
        raise BitdewError(
            f"{name} is cached, but returns a {type(loaded).__name__}, which the first task "
            "would use up: return a list, or what was read from it"
        )
    if numpy := sys.modules.get("numpy"):
        _protect_arrays(loaded, numpy.ndarray)
    return loaded


def _protect_arrays(loaded: Any, array: Any) -> None:
    pending, seen = [loaded], set()
    while pending:
        if isinstance(thing := pending.pop(), array):
            thing.flags.writeable = False
        elif isinstance(thing, tuple | list | dict) and id(thing) not in seen:
            seen.add(id(thing))
            pending += thing.values() if isinstance(thing, dict) else thing
