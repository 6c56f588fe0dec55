"""Strangers' text stays text, in terminals and in logs."""

import json
import os
import pty
import subprocess
import unicodedata
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from twisted.logger import LogLevel
from twisted.python.failure import Failure

from bitdew import terminal
from bitdew.errors import one_line
from bitdew.wire import logs
from bitdew.wire import messages as m
from support import until
from support.cluster import BITDEW
from support.raw_peer import RawPeer

NASTY = "a\x1b]0;title\x07\x1b[2J\x9b1m\r\u202eb\n2030-01-01 00:00:00 forged"
TEXTS = st.text(st.characters(max_codepoint=0x2070) | st.sampled_from(NASTY))


def is_text(text):
    return not any(unicodedata.category(c) == "Cc" and c not in "\n\t" for c in text) and (
        "\u202e" not in text
    )


def event(template, **fields):
    own = {"log_time": 0.0, "log_level": LogLevel.warn, "log_namespace": "master"}
    return own | {"log_format": template} | fields


def on_a_terminal(cluster, *arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*BITDEW, *map(str, arguments)], stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


@given(TEXTS)
def test_any_text_is_one_entry_of_a_log_and_one_cell_of_a_table(text):
    entry = event("said {words}", words=text)
    assert is_text(line := logs.as_text(entry))
    assert all(rest.startswith("    ") for rest in line.splitlines()[1:])
    assert (line := logs.as_json(entry)).isascii() and line.isprintable()
    assert is_text(json.loads(line)["fields"]["words"])
    assert is_text(one_line(text)) and len(one_line(text).splitlines()) <= 1
    encoded = terminal.safe_json(json.dumps(text, ensure_ascii=False).encode())
    assert is_text(encoded) and json.loads(encoded) == text


def test_a_secret_that_an_error_quotes_is_hidden():
    secret = "Zq7-secret_Zq7secretZq7secret"
    for quoted in (
        f"bad invite bitdew1-{secret}",
        f"Authorization: Bearer {secret}",
        f"GET /node/{secret}/lease",
        f"http://ada:p@{secret}@proxy:3128",
        f"https://bucket/key?X-Amz-Date=1&X-Amz-Signature={secret}",
    ):
        entry = event("{why}", why=quoted, unnamed=secret, log_failure=Failure(OSError(quoted)))
        for line in logs.as_text(entry), logs.as_json(entry):
            assert "Zq7" not in line and "[hidden]" in line


def test_commands_and_json_logs_show_a_strangers_words_as_text(cluster):
    cluster.serve("--log-format", "JSON")
    peer = RawPeer.member(cluster, "eve", slots=0)
    peer.send(m.Offering(m.Offer(0, 0, NASTY)))
    shown = until(lambda: "forged" in (text := on_a_terminal(cluster, "hosts")) and text)
    assert is_text(shown) and shown.count("\n") == 3
    peer.send(m.Goodbye(NASTY))

    source = f"""
        def speak(n):
            print({NASTY!r})
            yield {NASTY!r}, None
        job = Job(speak)
    """
    job = cluster.detach(cluster.job_file(source), "--range", 1)
    assert NASTY.encode()[:12] in cluster.bitdew("fetch", job, "--format", "csv").stdout
    for arguments in ("fetch", job, "--format", "csv"), ("fetch", job), ("logs", job):
        shown = on_a_terminal(cluster, *arguments)
        assert is_text(shown) and "title" in shown
    assert is_text(shown := on_a_terminal(cluster, "status", NASTY)) and "no job" in shown
    assert is_text(shown := on_a_terminal(cluster, "run", NASTY, "--range", 1)) and "title" in shown

    assert (cluster.home / "master.log").read_text() == cluster.master.said()
    entries = [json.loads(line) for line in cluster.master.said().splitlines()]
    (left,) = [entry for entry in entries if entry["event"] == "{name} is offline: {why}"]
    assert left["level"] == "info" and left["fields"]["name"].startswith("eve/")
    assert is_text(left["message"]) and "forged" in left["fields"]["why"]
