"""Times blobs beside MinIO, both over TLS and both writing to disk before they answer.

It runs itself in a network namespace that has only loopback, which needs root. bitdew is used by a
submitter, with its default settings. MinIO gets the best of several clients and settings.
"""

import argparse
import io
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import boto3
import psutil
import s3fs
import urllib3
from botocore.config import Config
from data import BITDEW, master, timed

from bitdew.fs import BitdewFileSystem
from bitdew.wire import tls

MIB = 1 << 20
GB = 1_000_000_000
SMALL_FILES = 10_000
PORT = 9000
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret-key"}
S3_SETTINGS = {
    "max_pool_connections": 32,
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
    "s3": {"payload_signing_enabled": False},
}
PARTS_AND_THREADS = (16 * MIB, 4), (64 * MIB, 4), (128 * MIB, 2)

_stamps = count()


def fresh(size: int) -> bytes:
    """Bytes of which no chunk has been stored before."""
    block, tag = Random(1).randbytes(MIB // 16), b"%8d" % os.getpid()
    parts = (b"%s%12d%s" % (tag, next(_stamps), block[20:]) for _ in range(size // len(block) + 1))
    return b"".join(parts)[:size]


@contextmanager
def minio(program: str, folder: Path) -> Iterator[Any]:
    key, mark, certificate = tls.new_certificate().partition(b"-----BEGIN CERTIFICATE")
    (folder / "certs").mkdir(parents=True)
    (folder / "certs" / "private.key").write_bytes(key)
    (folder / "certs" / "public.crt").write_bytes(mark + certificate)
    user, password = KEYS.values()
    env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    argv = [program, "server", "--quiet", "--address", f"127.0.0.1:{PORT}"]
    argv += ["--certs-dir", str(folder / "certs"), str(folder / "data")]
    with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
                    break
                time.sleep(0.05)
            client = boto3.client("s3", config=Config(**S3_SETTINGS), **endpoint())
            client.create_bucket(Bucket="bench")
            yield client
        finally:
            process.kill()


def endpoint() -> dict[str, Any]:
    url = f"https://127.0.0.1:{PORT}"
    return {"endpoint_url": url, "verify": False, "region_name": "us-east-1", **KEYS}


def s3_write(s3: Any, key: str, content: bytes, part: int, threads: int) -> None:
    """Through signed links, which spares boto3's copies of the body."""
    where = {"Bucket": "bench", "Key": key}
    where["UploadId"] = s3.create_multipart_upload(**where)["UploadId"]
    http = urllib3.PoolManager(maxsize=threads, cert_reqs="CERT_NONE")

    def send(number: int) -> dict[str, Any]:
        url = s3.generate_presigned_url("upload_part", where | {"PartNumber": number + 1})
        body = memoryview(content)[number * part : (number + 1) * part]
        return {"PartNumber": number + 1, "ETag": http.request("PUT", url, body).headers["ETag"]}

    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(send, range(-(-len(content) // part))))
    s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})


def s3_read(s3: Any, key: str, size: int, part: int, threads: int) -> bytes:
    def fetch(start: int) -> bytes:
        found = s3.get_object(Bucket="bench", Key=key, Range=f"bytes={start}-{start + part - 1}")
        return bytes(found["Body"].read())

    with ThreadPoolExecutor(threads) as pool, io.BytesIO() as whole:
        whole.writelines(pool.map(fetch, range(0, size, part)))
        return whole.getvalue()


def checked(expected: object, read: Callable[[], object]) -> float:
    began, found = time.perf_counter(), read()
    seconds = time.perf_counter() - began
    assert found == expected
    return seconds


def report(what: str, ours: float, theirs: float, size: int = 0) -> None:
    def show(seconds: float) -> str:
        return f"{size / seconds / 1e6:.0f} MB/s" if size else f"{seconds * 1000:.1f} ms"

    print(f"{what}: bitdew {show(ours)}, MinIO {show(theirs)}, {theirs / ours:.2f}x", flush=True)


def large(fs: BitdewFileSystem, s3: Any) -> None:
    """The best of three for each; MinIO's three differ in their settings."""
    rounds = []
    for number, settings in enumerate(PARTS_AND_THREADS):
        content, key = fresh(GB), f"large{number}"
        rounds.append(
            [
                timed(fs.pipe, key, content),
                timed(s3_write, s3, key, content, *settings),
                checked(content, partial(fs.cat, key)),
                checked(content, partial(s3_read, s3, key, GB, *settings)),
            ]
        )
    write, their_write, read, their_read = map(min, zip(*rounds, strict=True))
    report("write 1 GB", write, their_write, GB)
    report("read 1 GB", read, their_read, GB)
    blob, rng = fs.blob(key), Random(2)
    updates = [timed(blob.write, rng.randrange(GB - 4000), fresh(4000)) for _ in range(50)]
    report("change 4 kB of it", statistics.median(updates), their_write)


def small(fs: BitdewFileSystem, s3: Any) -> None:
    rng = Random(3)
    files = {f"bench/a/{n // 100}/{n:05}": rng.randbytes(4000) for n in range(SMALL_FILES)}
    other = s3fs.S3FileSystem(client_kwargs=endpoint(), config_kwargs=S3_SETTINGS)
    http = urllib3.PoolManager(maxsize=8, cert_reqs="CERT_NONE")

    def links(verb: str) -> list[str]:
        keys = (path.replace("bench/a", "b") for path in files)
        return [s3.generate_presigned_url(verb, {"Bucket": "bench", "Key": key}) for key in keys]

    def each(method: str, urls: list[str], bodies: list[Any]) -> list[bytes]:
        with ThreadPoolExecutor(8) as pool:
            return [a.data for a in pool.map(partial(http.request, method), urls, bodies)]

    def as_archive() -> None:
        with io.BytesIO() as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for path, content in files.items():
                    (entry := tarfile.TarInfo(path.removeprefix("bench/"))).size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
            unpack = {"snowball-auto-extract": "true"}
            s3.put_object(Bucket="bench", Key="all.tar", Body=packed.getvalue(), Metadata=unpack)

    contents, write = list(files.values()), timed(fs.pipe, files)
    read = checked(files, partial(fs.cat, list(files)))
    # The links are signed before the clock starts, so MinIO's client costs next to nothing.
    report("write 10,000 files", write, timed(each, "PUT", links("put_object"), contents))
    report("  MinIO's from one tar", write, timed(as_archive))
    assert other.cat_file(next(reversed(files))) == contents[-1]
    fetch = partial(each, "GET", links("get_object"), [None] * SMALL_FILES)
    report("read them", read, checked(contents, fetch))
    singles = [(f"bench/c/{number}", rng.randbytes(4000)) for number in range(300)]
    ours, theirs = ([timed(f.pipe_file, *one) for one in singles] for f in (fs, other))
    report("write one by itself", statistics.median(ours), statistics.median(theirs))


def chunk_sizes(fs: BitdewFileSystem) -> None:
    for size in MIB // 16, MIB // 4, MIB, 4 * MIB, 16 * MIB:
        content = fresh(GB // 2)
        write = timed(partial(fs.pipe, f"chunks{size}", content, chunk_size=size))
        read = checked(content, partial(fs.cat, f"chunks{size}"))
        print(f"chunks of {size >> 10} KiB: write {500 / write:.0f}, read {500 / read:.0f} MB/s")


def _append(path: str, size: int, times: int, barrier: Any) -> None:
    blob, records = BitdewFileSystem().blob(path), [fresh(size) for _ in range(times)]
    barrier.wait()
    for record in records:
        blob.append(record)


def writers(fs: BitdewFileSystem) -> None:
    context = multiprocessing.get_context("fork")
    for number in 1, 2, 4, 8, 16:
        rates = []
        for size, total in (8 * MIB, 48), (4000, 640):
            fs.touch(path := f"log{number}-{size}")
            barrier = context.Barrier(number + 1)
            work = path, size, total // number, barrier
            processes = [context.Process(target=_append, args=work) for _ in range(number)]
            for process in processes:
                process.start()
            barrier.wait()
            rates.append(total / sum(timed(process.join) for process in processes))
            assert fs.size(path) == size * total
        print(f"{number} writers: {rates[0] * 8 * MIB / 1e6:.0f} MB/s, {rates[1]:.0f} appends/s")


def many(fs: BitdewFileSystem, home: Path) -> None:
    """A second master is started on a copy of the first one's state."""
    files = {f"many/{n // 1000}/{n}": b"%100d" % n for n in range(500_000)}
    print(f"500,000 files: written in {timed(fs.pipe, files):.0f} s", flush=True)
    copy = Path(shutil.copytree(home, home.with_name("copy")))
    (ready := copy / "operator.json").unlink()
    argv, began = [*BITDEW, "serve", "--listen", "127.0.0.1:0", "--slots", "0"], time.perf_counter()
    with psutil.Popen(argv, env=os.environ | {"BITDEW_HOME": str(copy)}) as process:
        while not ready.exists() and process.poll() is None:
            time.sleep(0.01)
        seconds, memory = time.perf_counter() - began, process.memory_info().rss
        process.terminate()
    catalog = (copy / "catalog.db").stat().st_size
    print(f"start in {seconds:.1f} s with {memory / 1e6:.0f} MB; catalog {catalog / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="large|small|chunks|writers|many")
    parser.add_argument("--minio", default="minio", help="the server's program")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        isolated = ["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *isolated, sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    urllib3.disable_warnings()
    parts = options.parts or ["large", "small", "chunks", "writers", "many"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        homes = stack.enter_context(master(folder))
        os.environ["BITDEW_HOME"] = str(homes["HTTPS"])
        fs, s3 = BitdewFileSystem(), None
        if {"large", "small"} & set(parts):
            s3 = stack.enter_context(minio(options.minio, folder / "minio"))
        known: dict[str, Callable[[], None]] = {
            "large": partial(large, fs, s3),
            "small": partial(small, fs, s3),
            "chunks": partial(chunk_sizes, fs),
            "writers": partial(writers, fs),
            "many": partial(many, fs, homes["operator"]),
        }
        for part in parts:
            known[part]()


if __name__ == "__main__":
    main()
