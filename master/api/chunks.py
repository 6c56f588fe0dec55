"""Calls that move chunks between a client and the master."""

from contextlib import suppress
from typing import Annotated, BinaryIO

from msgspec import Meta
from twisted.internet.threads import deferToThread

from bitdew import limits
from bitdew.blobs.tree import Extent
from bitdew.data.errors import Invalid, Missing
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.api import Offer
from bitdew.wire.files import LEASE_SECONDS, PAGE
from master.api.uploads import UploadBody
from master.api.web import Call, Role, route
from master.catalog.members import OPERATOR
from master.core.hosts import MASTER
from master.hub import Hub
from master.storage import chunks
from master.storage.leases import hold

_Extents = Annotated[list[Extent], Meta(max_length=PAGE)]


class DataCalls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    @route("POST", "/offers", Role.SUBMITTER)
    def offer(self, call: Call) -> list[str]:
        """Which of these chunks must be sent. What others uploaded is never revealed."""
        offer: Offer = call.read(Offer)
        hub = self._hub
        if any(len(chunk.id) != 64 for chunk in offer.chunks):
            raise BitdewError("only plain chunks can be uploaded")
        known = {
            chunk
            for chunk in offer.chunks
            if hub.placement.released_to(call.account, chunk.id) and hub.store.has_intact(chunk.id)
        }
        # The operator writes into the store directly, and can read all of it anyway.
        held = offer.chunks if call.account == OPERATOR else known
        chunks.expect(hub, chunks.upload_key(call.account, offer.upload), call.account, held)
        return [chunk.id for chunk in offer.chunks if chunk not in known]

    @route("POST", "/uploads/*", Role.SUBMITTER)
    async def upload(self, call: Call, upload: str) -> None:
        """Take in chunks, and keep them for an hour or until the upload is ended."""
        if not isinstance(call.content, UploadBody):
            raise BitdewError("malformed request: this call takes an upload")
        sent = await deferToThread(call.content.chunks)
        await chunks.store(self._hub, chunks.upload_key(call.account, upload), call.account, sent)

    @route("DELETE", "/uploads/*", Role.SUBMITTER)
    def end_upload(self, call: Call, upload: str) -> None:
        """Drop what nothing has come to refer to."""
        self._hub.placement.drop(chunks.upload_key(call.account, upload))
        self._hub.poke()

    @route("GET", "/data/*", Role.SUBMITTER)
    async def download(self, call: Call, data_id: str) -> BinaryIO:
        """One whole chunk."""
        async with chunks.at_hand(self._hub, [chunks.readable(self._hub, call.account, data_id)]):
            return self._hub.store.path(data_id).open("rb")

    @route("POST", "/ranges", Role.SUBMITTER)
    async def ranges(self, call: Call) -> bytes:
        """Parts of chunks, end to end."""
        extents: list[Extent] = call.read(_Extents)
        if sum(extent.length for extent in extents) > limits.CHUNK_BYTES:
            raise Invalid(f"one call reads up to {limits.CHUNK_BYTES // limits.MIB} MiB")
        return await chunks.read(self._hub, call.account, extents)

    @route("POST", "/holders", Role.SUBMITTER)
    def holders(self, call: Call) -> list[tuple[list[str], bool]]:
        """For each chunk, the online volunteers that have it, and whether the master does."""
        hub, found = self._hub, []
        for data_id in call.read(list[str]):
            sites = hub.placement.holders(chunks.readable(hub, call.account, data_id).id)
            found.append((sorted(site for site in sites if site != MASTER), MASTER in sites))
        return found

    @route("POST", "/holds/*", Role.SUBMITTER)
    def hold(self, call: Call, name: str) -> None:
        """Keep chunks, and those held before, for ten minutes even if their files are removed."""
        held = []
        for chunk in call.read(list[DataChunk]):
            with suppress(Missing):  # reading it will say so
                held.append(chunks.readable(self._hub, call.account, chunk.id))
        hold(self._hub, f"hold/{call.account}/{name}", call.account, held, LEASE_SECONDS)

    @route("DELETE", "/holds/*", Role.SUBMITTER)
    def end_hold(self, call: Call, name: str) -> None:
        """Let go of held chunks."""
        self._hub.placement.drop(f"hold/{call.account}/{name}")
        self._hub.poke()
