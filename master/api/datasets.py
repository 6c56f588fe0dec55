"""Calls about stored data and its attributes. Each user has a namespace of their own."""

from msgspec import Raw, msgpack
from twisted.internet.task import deferLater

from bitdew.data import paths
from bitdew.data.errors import NotAFolder
from bitdew.wire.api import DatasetStatus, Events
from bitdew.wire.files import PAGE, Change, Listing, Naming
from master.api.files import FileCalls
from master.api.web import Call, Role, route
from master.catalog.folders import Row, missing
from master.catalog.members import Members
from master.hub import Hub
from master.storage import views
from master.storage.catalog import FileCatalog
from master.storage.namespace import Namespace

_EVENT_POLLS = 10
_EVENT_POLL_SECONDS = 0.05


class DatasetCalls(FileCalls):
    def __init__(self, hub: Hub, members: Members, local: dict[str, bool]) -> None:
        super().__init__(hub, Namespace(hub, self._hosts))
        self._members = members
        self._local = local

    @route("POST", "/names/check", Role.SUBMITTER)
    def check(self, call: Call) -> None:
        """Refuse now what would be refused after a long upload."""
        self._namespace.vet(call.account, call.read(Naming))

    @route("POST", "/names", Role.SUBMITTER)
    async def create(self, call: Call) -> None:
        """Give an uploaded file or folder a new name, and attributes of its own."""
        await self._namespace.create(call.account, call.read(Naming))

    @route("PATCH", "/names", Role.SUBMITTER)
    def change(self, call: Call) -> None:
        """Change a path's attributes."""
        self._namespace.change(call.account, call.read(Change))

    @route("GET", "/names", Role.SUBMITTER)
    def list_names(self, call: Call) -> list[DatasetStatus]:
        """All that has attributes of its own, but for the root."""
        named = sorted(self._datasets.of(call.account).items())
        return [self._datasets.status(dataset) for name, dataset in named if name]

    @route("POST", "/names/list", Role.SUBMITTER)
    async def list_folder(self, call: Call) -> tuple[list[DatasetStatus], bytes]:
        """Where each thing in a folder is, a page at a time; and the name to go on after."""
        listing: Listing = call.read(Listing)
        folder = self._resolve(call, listing.path)
        if not folder.is_folder:
            raise NotAFolder(f"{paths.show(listing.path)} is a file, not a folder")
        rows, above = self._catalog.folders.children(folder.id, listing.after, PAGE), listing.path
        found = await self._statuses([(above + b"/" + row.name, row) for row in rows])
        return found, rows[-1].name if len(rows) == PAGE else b""

    @route("POST", "/names/status", Role.SUBMITTER)
    async def status(self, call: Call) -> DatasetStatus:
        """Where a path's data is."""
        path = call.read(bytes)
        if not (found := await self._statuses([(path, self._resolve(call, path))])):
            raise missing(path)
        return found[0]

    @route("POST", "/names/manifest", Role.SUBMITTER)
    async def manifest(self, call: Call) -> Raw:
        """The files under a path, and their chunks, as of one moment."""
        path, home = call.read(bytes), self._datasets.home(call.account)
        dataset = self._datasets.get(self._resolve(call, path).id)

        def read(catalog: FileCatalog) -> Raw:
            row = views.resolve(catalog, home, path)
            filename = (dataset and dataset.filename) or row.name
            return Raw(msgpack.encode(views.manifest(catalog, row, filename)))

        return await self._catalog.survey(read)

    @route("POST", "/events", Role.SUBMITTER)
    async def events(self, call: Call) -> Events:
        """What happened after a cursor, with a short wait; with none, the cursor of now."""
        cursor = call.read(tuple[int, int]) if call.content.getvalue() else None
        for _ in range(_EVENT_POLLS):
            found = self._datasets.feeds.since(call.account, cursor)
            if found.events or cursor is None:
                break
            await deferLater(self._hub.reactor, _EVENT_POLL_SECONDS)
        return found

    async def _statuses(self, named: list[tuple[bytes, Row]]) -> list[DatasetStatus]:
        """Leaves out those whose dataset ends meanwhile."""
        chunks: dict[int, list[str]] = {}
        if inner := [row for _, row in named if row.dataset != row.id]:
            chunks = await self._catalog.survey(
                lambda catalog: {row.id: catalog.memberships.below(row) for row in inner}
            )
        return [
            self._datasets.status_of(
                paths.show(b"/".join(paths.split(path))), row, chunks.get(row.id)
            )
            for path, row in named
            if self._datasets.get(row.dataset)
        ]

    def _hosts(self) -> dict[str, bool]:
        barred = {
            name for name, terms in self._hub.scheduler.tenancies.items() if not terms.private
        }
        members = (member for member in self._members.hosts() if not member.banned)
        return self._local | {m.name: m.trusted and m.owner not in barred for m in members}
