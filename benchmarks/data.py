"""Times put and get against a master on loopback, and the cost of a placement decision."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from master.core.data.holdings import Kind
from master.core.data.placement import Placement
from master.core.hosts import MASTER, Host

BITDEW = [sys.executable, "-m", "master"]
LARGE_BYTES = 2_000_000_000
SMALL_FILES = 100_000


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def bitdew(home: Path, *arguments: object) -> str:
    env = os.environ | {"BITDEW_HOME": str(home)}
    argv = [*BITDEW, *map(str, arguments)]
    return subprocess.run(argv, env=env, check=True, capture_output=True, text=True).stdout


@contextmanager
def master(folder: Path) -> Iterator[dict[str, Path]]:
    """The homes of its operator, who shares its disk, and of a submitter, who uses HTTPS."""
    home, argv = folder / "master", [*BITDEW, "serve", "--listen", "127.0.0.1:0", "--slots", "0"]
    env = os.environ | {"BITDEW_HOME": str(home)}
    with subprocess.Popen(argv, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            while not (home / "operator.json").exists() and process.poll() is None:
                time.sleep(0.05)
            bitdew(folder / "ada", "login", bitdew(home, "invite", "ada", "--submitter"))
            yield {"operator": home, "HTTPS": folder / "ada"}
        finally:
            process.terminate()


def write_large(path: Path, block: bytes) -> None:
    with path.open("wb") as file:
        for number in range(LARGE_BYTES // len(block)):
            file.write(b"%012d" % number + block[12:])


def durable_copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())


def large_files(folder: Path, homes: dict[str, Path]) -> None:
    rng, source, copy = Random(1), folder / "large", folder / "copy"
    for route, home in homes.items():
        text = b"".join(rng.randbytes(40).hex().encode() + b"\n" for _ in range(12_000))
        for kind, block in ("binary", rng.randbytes(1_000_000)), ("text", text):
            write_large(source, block)
            os.sync()
            put = timed(bitdew, home, "put", source, "large")
            get = timed(bitdew, home, "get", "large", copy)
            subprocess.run(["cmp", source, copy], check=True)
            bitdew(home, "rm", "large")
            copy.unlink()
            disk = timed(durable_copy, source, copy)
            copy.unlink()
            rates = [f"{LARGE_BYTES / seconds / 1e6:5.0f} MB/s" for seconds in (put, get, disk)]
            print(
                f"2 GB {kind:7}{route:9} put {rates[0]}   get {rates[1]}   cp and fsync {rates[2]}"
            )


def small_files(folder: Path, homes: dict[str, Path]) -> None:
    rng, source = Random(2), folder / "small"
    for number in range(SMALL_FILES):
        (source / str(number % 100)).mkdir(parents=True, exist_ok=True)
        (source / str(number % 100) / str(number)).write_bytes(rng.randbytes(rng.randrange(4000)))
    put = timed(bitdew, homes["HTTPS"], "put", source, "small")
    get = timed(bitdew, homes["HTTPS"], "get", "small", folder / "small-copy")
    print(f"{SMALL_FILES:,} files of 0 to 4 kB, HTTPS: put {put:.1f} s, get {get:.1f} s")


def placement_cost(held: int, probe: int = 20_000) -> float:
    """Microseconds to place three copies of a chunk, on 1,000 hosts that hold `held` already."""
    placement = Placement(Random(3))
    for number in range(1000):
        host = Host(f"h{number}", f"o{number // 2}", 1, (3, 11))
        placement.host_up(host)
        placement.room_reported(host, 10**15)

    def place(name: str, count: int) -> float:
        chunks = [DataChunk.of(f"{name} {number}".encode()) for number in range(count)]
        began = time.perf_counter()
        placement.declare(name, "ada", Attributes(replica=3, master_copy=True), 0, Kind.NAMED)
        placement.add(name, chunks)
        for chunk in chunks:
            placement.stored(MASTER, chunk.id)
        while placement.busy:
            placement.instructions(0)
        return (time.perf_counter() - began) / count * 1e6

    place("held", held)
    return min(place(f"probe {number}", probe) for number in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="large|small|placement")
    parts = parser.parse_args().parts or ["large", "small", "placement"]
    with tempfile.TemporaryDirectory() as name, master(Path(name)) as homes:
        if "large" in parts:
            large_files(Path(name), homes)
        if "small" in parts:
            small_files(Path(name), homes)
    if "placement" in parts:
        few, many = placement_cost(100_000), placement_cost(1_000_000)
        print(f"placing a chunk: {few:.0f} us among 100,000, {many:.0f} us among a million")


if __name__ == "__main__":
    main()
