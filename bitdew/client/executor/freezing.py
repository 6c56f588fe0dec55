"""Pickles a call as it is at the moment of submission, and each unchanging function only once."""

import dis
import pickle
import sys
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from bitdew.client import shipping
from bitdew.client.executor.interning import Pickled, interned
from bitdew.jobs.codec import PLAIN_TYPES

_PLAIN_BYTES = 256
_PLAIN_ARGUMENTS = 16
_REMEMBERED = 1024


class Function(NamedTuple):
    pickled: Pickled
    shared: bool  # it holds nothing that one call could change for the next
    kind: Hashable  # the same for functions that are likely to take equally long


class Freezer:
    def __init__(self) -> None:
        self.modules: Pickled = b""
        """The user's own modules that any call so far has needed."""
        self._sources: dict[str, bytes] = {}
        self._imported: set[str] = set()
        self._lock = threading.Lock()
        self._known: dict[tuple[int, ...], tuple[Function, list[Any]]] = {}

    def function(self, function: Callable[..., Any]) -> Function:
        members: list[Any] = []
        if not _gather_constant(function, members, set()):
            return Function(self._pickle(function), False, _kind(function))
        if not (entry := self._known.get(key := tuple(map(id, members)))):
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            # With the members kept, no other objects can come to have their ids.
            entry = Function(self._pickle(function), True, _kind(function)), members
            self._known[key] = entry
        return entry[0]

    def arguments(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        for value in positional:
            if type(value) not in PLAIN_TYPES or value.__sizeof__() > _PLAIN_BYTES:
                return self._pickle((positional, named))
        if named or len(positional) > _PLAIN_ARGUMENTS:
            return self._pickle((positional, named))
        return positional

    def _pickle(self, thing: Any) -> Pickled:
        content, imported = shipping.pickled(thing)
        if not imported <= self._imported:
            with self._lock:
                found = shipping.own_modules(imported - self._imported, sys.path)
                if new := found.keys() - self._sources.keys():
                    self._sources |= {name: found[name].read_bytes() for name in sorted(new)}
                    self.modules = interned(pickle.dumps(self._sources))
                self._imported |= imported
        return interned(content)


def _kind(function: Any) -> Hashable:
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return (
        code
        if isinstance(code, CodeType)
        else (type(function), str(getattr(function, "__name__", "")))
    )


def _gather_constant(thing: Any, members: list[Any], seen: set[int]) -> bool:
    """Adds all that the thing's pickle depends on. Says whether none of that can change."""
    cls = type(thing)
    if cls is tuple:
        members.append(thing)
        return all(_gather_constant(member, members, seen) for member in thing)
    if cls is not FunctionType or id(thing) in seen or _goes_by_name(thing):
        members.append(thing)
        if cls is BuiltinFunctionType:
            return type(thing.__self__) is ModuleType
        if cls is ModuleType:
            return not cloudpickle.list_registry_pickle_by_value()
        return cls is FunctionType or (cls in PLAIN_TYPES and thing.__sizeof__() <= _PLAIN_BYTES)
    if thing.__kwdefaults__ or thing.__dict__ or _rebinds(thing.__code__):
        return False
    seen.add(id(thing))
    members.append(code := thing.__code__)
    try:
        held = [cell.cell_contents for cell in thing.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return False
    held += (thing.__globals__.get(name, sys) for name in _names(code))
    held += thing.__defaults__ or ()
    return all(_gather_constant(member, members, seen) for member in held)


def _goes_by_name(function: FunctionType) -> bool:
    module = function.__module__
    found = module != "__main__" and getattr(sys.modules.get(module), function.__qualname__, None)
    return found is function and not cloudpickle.list_registry_pickle_by_value()


@lru_cache(maxsize=_REMEMBERED)
def _rebinds(code: CodeType) -> bool:
    """Whether it assigns to a `global` or a `nonlocal`, which the next call would see."""
    return any(
        op.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (op.opname in ("STORE_DEREF", "DELETE_DEREF") and op.argval in code.co_freevars)
        for op in dis.get_instructions(code)
    ) or any(_rebinds(inner) for inner in code.co_consts if isinstance(inner, CodeType))


@lru_cache(maxsize=_REMEMBERED)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return tuple(dict.fromkeys(sum(inner, code.co_names)))
