"""What is made of wheels that overlap or misbehave."""

import hashlib
import shutil
from contextlib import closing, suppress
from functools import partial

import pytest

from bitdew import BitdewError
from bitdew.environments import building
from bitdew.environments.cache import Cache, NoRoom
from bitdew.jobs.pins import Wheel
from bitdew.limits import MIB
from support.wheels import make_wheel


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "kept", lambda: MIB)


def build(cache, *paths):
    def put(_, folder):
        for path in paths:
            shutil.copy(path, folder)

    wheels = [Wheel(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths]
    with closing(cache.lease([building.key(wheels)])) as lease:
        lease.entries[0].fill(partial(building.build, wheels, put))
    return lease.entries[0].files / "packages"


def test_of_files_with_one_name_the_last_wheel_s_is_kept(cache, shelf):
    wheels = []
    for number, name in enumerate("abcdef"):
        files = {f"cv2/{other}": name for other in "abcdef"[number : number + 2]}
        files["either" if number % 2 else "either/folder"] = name
        wheels.append(make_wheel(shelf, name, "1", files))
    packages = build(cache, *wheels)
    assert all((packages / "cv2" / name).read_text() == name for name in "abcdef")
    assert (packages / "either").read_text() == "f"


def test_deep_folders_are_refused(cache, shelf):
    with pytest.raises(BitdewError, match="more than 100 deep"):
        build(cache, make_wheel(shelf, "deep", "1", {"d/" * 110 + "file": ""}))


def test_folders_count_toward_the_owner_s_limit(cache, shelf):
    files = {f"{number}/{'d/' * 60}file": "" for number in range(5)}
    with pytest.raises(NoRoom):
        build(cache, make_wheel(shelf, "hollow", "1", files))


def test_a_wheel_writes_nothing_outside_its_environment(cache, shelf, tmp_path):
    """uv runs outside the sandbox, and before 0.11.15 it believed a script's name."""
    up = "../" * 4 + "outside"
    for files in (
        {up: "", f"lens-1.data/scripts/{up}": "", f"lens-1.data/data/{up}": ""},
        {"lens-1.dist-info/entry_points.txt": f"[console_scripts]\n{up} = lens:main"},
        {"lens-1.dist-info/entry_points.txt": f"[gui_scripts]\n{tmp_path}/outside = lens:main"},
    ):
        with suppress(BitdewError):
            build(cache, make_wheel(shelf, "lens", "1", files))
        assert all("packages" in path.parts for path in tmp_path.rglob("outside"))
