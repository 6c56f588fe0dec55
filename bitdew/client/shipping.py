"""Gathers a job's code: its file or its pickle, the user's modules that it imports, side files."""

import ast
import contextlib
import io
import linecache
import marshal
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from bitdew.client.inputs import Source, files_in, user_path
from bitdew.client.packing import Keep, Packer
from bitdew.errors import BitdewError, printable
from bitdew.jobs.context import task
from bitdew.jobs.job import Job
from bitdew.jobs.loading import load_code, load_job_file
from bitdew.jobs.spec import Code

_PICKLE = "job.pickle"
_OUR_PACKAGES = {"bitdew", "certify", "master", "volunteer"}

Files = dict[str, Path]


class Parcel(NamedTuple):
    job: Job
    name: str
    modules: Files
    side_files: Files
    pickled: bytes | None

    def pack(self, keep: Keep) -> Code:
        modules, side_files = Packer(keep), Packer(keep)
        for packer, files in (modules, self.modules), (side_files, self.side_files):
            for name, path in sorted(files.items()):
                packer.add_file(Source.at(path), name)
        if self.pickled is None:
            return Code(modules.finish(), side_files.finish(), self.name)
        modules.write(self.pickled)
        modules.end_piece(_PICKLE)
        return Code(modules.finish(), side_files.finish(), _PICKLE, sys.version_info[:2])


def prepare(
    job: Job | str | os.PathLike[str], files: Iterable[Any], params: dict[str, Any]
) -> Parcel:
    named = _by_name(map(user_path, files))
    side_files = {
        printable((Path(name) / file.relative_to(path)).as_posix()): file
        for name, path in named.items()
        for file in (_everything_in(path) if path.is_dir() else [path])
    }
    if isinstance(job, Job):
        pickled, imported = _pickle(job)
        name = printable(getattr(job.map, "__name__", "job"))[:200]
        return Parcel(job, name, _own_modules(imported, sys.path), side_files, pickled)
    if not isinstance(job, str | os.PathLike):
        raise BitdewError(f"a job is a Job(map=...) or the path of a job file, not {job!r}")
    path = Source.at(user_path(job)).path
    if path.is_dir():
        raise BitdewError(f"{job} is a folder; the job file comes first, then the inputs")
    path = path.resolve()
    with _as_in_a_task(path.parent, named, params) as dynamic:
        loaded = load_job_file(path, os.fspath(job))
    name = printable(path.name)
    modules = _own_modules({*_imports(path), *dynamic}, [str(path.parent)]) | {name: path}
    return Parcel(loaded, name, modules, side_files, None)


def _by_name(paths: Iterable[Path]) -> Files:
    named: Files = {}
    for path in paths:
        path = Path(os.path.abspath(Source.at(path).path))  # noqa: PTH100 - a link keeps its name
        if named.setdefault(path.name, path) != path:
            raise BitdewError(
                f"two side files are named {path.name}: {named[path.name]} and {path}"
            )
    return named


def _everything_in(folder: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        return not path.name.startswith(".") and path.name != "__pycache__"

    return [path for path in files_in(folder, wanted) if path.is_file()]


@contextlib.contextmanager
def _as_in_a_task(folder: Path, side_files: Files, params: dict[str, Any]) -> Iterator[set[str]]:
    """Let a job file see at import what it will see on a host, and leave no trace of it.

    The set is filled afterwards, with the modules that were imported from its folder.
    """
    own: set[str] = set()
    known = set(sys.modules)
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, task, "params", task.params)
        task.params = params
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, path in side_files.items():
            (work / name).symlink_to(path, path.is_dir())
        stack.enter_context(contextlib.chdir(work))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.callback(setattr, sys, "path", sys.path)
        sys.path = [str(folder), str(work), *sys.path]
        try:
            yield own
        finally:
            fresh = set(sys.modules) - known
            top = {name for name in fresh if "." not in name} - _OUR_PACKAGES
            own.update(name for name in top if _sources(name, [str(folder)]))
            passing = own | {name for name in top if _sources(name, [str(work)])}
            for name in fresh:
                if name.partition(".")[0] in passing:
                    del sys.modules[name]


def _pickle(job: Job) -> tuple[bytes, set[str]]:
    import cloudpickle

    imported: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, CodeType):  # cloudpickle's way leaves tracebacks without a file
                source: dict[int, str] = {}
                return load_code, (marshal.dumps(_portable(thing, source)), source)
            reduced = super().reducer_override(thing)
            if isinstance(thing, ModuleType):
                imported.add(thing.__name__)
            elif isinstance(thing, FunctionType | type) and reduced is NotImplemented:
                imported.add(thing.__module__ or "")
            elif isinstance(thing, FunctionType):
                imported.update(_imports_inside(thing.__code__))
            return reduced

    buffer = io.BytesIO()
    try:
        Pickler(buffer).dump(job)
    except Exception as error:
        raise BitdewError(
            f"the job's functions cannot be sent to other machines: {error}"
        ) from error
    return buffer.getvalue(), imported


def _portable(code: CodeType, source: dict[int, str]) -> CodeType:
    """The code without its file's folder. Adds its own lines, and no others, to `source`."""
    for _, _, number in code.co_lines():
        if number and (text := linecache.getline(code.co_filename, number)):
            source[number] = text
    constants = (_portable(c, source) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=Path(code.co_filename).name, co_consts=tuple(constants))


def _imports_inside(code: Any) -> Iterator[str]:
    import dis

    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from _imports_inside(constant)


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # it fails with its own message if it is ever imported
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _sources(name: str, search: list[str]) -> Files:
    """The files of a top-level module or package, unless it is an installed one."""
    spec = PathFinder.find_spec(name, search)
    if spec is None or name in sys.builtin_module_names:
        return {}
    # A plain folder yields to a real module of its name anywhere on the path.
    if spec.origin is None and (rival := PathFinder.find_spec(name)) and rival.origin:
        return {}
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    places = map(Path, spec.submodule_search_locations or [str(spec.origin)])
    return {
        file.relative_to(place.parent).as_posix(): file
        for place in places
        if not any(map(place.is_relative_to, installed))
        for file in (_everything_in(place) if place.is_dir() else [place])
        if file.suffix == ".py"
    }


def _own_modules(imported: set[str], search: list[str]) -> Files:
    """Only what the job imports travels: the other files beside it are not for strangers."""
    modules: Files = {}
    pending, seen = list(imported), {"", "__main__", *_OUR_PACKAGES}
    while pending:
        name = pending.pop().partition(".")[0]
        if name not in seen:
            seen.add(name)
            found = _sources(name, search)
            modules |= found
            pending += (other for file in found.values() for other in _imports(file))
    return modules
