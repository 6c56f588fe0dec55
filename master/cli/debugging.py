"""`bitdew debug`: a job, or the task that failed one, in this process and under pdb."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bitdew import terminal
from bitdew.commands import tell
from bitdew.errors import BitdewError, printable
from master.cli import showing, submitting

if TYPE_CHECKING:
    from bitdew.client.debugging import Output

_JOB_ID = re.compile(r"\s*[0-9a-f]{10}\s*", re.IGNORECASE)
_OF_A_FILE = ("inputs", "count", "chunk_size", "chunk_records", "files", "params")
_OF_A_JOB = ("code", "trust_code", "unpack")


@click.command()
@click.argument("job", metavar="JOB|JOB.py")
@click.option("--code", metavar="JOB.py", help="Run the failed task with this job file instead.")
@click.option("--unpack", type=Path, metavar="DIR", help="Save the job's code, and run nothing.")
@click.option("--trust-code", is_flag=True, help="Run another submitter's code, with no sandbox.")
@click.pass_context
def debug(context: click.Context, /, job: str, format: str, **options: Any) -> None:
    """Run the task that failed JOB, or all of JOB.py, in this process and under pdb."""
    import bdb
    import faulthandler

    from bitdew.client.formats import FORMATS

    submitted = bool(_JOB_ID.fullmatch(job)) and not os.path.lexists(job)
    for param in context.command.params:
        if param.name in (_OF_A_FILE if submitted else _OF_A_JOB) and options.pop(param.name):
            goes_with = "a job file" if submitted else "the id of a failed job"
            raise BitdewError(f"{param.opts[0].replace('inputs', 'INPUT')} goes with {goes_with}")
    faulthandler.enable()
    try:
        # What the job prints must not mix with its results.
        with contextlib.redirect_stdout(sys.stderr):
            output = _failed_task(job, **options) if submitted else _whole_job(job, **options)
    except BitdewError:
        raise
    except bdb.BdbQuit:
        raise click.Abort from None
    except (Exception, SystemExit) as error:  # the debugger has shown its traceback
        raise BitdewError(printable(f"{type(error).__name__}: {error}")) from None
    if output:
        terminal.results().write(FORMATS[format](*map(list, zip(*output, strict=True))))
        sys.stdout.buffer.flush()
    if output is not None:
        for name, total in sorted(output.counters.items()):
            tell(f"{name}: {total}")
        for where, why in output.skipped:
            tell(f"skipped {where}: {why}")


def _whole_job(job: str, inputs: tuple[str, ...], count: int | None, **options: Any) -> "Output":
    from bitdew.client.debugging import run_here

    return run_here(job, submitting.job_input(inputs, count), pdb=True, **options)


def _failed_task(job: str, unpack: Path | None, **options: Any) -> "Output | None":
    from bitdew.client.debugging import debug_job, unpack_job
    from bitdew.client.grid import Grid

    if unpack:
        showing.check_new(unpack)
        unpack_job(Grid(), job, unpack)
        return None
    output = debug_job(Grid(), job, pdb=True, **options)
    tell(f"the task did not fail here, and gave {len(output):,} pairs")
    return output


debug.params += [param for param in submitting.run.params if param.name in (*_OF_A_FILE, "format")]

COMMANDS = [debug]
