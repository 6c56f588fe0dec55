"""Gathers a job's code: its file or its pickle, the user's modules that it imports, side files."""

import ast
import contextlib
import io
import linecache
import marshal
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from bitdew.client import side_files
from bitdew.client.inputs import Source, files_in, user_path
from bitdew.client.packing import Keep, Packer
from bitdew.errors import BitdewError, printable
from bitdew.jobs.context import task
from bitdew.jobs.job import Job
from bitdew.jobs.loading import load_code, load_job_file
from bitdew.jobs.spec import Code, Split

if TYPE_CHECKING:
    from bitdew.client.libraries import Interpreter, Libraries

_PICKLE = "job.pickle"
_MAY_HAVE_HEADER = re.compile(rb"#\s*///\s*script", re.IGNORECASE)
_DECLARE = "A job names its libraries as `dependencies` in a `# /// script` header"
_OUR_PACKAGES = {"bitdew", "certify", "master", "volunteer"}

Files = dict[str, Path]


class Parcel(NamedTuple):
    job: Job
    name: str
    modules: Files
    side_files: Files
    pickled: bytes | None
    libraries: "Libraries | None" = None

    def pack(self, keep: Keep) -> Code:
        modules, others = Packer(keep), side_files.pack(self.side_files, keep)
        environment = self.libraries.environment if self.libraries else None
        for name, path in sorted(self.modules.items()):
            modules.add_file(Source.at(path), name)
        if self.pickled is None:
            return Code(modules.finish(), others, self.name, None, environment)
        modules.write(self.pickled)
        modules.end_piece(_PICKLE)
        return Code(modules.finish(), others, _PICKLE, sys.version_info[:2], environment)

    def wheels(self, interpreters: "Iterable[Interpreter]", keep: Keep, *, private: bool) -> Split:
        """A `private` grid's agents find what was built here in this user's cache."""
        if not self.libraries or (private and self.libraries.built_here):
            return Split()
        return self.libraries.carry(interpreters, keep)


def prepare(
    job: Job | str | os.PathLike[str],
    files: Iterable[Any],
    params: dict[str, Any],
    requirements: Iterable[str] = (),
) -> Parcel:
    named = _by_name(map(user_path, files))
    others = {
        printable((Path(name) / file.relative_to(path)).as_posix()): file
        for name, path in named.items()
        for file in (_everything_in(path) if path.is_dir() else [path])
    }
    if isinstance(job, Job):
        content, imported = pickled(job)
        name = printable(getattr(job.map, "__name__", "job"))[:200]
        return Parcel(
            job, name, own_modules(imported, sys.path), others, content, pin(requirements)
        )
    if not isinstance(job, str | os.PathLike):
        raise BitdewError(f"a job is a Job(map=...) or the path of a job file, not {job!r}")
    path = Source.at(user_path(job)).path
    if path.is_dir():
        raise BitdewError(f"{job} is a folder; the job file comes first, then the inputs")
    path = path.resolve()
    libraries, load = pin(requirements, path), partial(_load, path, os.fspath(job), named, params)
    loaded, dynamic = libraries.load(load, os.fspath(job)) if libraries else load()
    name = printable(path.name)
    modules = own_modules({*_imports(path), *dynamic}, [str(path.parent)]) | {name: path}
    return Parcel(loaded, name, modules, others, None, libraries)


def pin(requirements: Iterable[str], job_file: Path | None = None) -> "Libraries | None":
    """Resolves these and the file's header, if there is any. Without a file, it is for a pickle."""
    if not requirements and not (job_file and _MAY_HAVE_HEADER.search(job_file.read_bytes())):
        return None
    from bitdew.client.libraries import Libraries

    return Libraries(requirements or (), job_file)


def _load(path: Path, shown: str, named: Files, params: dict[str, Any]) -> tuple[Job, set[str]]:
    with _as_in_a_task(path.parent, named, params) as dynamic:
        try:
            return load_job_file(path, shown), dynamic
        except BitdewError as error:
            if isinstance(error.__cause__, ModuleNotFoundError):
                raise BitdewError(f"{error}. {_DECLARE}") from error.__cause__
            raise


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
def _as_in_a_task(folder: Path, named: Files, params: dict[str, Any]) -> Iterator[set[str]]:
    """Let a job file see at import what it will see on a host, and leave no trace of it.

    The set is filled afterwards, with the modules that were imported from its folder.
    """
    own: set[str] = set()
    known = set(sys.modules)
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, task, "params", task.params)
        task.params = params
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, path in named.items():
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


def pickled(sent: Any) -> tuple[bytes, set[str]]:
    """With the names of the modules that it refers to."""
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
        Pickler(buffer).dump(sent)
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


def own_modules(imported: set[str], search: list[str]) -> Files:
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
