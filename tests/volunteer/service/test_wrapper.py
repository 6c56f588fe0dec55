"""The .deb's /usr/bin/bitdew-volunteer, with stand-ins for root and the program."""

import os

import pytest

from support import ROOT
from support.cluster import command

PROXY = "http://ada:p$(touch ran)`x`;#y@proxy:3128"


@pytest.mark.parametrize(
    "typed",
    [
        f"OPTIONS=--slots 2 --always\nHTTPS_PROXY={PROXY}\n",
        f'\ufeffHTTPS_PROXY="{PROXY}"\r\n#HTTPS_PROXY=other\r\n',
        f"PATH=/nowhere\nnonsense\n  HTTPS_PROXY = '{PROXY}'  ",
    ],
)
def test_the_wrapper_takes_the_services_proxy_as_text(tmp_path, typed):
    (settings := tmp_path / "default").write_bytes(typed.encode())
    script = (ROOT / "packaging/deb/usr/bin/bitdew-volunteer").read_text()
    script = script.replace("/etc/default/bitdew-volunteer", str(settings))
    (tmp_path / "wrapper").write_text(script.replace("cd /\n", f"cd {tmp_path}\n"))
    for name, body in {"id": "echo 0", "setpriv": 'printf %s "$HTTPS_PROXY"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert command(["sh", tmp_path / "wrapper", "status"], env=path).stdout.decode() == PROXY
    assert not (tmp_path / "ran").exists()
