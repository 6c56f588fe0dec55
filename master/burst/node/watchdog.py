"""Runs a node's set-up and its agent for as long as the node is paid for, and no longer.

This text travels in the boot script and runs on the machine's own python3, as old as 3.6.
"""

import collections
import contextlib
import ctypes
import hashlib
import http.client
import json
import os
import signal
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

POLL_SECONDS = 10
NOTICE_POLL_SECONDS = 5
NOTICE_GRACE_SECONDS = 90  # of a spot node's two minutes
FAILURES = (OSError, http.client.HTTPException, struct.error)
PR_SET_PDEATHSIG = 1
PRCTL = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def now() -> float:
    """Seconds since boot, counting those spent suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def say(words: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"{words}\n".encode())


def ask(node: Any, what: str, body: Any = None, timeout: float = 60) -> bytes:
    """The master's answer. Nothing is sent before its certificate has matched the pin."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    link = http.client.HTTPSConnection(node["host"], node["port"], timeout=timeout, context=context)
    with contextlib.closing(link):
        link.connect()
        secured: Any = link.sock
        if hashlib.sha256(secured.getpeercert(True)).hexdigest() != node["pin"]:
            raise OSError("another server answers at the master's address")
        link.request("POST" if body else "GET", f"/node/{node['token']}/{what}", body)
        answer = link.getresponse()
        if answer.status != 200:
            raise OSError(f"the master answered {answer.status}")
        return answer.read()


def download(node: Any, what: str) -> bytes:
    """Tries for as long as the node lives."""
    while True:
        try:
            return ask(node, what)
        except FAILURES as error:
            say(f"cannot fetch the {what}: {error}")
            time.sleep(3)


def reclaimed(host: str, port: int) -> bool:
    """Whether EC2's metadata service has given notice."""
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=2)) as link:
        lasting = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        link.request("PUT", "/latest/api/token", headers=lasting)
        token = {"X-aws-ec2-metadata-token": link.getresponse().read()}
        link.request("GET", "/latest/meta-data/spot/instance-action", headers=token)
        return link.getresponse().status == 200


def die_with_parent() -> None:
    if PRCTL:
        PRCTL(PR_SET_PDEATHSIG, signal.SIGKILL)


def background(work: Any) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Watchdog:
    """The main thread only reads the clock, so nothing that hangs can hold the node up."""

    def __init__(self, node: Any, folder: Path) -> None:
        self.node, self.folder = node, folder
        self.heard = self.working = now()
        self.paid_until = (0 if node["from_boot"] else self.heard) + node["lease"]
        self.limit = self.heard + (node["limit"] or float("inf"))
        self.grace = node["stop"] * 2 / 3
        self.order = ""
        self.asked = threading.Event()
        self.child: Any = None
        self.output: Any = collections.deque(maxlen=20)

    def run(self) -> int:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda *_: setattr(self, "order", "it was told to stop"))
        background(self.follow_lease)
        if self.node["notices"]:
            background(self.follow_notices)
        self.asked.wait(POLL_SECONDS)  # a slow boot may have outlasted the first lease
        preparing = background(self.prepare)
        while not self.reason():
            if not self.child and not preparing.is_alive():
                self.child = self.spawn()
                relaying = background(self.relay)
            time.sleep(0.1)
            self.working = now()
        reason, failed = self.reason(), self.child and self.child.poll() and not self.order
        background(lambda: say(f"bitdew node {self.node['name']} ends: {reason}")).join(0.5)
        if self.child:
            self.end_child()
            relaying.join(1)
        if failed:
            background(self.report).join(min(3, self.node["stop"] / 6))
        return 1 if failed else 0

    def spare(self) -> float:
        return float(min(self.paid_until, self.limit) - self.node["stop"] - now())

    def reason(self) -> str:
        if self.order:
            return self.order
        if self.child and self.child.poll() is not None:
            return f"its set-up or its agent ended with status {self.child.returncode}"
        if self.spare() <= 0:
            self.order = "its lease has run out"
        elif now() - self.heard > self.node["give_up"]:
            self.order = "the master is gone"
        return self.order

    def follow_lease(self) -> None:
        while True:
            sent = now()
            try:
                (seconds,) = struct.unpack(">xd", ask(self.node, "lease", timeout=POLL_SECONDS))
                self.paid_until, self.heard = sent + seconds, now()
            except FAILURES as error:
                say(f"cannot ask for the lease: {error}")
            self.asked.set()
            time.sleep(max(0.2, min(POLL_SECONDS, self.spare() / 3, self.node["give_up"] / 4)))

    def follow_notices(self) -> None:
        while not self.order:
            with contextlib.suppress(*FAILURES):
                if reclaimed(*self.node["notices"]):
                    self.grace = max(self.grace, min(NOTICE_GRACE_SECONDS, self.spare()))
                    self.order = "the provider reclaims it"
            time.sleep(NOTICE_POLL_SECONDS)

    def prepare(self) -> None:
        (self.folder / "invite").write_text(self.node["invite"])
        if self.node["install"]:
            (self.folder / "node.json").write_text(json.dumps(self.node))
            (self.folder / "software.zip").write_bytes(download(self.node, "software"))

    def spawn(self) -> Any:
        env = dict(os.environ, BITDEW_NODE=str(self.folder))
        env["BITDEW_VOLUNTEER_HOME"] = str(self.folder / "agent")
        (self.folder / "run").write_text(self.node["script"], "utf-8")
        return subprocess.Popen(
            [*self.node["shell"], str(self.folder / "run")],
            cwd=str(self.folder),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )

    def relay(self) -> None:
        for line in iter(lambda: self.child.stdout.readline(1000), b""):
            self.output.append(line)
            with contextlib.suppress(OSError):
                os.write(2, line)

    def end_child(self) -> None:
        self.child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(self.grace)
        with contextlib.suppress(OSError):
            os.killpg(self.child.pid, signal.SIGKILL)

    def report(self) -> None:
        words = f"{self.node['name']}: {self.reason()}\n".encode() + b"".join(self.output)[-3000:]
        with contextlib.suppress(*FAILURES):
            ask(self.node, "failure", words)

    def clean_up(self) -> None:
        """The data goes first, and a slow disk does not keep the node past its lease."""
        folders = [str(self.folder / "agent"), str(self.folder)]
        remover = subprocess.Popen(["rm", "-rf", "--", *folders], stdin=subprocess.DEVNULL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            remover.wait(max(0.2, self.working + self.node["stop"] * 0.8 - now()))


def main(node: Any) -> None:
    scratch = node["scratch"] and os.path.expandvars(node["scratch"])
    watchdog = Watchdog(node, Path(tempfile.mkdtemp(prefix="bitdew-node-", dir=scratch)).resolve())
    try:
        sys.exit(watchdog.run())
    finally:
        watchdog.clean_up()
