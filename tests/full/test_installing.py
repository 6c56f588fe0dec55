"""What users install runs the main job from outside the checkout."""

import json
import shutil
import sys
from collections import Counter

import pytest

from support import EXAMPLES, ROOT
from support.building import PROXIES
from support.cluster import command

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_counts_words_with_voting(tmp_path, origin):
    command([sys.executable, "-m", "venv", tmp_path / "env"])
    scripts, requirement = tmp_path / "env" / "bin", f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        command([scripts / "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT], env=PROXIES)
        (requirement,) = tmp_path.glob("bitdew-*.whl")
    command([scripts / "pip", "install", requirement], env=PROXIES)
    shutil.copy(EXAMPLES / "wordcount.py", tmp_path)
    text = shutil.copy(ROOT / "README.md", tmp_path)

    argv = [scripts / "bitdew", "run", "wordcount.py", text, "--volunteers", 3]
    done = command(argv, cwd=tmp_path, env={"PYTHONPATH": ""})
    counts = dict(map(json.loads, done.stdout.splitlines()))
    assert counts == Counter((ROOT / "README.md").read_text().split())
    assert b"join" in command([scripts / "bitdew-volunteer", "--help"], cwd=tmp_path).stdout
