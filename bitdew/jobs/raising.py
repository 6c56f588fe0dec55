"""An exception as plain values, which every honest host writes alike."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bitdew.errors import BitdewError, printable
from bitdew.jobs import codec

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_FRAMES = 50

Raised = tuple[list[tuple[str, str]], tuple[Any, ...], dict[str, Any], str]
"""The names of its class and that class's bases, its arguments, its attributes, its traceback."""


class RemoteTraceback(Exception):
    """Where a call failed, on its host."""


def describe(error: BaseException, home: Path) -> Raised:
    """Libraries' frames are left out, since hosts may have other versions in other places."""

    def steady(value: Any) -> Any:
        if type(value) is not str:
            with suppress(BitdewError):
                codec.encode([value], 3)
                return value
            value = str(value) if isinstance(value, os.PathLike) else repr(value)
        return _ADDRESS.sub("", value).replace(f"{home}{os.sep}", "")

    arguments = error.args
    if isinstance(error, OSError) and error.filename is not None:
        arguments = (error.errno, error.strerror, error.filename)
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if Path(f.filename).is_relative_to(home) or _has_no_folder(f.filename)]
    return (
        [(cls.__module__, cls.__qualname__) for cls in type(error).__mro__],
        tuple(map(steady, arguments)),
        {name: steady(value) for name, value in vars(error).items() if _travels(name)},
        steady("".join(traceback.format_list(own[-_FRAMES:]))),
    )


def _travels(attribute: str) -> bool:
    return attribute == "__notes__" or not attribute.startswith("__")


def _has_no_folder(name: str) -> bool:
    return os.sep not in name and not name.startswith("<frozen")


def rebuild(raised: Any) -> Exception:
    """Of the nearest class that this process knows. No code of it is imported or run."""
    match raised:
        case ([(str(), str(name)), *_] as lineage, tuple(arguments), dict(state), str(frames)):
            pass
        case _:
            return BitdewError("malformed data (a call raised what is no exception)")
    classes = list(_descendants(Exception))
    known = {(cls.__module__, cls.__name__): cls for cls in classes}  # a pickled one has no more
    known |= {(cls.__module__, cls.__qualname__): cls for cls in classes}
    error: Exception = BitdewError(f"the call ended with {printable(name + repr(arguments))}")
    for entry in lineage:
        with suppress(Exception):
            cls = known[entry]
            base: Any = next(each for each in cls.__mro__ if each.__module__ == "builtins")
            base.__init__(made := base.__new__(cls, *arguments), *arguments)
            vars(made).update((k, v) for k, v in state.items() if _travels(str(k)))
            error = made
            break
    cause = RemoteTraceback(printable(f"{name}, on its host:\n{frames.rstrip()}"))
    BaseException.__setattr__(error, "__cause__", cause)  # its class may be a frozen one
    return error


def _descendants(cls: type[Exception]) -> Iterator[type[Exception]]:
    """The latest definition of a name comes last."""
    yield cls
    for child in cls.__subclasses__():
        yield from _descendants(child)
