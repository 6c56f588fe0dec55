"""Calls about named data. Names belong to their submitter."""

import msgspec
from twisted.internet.task import deferLater

from bitdew.data.manifests import dataset_name
from bitdew.wire.api import Change, DatasetStatus, Events, Naming
from master.api.web import Call, NotFound, Role, route
from master.catalog.members import Members
from master.datasets import Dataset
from master.hub import Hub

_EVENT_POLLS = 10
_EVENT_POLL_SECONDS = 0.05


class DatasetCalls:
    def __init__(self, hub: Hub, members: Members, local: dict[str, bool]) -> None:
        self._hub = hub
        self._datasets = hub.datasets
        self._members = members
        self._local = local

    @route("POST", "/names/check", Role.SUBMITTER)
    def check(self, call: Call) -> None:
        """Refuse now what would be refused after a long upload."""
        self._datasets.vet(call.account, call.read(Naming), self._hosts())

    @route("POST", "/names", Role.SUBMITTER)
    async def create(self, call: Call) -> None:
        await self._datasets.create(call.account, call.read(Naming), self._hosts())

    @route("PATCH", "/names", Role.SUBMITTER)
    def change(self, call: Call) -> None:
        change: Change = call.read(Change)
        self._datasets.change(self._find(call, change.name), change.attributes, self._hosts())

    @route("DELETE", "/names", Role.SUBMITTER)
    def remove(self, call: Call) -> None:
        self._datasets.remove(self._find(call, call.read(str)))

    @route("GET", "/names", Role.SUBMITTER)
    def list_names(self, call: Call) -> list[DatasetStatus]:
        return [
            self._datasets.status(d) for _, d in sorted(self._datasets.of(call.account).items())
        ]

    @route("POST", "/names/status", Role.SUBMITTER)
    def status(self, call: Call) -> DatasetStatus:
        return self._datasets.status(self._find(call, call.read(str)))

    @route("POST", "/names/manifest", Role.SUBMITTER)
    def manifest(self, call: Call) -> msgspec.Raw:
        return self._datasets.manifest(self._find(call, call.read(str)))

    @route("POST", "/events", Role.SUBMITTER)
    async def events(self, call: Call) -> Events:
        """What happened after a cursor, with a short wait; with none, the cursor of now."""
        cursor = call.read(tuple[int, int]) if call.content.getvalue() else None
        for _ in range(_EVENT_POLLS):
            found = self._datasets.events(call.account, cursor)
            if found.events or cursor is None:
                break
            await deferLater(self._hub.reactor, _EVENT_POLL_SECONDS)
        return found

    def _find(self, call: Call, name: str) -> Dataset:
        dataset = self._datasets.of(call.account).get(dataset_name(name))
        if dataset is None:
            raise NotFound(f"there is no data named {name}: `bitdew ls` lists yours")
        return dataset

    def _hosts(self) -> dict[str, bool]:
        barred = {
            name for name, terms in self._hub.scheduler.tenancies.items() if not terms.private
        }
        members = (member for member in self._members.hosts() if not member.banned)
        return self._local | {m.name: m.trusted and m.owner not in barred for m in members}
