"""A real master that breaks one promise to its agents: `tampering.py WHICH serve ...`."""

import sys

from msgspec import structs

from bitdew.store.spans import Span
from bitdew.wire import messages as m
from master import cli
from master.jobs import Jobs
from master.session import Session

honest_signed, honest_provide = Jobs.signed, Session.provide


def unsigned(self, job):
    return structs.replace(honest_signed(self, job), signature=bytes(64))


def altered_spec(self, job):
    message = honest_signed(self, job)
    return structs.replace(message, spec=message.spec.replace(b"job.py", b"bob.py"))


async def altered_code(self, request):
    proof, span = await honest_provide(self, request)
    forged = self.store.root.parent / "forged"
    forged.write_bytes(self.store.path(request.id).read_bytes().replace(b"honest", b"forged"))
    return proof, Span(str(forged), span.start, span.length)


match sys.argv.pop(1):
    case "unsigned":
        Jobs.signed = unsigned
    case "altered-spec":
        Jobs.signed = altered_spec
    case "altered-code":
        Session.provide = altered_code
    case version:
        m.PROTOCOL_VERSION = int(version)
cli.main()
