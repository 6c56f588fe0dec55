"""Calls that move chunks between a client and the master."""

from typing import BinaryIO

from twisted.internet.threads import deferToThread

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.api import Offer
from bitdew.wire.transfers import Unavailable
from master.api.uploads import UploadBody
from master.api.web import Call, NotFound, Role, route
from master.catalog.members import OPERATOR
from master.core.data.holdings import Kind
from master.core.hosts import MASTER
from master.hub import Hub

_UPLOAD_SECONDS = 3600.0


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
        self._hold(call, offer.upload, offer.chunks if call.account == OPERATOR else list(known))
        return [chunk.id for chunk in offer.chunks if chunk not in known]

    @route("POST", "/uploads/*", Role.SUBMITTER)
    async def upload(self, call: Call, upload: str) -> None:
        body = call.content
        if not isinstance(body, UploadBody):
            raise BitdewError("malformed request: this call takes an upload")
        chunks = await deferToThread(body.chunks)
        self._hold(call, upload, list(chunks))
        try:
            for chunk, pieces in chunks.items():
                await deferToThread(self._hub.store.add, pieces, chunk.id, self._hub.durable)
        except OSError as error:
            raise BitdewError(f"the master cannot store the upload: {error.strerror}") from None

    @route("GET", "/data/*", Role.SUBMITTER)
    async def download(self, call: Call, data_id: str) -> BinaryIO:
        hub = self._hub
        readable = hub.placement.released_to(
            None if call.account == OPERATOR else call.account, data_id
        )
        if not readable:
            raise NotFound(f"the master has no data named {data_id} for you")
        chunk = readable[0].members[data_id]
        hub.placement.lend(MASTER, [chunk])
        try:
            await hub.gatherer.obtain(chunk)
            return hub.store.path(data_id).open("rb")
        except Unavailable:
            raise BitdewError(f"no host that holds the chunk {data_id} is online") from None
        finally:
            hub.placement.take_back(MASTER, [chunk])
            hub.poke()

    @route("DELETE", "/uploads/*", Role.SUBMITTER)
    def end_upload(self, call: Call, upload: str) -> None:
        self._hub.placement.drop(f"upload/{call.account}/{upload}")
        self._hub.poke()

    def _hold(self, call: Call, upload: str, chunks: list[DataChunk]) -> None:
        key, hub = f"upload/{call.account}/{upload}", self._hub
        attributes = Attributes(master_copy=True, lifetime=_UPLOAD_SECONDS)
        hub.placement.declare(key, call.account, attributes, hub.now(), Kind.RELEASED)
        hub.placement.add(key, chunks)
