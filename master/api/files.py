"""Calls about folders, files and their versions."""

from bitdew.data import paths
from bitdew.data.errors import Invalid, IsAFolder, Missing
from bitdew.wire.files import (
    PAGE,
    FileInfo,
    Lease,
    Listing,
    Lookup,
    Move,
    NodesWanted,
    Removal,
    Touch,
    VersionInfo,
    Write,
    Written,
)
from master.api.web import Call, Role, route
from master.catalog.folders import Row
from master.hub import Hub
from master.storage import views
from master.storage.namespace import Namespace
from master.storage.writing import Writes


class FileCalls:
    def __init__(self, hub: Hub, namespace: Namespace) -> None:
        self._hub = hub
        self._namespace = namespace
        self._datasets = hub.datasets
        self._catalog = hub.datasets.catalog
        self._writes = Writes(hub)

    @route("POST", "/files/info", Role.SUBMITTER)
    def info(self, call: Call) -> FileInfo:
        """A file or folder; for a file, with the root of one version's tree."""
        lookup: Lookup = call.read(Lookup)
        row = self._resolve(call, lookup.path, lookup.version)
        if lookup.lease and not row.is_folder:
            self._datasets.leases.take(Lease(lookup.lease, row.id, row.version))
        return views.describe(row, b"/".join(paths.split(lookup.path)))

    @route("POST", "/files/infos", Role.SUBMITTER)
    def infos(self, call: Call) -> list[FileInfo | None]:
        """The same for many paths, as of one moment; none for one that is missing."""
        wanted, home = call.read(list[bytes]), self._datasets.home(call.account)
        if len(wanted) > PAGE:
            raise Invalid(f"one call looks up {PAGE:,} paths at most")
        rows = zip(views.resolve_all(self._catalog, home, wanted), wanted, strict=True)
        return [views.describe(row, path) if row else None for row, path in rows]

    @route("POST", "/files/list", Role.SUBMITTER)
    def list_files(self, call: Call) -> list[FileInfo]:
        """A page of a folder, by name; for a file, itself."""
        listing: Listing = call.read(Listing)
        top, names = self._resolve(call, listing.path), paths.split(listing.path)
        if not top.is_folder:
            return [views.describe(top, b"/".join(names), with_root=False)]
        rows = self._catalog.folders.children(top.id, listing.after, PAGE)
        return [views.describe(r, b"/".join([*names, r.name]), with_root=False) for r in rows]

    @route("POST", "/files/versions", Role.SUBMITTER)
    def versions(self, call: Call) -> list[VersionInfo]:
        """The versions of a file that are kept, oldest first."""
        row = self._resolve(call, path := call.read(bytes))
        if row.is_folder:
            raise IsAFolder(f"{paths.show(path)} is a folder: only files have versions")
        return self._catalog.versions.history(row)

    @route("POST", "/files/nodes", Role.SUBMITTER)
    def nodes(self, call: Call) -> list[bytes]:
        """Nodes of a file's trees, by their hashes."""
        wanted: NodesWanted = call.read(NodesWanted)
        row = self._own(call, wanted.file)
        return [self._catalog.versions.body(row.id, name) for name in wanted.names]

    @route("POST", "/files/leases", Role.SUBMITTER)
    def renew(self, call: Call) -> FileInfo:
        """Keep a version for ten more minutes, and give its root, which repacking changes."""
        lease: Lease = call.read(Lease)
        row = self._catalog.versions.at(self._own(call, lease.file), lease.version)
        if lease.name:
            self._datasets.leases.take(lease)
        return views.describe(row, row.name)

    @route("DELETE", "/files/leases", Role.SUBMITTER)
    def give_back(self, call: Call) -> None:
        """A reader is done with a version."""
        lease: Lease = call.read(Lease)
        self._own(call, lease.file)
        self._datasets.leases.give_back(lease)

    @route("POST", "/files/write", Role.SUBMITTER)
    async def write(self, call: Call) -> Written:
        """Make folders, and new versions of files: all of them or none, and only once."""
        return await self._writes.write(call.account, call.read(Write))

    @route("POST", "/files/move", Role.SUBMITTER)
    def move(self, call: Call) -> Written:
        """Rename a file or folder."""
        return self._namespace.move(call.account, call.read(Move))

    @route("POST", "/files/copy", Role.SUBMITTER)
    def copy(self, call: Call) -> Written:
        """Copy a version of a file, without moving its bytes."""
        return self._namespace.copy(call.account, call.read(Move))

    @route("POST", "/files/remove", Role.SUBMITTER)
    def remove(self, call: Call) -> Written:
        """Remove a file or folder, and all that lives as long as it does."""
        return self._namespace.remove(call.account, call.read(Removal))

    @route("POST", "/files/touch", Role.SUBMITTER)
    def touch(self, call: Call) -> None:
        """Set the time of the last change."""
        self._namespace.touch(call.account, call.read(Touch))

    def _resolve(self, call: Call, path: bytes, version: int | None = None) -> Row:
        return views.resolve(self._catalog, self._datasets.home(call.account), path, version)

    def _own(self, call: Call, file: int) -> Row:
        row = self._catalog.folders.get(file)
        if row is None or row.is_folder or row.home != self._datasets.home(call.account).id:
            raise Missing("the file has been removed")
        return row
