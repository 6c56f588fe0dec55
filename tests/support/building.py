"""Builds packages as an administrator would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

# Installers may need these, which the tests otherwise run without.
PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def build(folder, *arguments, **env):
    """The file that packaging/build.py made."""
    needs("micromamba", "uv")
    argv = [sys.executable, ROOT / "packaging" / "build.py", *arguments, "-o", folder]
    done = subprocess.run(argv, env=os.environ | PROXIES | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())
