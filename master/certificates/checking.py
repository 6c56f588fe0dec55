"""Checks a certificate by counting its votes again, and an output by writing it again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import BinaryIO

from msgspec import msgpack

from bitdew.client import certificates
from bitdew.client.formats import FORMATS
from bitdew.client.results import part_names
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError, printable
from bitdew.jobs import bundles
from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.spec import Certify, Origin, TaskId
from bitdew.store.spans import Span, hash_span, open_spans
from certify.keys import Purpose, verify
from certify.receipts import Claim
from certify.tally import Tally, Vote
from master.certificates.statement import Statement
from master.core.review import is_waived
from master.core.tree import Tree


class Verified:
    """A certificate whose every byte and vote has been checked."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            content, signature, rest = certificates.read(path)
            self.statement = statement = msgpack.decode(content, type=Statement)
            verify(statement.master, Purpose.CERTIFICATE, content, signature)
            self.spans = _carried_chunks(statement.chunks, rest)
            recount(statement)
        except (ValueError, RecursionError) as error:
            raise BitdewError(
                f"{path} is not a valid certificate: {printable(str(error))}"
            ) from None

    def match(self, output: Path) -> str:
        """The format in which a folder of parts, or one file of them all, is the job's output."""
        parts = part_names(self.statement.output)
        files = {output: list(parts.values())}
        if output.is_dir():
            files = {output / name: [chunk] for name, chunk in parts.items()}
            for path in sorted(output.iterdir()):
                aside = path.name.startswith(("_", ".")) or path.samefile(self._path)
                if path not in files and not aside:
                    raise BitdewError(f"{printable(str(path))} is not part of the job's output")
        formats = list(FORMATS)
        for path, chunks in files.items():
            ends = {}
            for name in formats:
                with path.open("rb") as file:
                    ends[name] = _first_difference(file, self._written(chunks, name))
            formats = [name for name, end in ends.items() if end is None]
            if not formats:
                at = max(end or 0 for end in ends.values())
                raise BitdewError(f"{path} differs from the job's output at byte {at}")
        return formats[0]

    def extract_code(self, folder: Path) -> None:
        modules = self.statement.submission.spec.code.modules
        with open_spans(*(self.spans[c.id] for c in modules.chunks if c.size)) as stream:
            for piece in modules.pieces:
                bundles.extract(stream, piece, folder, piece.source)

    def _written(self, chunks: list[DataChunk], format: str) -> Iterator[bytes]:
        for chunk in chunks:
            if chunk.size:
                yield from starmap(FORMATS[format], read_blocks(self.spans[chunk.id]))


def _first_difference(file: BinaryIO, expected: Iterable[bytes]) -> int | None:
    at = 0
    for block in expected:
        if (found := file.read(len(block))) != block:
            pairs = enumerate(zip(found, block, strict=False))
            return at + next((n for n, (one, other) in pairs if one != other), len(found))
        at += len(block)
    return at if file.read(1) else None


def _carried_chunks(chunks: list[DataChunk], rest: Span) -> dict[str, Span]:
    if sum(chunk.size for chunk in chunks) != rest.length:
        raise ValueError("it is cut off, or has more at its end")
    spans, offset = {}, rest.start
    for chunk in chunks:
        spans[chunk.id] = Span(rest.path, offset, chunk.size)
        offset += chunk.size
        if hash_span(spans[chunk.id]).hex() != chunk.id:
            raise ValueError("its copy of the code or the output has been changed")
    return spans


def recount(statement: Statement) -> None:
    """From the input up: each task's votes are signed, about its certified inputs, and enough."""
    submission, status = statement.submission, statement.status
    spec, tree = submission.spec, Tree(submission.spec.plan, sampled=bool(submission.sample))
    claims: defaultdict[tuple[bytes, str, bool], list[Claim]] = defaultdict(list)
    for entry in statement.receipts:
        for claim in entry.receipt.open(entry.key):
            claims[claim.task, entry.owner, entry.trusted].append(claim)
    quorum = max(status.quorum, spec.quorum) if spec.certify.votes else 1
    outputs: dict[TaskId, DataChunk] = {}
    if len(dict(statement.votes)) != tree.size or len(submission.splits) != spec.plan.maps:
        raise ValueError("its tasks are not those of the plan")
    for task, votes in sorted(statement.votes, key=lambda entry: entry[0]):
        try:
            present = submission.task(task, [outputs[c] for c in tree.children(task)])
        except LookupError:
            raise ValueError(f"{task} is not in the plan, or lacks an input") from None
        tally = Tally()
        for vote in votes:
            about = msgpack.decode(vote.origin, type=Origin).of(present) if vote.origin else present
            digest = about.digest()
            if not any(_backs(claim, vote) for claim in claims[digest, vote.owner, vote.trusted]):
                raise ValueError(f"no receipt backs the vote of {vote.owner} on {task}")
            tally.add(vote)
        waived = spec.certify is Certify.ADAPTIVE and is_waived(tally, status)
        winner = tally.standing(1 if waived else quorum, arbiter=False).winner
        if not winner or winner.failed or (spec.certify is Certify.TRUSTED and not tally.ruling):
            raise ValueError(f"the votes on {task} certify no result")
        outputs[task] = DataChunk(winner.output, winner.size)
    if tuple(outputs.get(root) for root in tree.roots()) != statement.output.chunks:
        raise ValueError("its receipts lead to another output")


def _backs(claim: Claim, vote: Vote) -> bool:
    same = claim.outcome.verdict == vote.outcome.verdict and claim.computed == vote.computed
    return same and set(vote.alike) <= set(claim.alike)
