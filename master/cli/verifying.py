"""The `verify` command."""

import re
import time
from pathlib import Path

import click

from bitdew.errors import BitdewError, printable
from master.cli import showing

_LISTED_FILES = 10


@click.command()
@click.argument("certificate", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output", type=click.Path(exists=True, path_type=Path))
@click.option("--master", metavar="KEY", help="Accept only the master with this fingerprint.")
@click.option(
    "--extract", type=Path, metavar="DIR", help="Write the job's code to this new folder."
)
def verify(certificate: Path, output: Path, master: str | None, extract: Path | None) -> None:
    """Check, offline, that OUTPUT is what the receipts in CERTIFICATE lead to.

    OUTPUT is a folder that -o made, or a file with what was printed. A job's certificate comes
    from --certificate FILE, on `run`, `submit` or `fetch`.
    """
    from bitdew.client import checking
    from bitdew.jobs import codec
    from master.certificates.checking import Verified
    from master.certificates.statement import fingerprint

    if master is not None and not re.fullmatch(r"\s*[0-9a-fA-F]{32}\s*", master):
        raise BitdewError("--master takes a fingerprint of 32 hexadecimal digits")
    showing.check_new(extract)
    verified = Verified(certificate)
    statement, status = verified.statement, verified.statement.status
    signer, spec = fingerprint(statement.master), statement.submission.spec
    if master is not None and master.strip().lower() != signer:
        raise BitdewError(f"{certificate} was signed by another master, {signer}")
    format = verified.match(output)
    if extract:
        verified.extract_code(extract)
    splits = statement.submission.splits
    inputs = list(dict.fromkeys(piece.source for split in splits for piece in split.pieces))
    more = f" and {len(inputs) - _LISTED_FILES} more" if len(inputs) > _LISTED_FILES else ""
    if not inputs:
        numbers = [range(*split.numbers) for split in splits if split.numbers]
        inputs = [f"{n.start} to {numbers[-1][-1]} in steps of {n.step}" for n in numbers[:1] if n]
    day = time.strftime("%Y-%m-%d", time.gmtime(status.submitted))
    pins = (
        [pin for pin in spec.code.environment.pins if pin.wheels] if spec.code.environment else []
    )
    lines = [
        f"{output} is the output of job {status.id} ({status.name}), as {format}",
        f"submitted by {status.submitter} on {day}, to the master {signer}",
        f"code: {', '.join(piece.source for piece in spec.code.modules.pieces)}",
        *([f"libraries: {', '.join(map(str, pins))}"] if pins else []),
        f"input: {', '.join(inputs[:_LISTED_FILES]) or 'none'}{more}",
        f"parameters: {codec.decode(spec.params)[0]}",
        *checking.describe(status),
    ]
    click.echo("\n".join(map(printable, lines)))


COMMANDS = [verify]
