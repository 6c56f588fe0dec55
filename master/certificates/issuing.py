"""Puts a finished job's evidence together, and signs it."""

from msgspec import msgpack

from bitdew.data.names import DataCollection
from bitdew.jobs.spec import Submission, TaskId
from bitdew.wire.api import Certificate, JobStatus
from certify.keys import Identity, Purpose
from certify.receipts import Receipt
from certify.tally import Vote
from master.certificates.statement import Signed, Statement


def issue(
    identity: Identity,
    status: JobStatus,
    submission: Submission,
    votes: list[tuple[TaskId, list[Vote]]],
    receipts: list[tuple[str, bool, bytes, Receipt]],
    output: DataCollection,
) -> Certificate:
    voters = {vote.owner for _, tally in votes for vote in tally}
    signed = [Signed(*row) for row in dict.fromkeys(receipts) if row[0] in voters]
    statement = Statement(identity.public, status, submission, votes, signed, output)
    content = msgpack.encode(statement)
    return Certificate(content, identity.sign(Purpose.CERTIFICATE, content), statement.chunks)
