"""A node gets an installed master's version, and uses pip only where it has to."""

import contextlib
import json
import os
import sys
import zipfile

import pytest

from support import ROOT, until
from support.cluster import command, pairs
from support.nodes import SHELL_COMMANDS, Desk, standing

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

# pip may need these, which the tests otherwise run without.
PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with bitdew's wheel, and a wheelhouse that also holds a false bitdew."""
    folder = tmp_path_factory.mktemp("installed")
    python, wheels = folder / "env" / "bin" / "python", folder / "wheels"
    command([sys.executable, "-m", "venv", folder / "env"])
    pip = [python, "-I", "-m", "pip"]
    command([*pip, "wheel", "-w", wheels, ROOT, "six"], env=PROXIES)
    (ours,) = wheels.glob("bitdew-*.whl")
    command([*pip, "install", "--no-index", "--find-links", wheels, ours])
    ours.unlink()
    for name in "bitdew", "click":  # newer than the master's, and no use
        (wheels / f"{name}-999-py3-none-any.whl").write_bytes(b"not a wheel")
    return python, wheels


@pytest.fixture
def desk(installed, cluster, monkeypatch):
    monkeypatch.setenv("NODES", str(cluster.folder))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with contextlib.closing(Desk(cluster, installed[0])) as opened:
        yield opened


def start(desk, installed, **keys):
    options = ["--no-index", f"--find-links={installed[1]}"]
    keys = SHELL_COMMANDS | {"python": sys._base_executable, "pip_options": options} | keys
    provider = desk.connect("command", **keys)
    return provider, desk.start(provider)


@pytest.mark.parametrize("libraries_fit", [True, False])
def test_a_node_has_the_masters_versions_and_the_sites_packages(desk, installed, libraries_fit):
    if not libraries_fit:
        zipfile.ZipFile(desk.cluster.home / "nodes" / "libraries.zip", "w").close()
    _, launch = start(desk, installed, packages=["six"])
    until(lambda: desk.online(launch), 150)
    job = desk.cluster.job_file(
        """
        from importlib.metadata import distributions
        job = Job(map=lambda _: [(each.name.lower(), each.version) for each in distributions()])
        """
    )
    found = dict(reversed(pairs(desk.cluster.bitdew("submit", job, "--range", 1))))
    listing = command([installed[0], "-I", "-m", "pip", "list", "--format=json"])
    masters = {each["name"].lower(): each["version"] for each in json.loads(listing.stdout)}
    assert "six" in found
    for name in "bitdew", "click", "cryptography", "msgspec", "twisted":
        assert found[name] == masters[name]


def test_a_package_that_pip_cannot_find_ends_the_node_and_is_named(desk, installed):
    provider, launch = start(desk, installed, packages=["not-in-the-wheelhouse"])
    until(lambda: standing(provider, launch.name) == "gone", 150)
    assert "not-in-the-wheelhouse" in desk.cluster.master.said()
    assert "`packages`" in desk.cluster.master.said()
