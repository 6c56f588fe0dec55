"""`bitdew verify`, on the certificate of a real job."""

import shutil
from random import Random

import pytest
from msgspec import msgpack, structs

from bitdew import Job
from bitdew.client import certificates
from bitdew.data.names import DataChunk, DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Certify
from master.certificates.checking import Verified, recount
from master.certificates.statement import Statement
from support import EXAMPLES, ROOT
from support.cluster import BITDEW, command, one_line


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    job = [EXAMPLES / "wordcount.py", ROOT / "README.md", "--chunk-size", 500, "--volunteers", 3]
    command([*BITDEW, "run", *job, "-o", "out", "--certificate", "proof"], cwd=folder)
    return folder


def verify(folder, *arguments, check=True):
    return command([*BITDEW, "verify", *arguments], cwd=folder, check=check)


def test_it_names_the_job_its_checks_and_its_code(published, tmp_path):
    said = verify(published, "proof", "out", "--extract", tmp_path / "code").stdout.decode()
    assert "as jsonl" in said and "README.md" in said and "agreed by at least 2 owners" in said
    assert (tmp_path / "code/wordcount.py").read_text() == (EXAMPLES / "wordcount.py").read_text()
    master = said.split("to the master ")[1].split()[0]
    verify(published, "proof", "out", "--master", master.upper())
    other = verify(published, "proof", "out", "--master", "0" * 32, check=False)
    assert "another master" in one_line(other)
    assert "32 hex" in one_line(verify(published, "proof", "out", "--master", "", check=False))
    assert "not a valid" in one_line(verify(published, "out/part-00000", "out", check=False))


def changes(content):
    places = {*range(30), *Random(0).sample(range(len(content)), 150), len(content) - 1}
    for at in sorted(places):
        yield content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
    yield from (b"", content[:-1], content + b"\n", content[:100])


def test_any_changed_byte_of_the_certificate_fails(published, tmp_path):
    for changed in changes((published / "proof").read_bytes()):
        (tmp_path / "proof").write_bytes(changed)
        with pytest.raises(BitdewError, match="not a valid certificate"):
            Verified(tmp_path / "proof")


def test_any_changed_byte_or_file_of_the_output_fails(published, tmp_path):
    verified, out = (
        Verified(published / "proof"),
        shutil.copytree(published / "out", tmp_path / "o"),
    )
    content = (out / "part-00001").read_bytes()
    for changed in changes(content):
        (out / "part-00001").write_bytes(changed)
        with pytest.raises(BitdewError, match="part-00001 differs"):
            verified.match(out)
    (out / "part-00001").write_bytes(content)
    (out / "part-00099").touch()
    with pytest.raises(BitdewError, match="not part of"):
        verified.match(out)
    (out / "part-00002").replace(out / "_aside")
    (out / "part-00099").unlink()
    assert "part-00002" in one_line(verify(published, "proof", out, check=False))


def test_the_masters_signature_cannot_stand_in_for_the_receipts(published):
    statement = msgpack.decode(certificates.read(published / "proof")[0], type=Statement)
    recount(statement)
    at = next(
        n for n, (_, votes) in enumerate(statement.votes) if not any(v.trusted for v in votes)
    )
    task, (first, *checks) = statement.votes[at]
    submission, status = statement.submission, statement.status

    def voting(*votes):
        return {"votes": [*statement.votes[:at], (task, list(votes)), *statement.votes[at + 1 :]]}

    def submitting(**changed):
        return {"submission": structs.replace(submission, **changed)}

    forgeries = [
        voting(first),
        voting(first, first),
        voting(structs.replace(first, trusted=True)),
        voting(structs.replace(first, waived=True)),
        voting(first, *(structs.replace(check, owner="nobody") for check in checks)),
        {"votes": statement.votes[1:]},
        {"receipts": statement.receipts[:1]},
        {"status": structs.replace(status, quorum=4)},
        {"output": DataCollection((DataChunk.of(b"other"), *statement.output.chunks[1:]))},
        submitting(splits=submission.splits[::-1]),
        submitting(spec=structs.replace(submission.spec, certify=Certify.TRUSTED)),
        submitting(spec=structs.replace(submission.spec, id="another")),
    ]
    for forgery in forgeries:
        with pytest.raises(ValueError):
            recount(structs.replace(statement, **forgery))


@pytest.mark.parametrize("format", ["jsonl", "tsv", "csv"])
def test_printed_output_verifies_in_each_format(grid, tmp_path, format):
    job = Job(lambda n: [(-n, f"={n}")] * (n % 2), sort=True, partitions=3)
    result = grid.run(job, range(50))
    with (tmp_path / "printed").open("wb") as file:
        result.write(file, format)
    result.save_certificate(tmp_path / "proof")
    assert Verified(tmp_path / "proof").match(tmp_path / "printed") == format
