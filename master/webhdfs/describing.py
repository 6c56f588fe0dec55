"""Files and their whereabouts, in the JSON of the WebHDFS specification."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote

from bitdew import limits
from bitdew.blobs.snapshots import Location
from bitdew.wire.files import FileInfo
from master.core.hosts import MASTER

Json = dict[str, Any]

# Hadoop makes a task of each block, and a chunk is too little work for one.
BLOCK_BYTES = 128 * limits.MIB
SERVER_DEFAULTS = {
    "blockSize": BLOCK_BYTES,
    "bytesPerChecksum": 512,
    "checksumType": 2,
    "defaultStoragePolicyId": 0,
    "encryptDataTransfer": False,
    "fileBufferSize": 4096,
    "keyProviderUri": "",
    "replication": 1,
    "trashInterval": 0,
    "writePacketSize": 64 * limits.KIB,
}


class Block(NamedTuple):
    offset: int
    length: int
    hosts: list[str]


def status(info: FileInfo, suffix: str, user: str) -> Json:
    folder, modified = not info.version, round(info.modified * 1000)
    return {
        "accessTime": 0 if folder else modified,
        "blockSize": 0 if folder else BLOCK_BYTES,
        "fileId": info.id,
        "group": user,
        "length": 0 if folder else info.size,
        "modificationTime": modified,
        "owner": user,
        "pathSuffix": suffix,
        "permission": "700" if folder or info.executable else "600",
        "replication": 0 if folder else 1,
        "type": "DIRECTORY" if folder else "FILE",
    }


def blocks(locations: Iterable[Location]) -> list[Block]:
    """Neighbours on the same hosts are one block."""
    found: list[Block] = []
    for each in locations:
        hosts = [*sorted(each.hosts), *[MASTER] * each.at_master]
        if found and found[-1].hosts == hosts:
            found[-1] = found[-1]._replace(length=found[-1].length + each.length)
        else:
            found.append(Block(each.offset, each.length, hosts))
    return found


def block_location(block: Block) -> Json:
    places = list(map(_place, block.hosts))
    return {
        "cachedHosts": [],
        "corrupt": False,
        "hosts": [machine for _, machine in places],
        "length": block.length,
        "names": [f"{machine}:0" for _, machine in places],
        "offset": block.offset,
        "storageTypes": ["DISK"] * len(places),
        "topologyPaths": [f"{rack}/{machine}:0" for rack, machine in places],
    }


def located_blocks(found: list[Block], size: int) -> Json:
    """The same in HDFS's private form, which is all that older clients ask for."""
    return {
        "fileLength": size,
        "isLastBlockComplete": True,
        "isUnderConstruction": False,
        "lastLocatedBlock": None,
        "locatedBlocks": list(map(_located, found)),
    }


def _located(block: Block) -> Json:
    ports = {"xferPort": 0, "infoPort": 0, "ipcPort": 0}
    return {
        "block": {
            "blockId": block.offset,
            "blockPoolId": "bitdew",
            "generationStamp": 0,
            "numBytes": block.length,
        },
        "blockToken": {"urlString": "AAAAAA"},  # an empty token
        "cachedLocations": [],
        "isCorrupt": False,
        "locations": [
            {"hostName": machine, "ipAddr": machine, "networkLocation": rack, "storageID": ""}
            | ports
            for rack, machine in map(_place, block.hosts)
        ],
        "startOffset": block.offset,
        "storageTypes": ["DISK"] * len(block.hosts),
    }


def _place(host: str) -> tuple[str, str]:
    """A rack and a machine. The owner stands for the rack."""
    owner, _, machine = host.rpartition("/")
    return "/" + quote(owner or machine, safe=""), machine
