"""Runs uv, and reads its answers."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from bitdew.errors import BitdewError
from bitdew.jobs.pins import Pin, Wheel

_WATCH_SECONDS = 0.25
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class Lock(NamedTuple):
    pins: list[Pin]
    urls: dict[Wheel, str]


def run(
    *arguments: object,
    given: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    watch: Callable[[], None] = lambda: None,
) -> str:
    """`watch` is called now and then, and stops uv by raising."""
    from uv import find_uv_bin

    command = [find_uv_bin(), *map(str, arguments), "--color=never", "--no-python-downloads"]
    pipe, text = subprocess.PIPE, given.encode()
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, creationflags=flags
    ) as process:
        try:
            while True:
                try:
                    output, complaint = process.communicate(text, _WATCH_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    text = b""
                    watch()
        finally:
            process.kill()
    if process.returncode:
        raise BitdewError(_one_line(complaint.decode(errors="replace")) or "uv was killed")
    return output.decode()


def unconfigured() -> dict[str, str]:
    """Variables with which uv knows none of this user's indexes or other settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    return kept | {"UV_NO_CONFIG": "1"}


def compile_(requirements: Iterable[str], *options: object, **how: Any) -> str:
    fixed = "pip", "compile", "-", "--no-build", "--no-header", "--python", sys.executable
    return run(*fixed, *options, given="\n".join(requirements), **how)


def lock(requirements: Iterable[str], *options: object, **how: Any) -> Lock:
    found = Lock([], {})
    answer = tomllib.loads(compile_(requirements, "--format=pylock.toml", *options, **how))
    for package in answer.get("packages", []):
        wheels = []
        for file in package.get("wheels") or [package.get("archive", {})]:
            url = file.get("url") or Path(file.get("path", "")).absolute().as_uri()
            name = file.get("name") or unquote(urlsplit(url).path.rpartition("/")[2])
            if name.endswith(".whl") and (sha256 := file.get("hashes", {}).get("sha256")):
                wheels.append(Wheel(name, sha256.lower()))
                found.urls[wheels[-1]] = url
        if not wheels:
            raise BitdewError(f"{package['name']} has no wheel with a SHA-256 hash")
        wheels.sort(key=lambda wheel: wheel.name)
        marker = package.get("marker", "")
        found.pins.append(Pin(package["name"], package["version"], marker, tuple(wheels)))
    return found


def _one_line(complaint: str) -> str:
    complaint = complaint.partition("error: ")[2] or complaint
    complaint = complaint.removeprefix("No solution found when resolving dependencies")
    complaint = re.sub(r"\s*\n\s*(?:cause|hint|Caused by): ", "; ", complaint)
    return _LOGIN.sub("", " ".join(complaint.split()).removeprefix("; ").replace(".;", ";"))
