"""What is handed to each system's service manager. tests/full has the real systemd."""

import os
import plistlib
import re
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew.errors import BitdewError
from support.building import needs
from volunteer.service import launchd, systemd, windows

AWKWARD = '/a b/it\'s "q" %h $HOME ${X} $(y) \\n ; <&> déjà\n[Unit]\x01\\'
PATHS = st.text(st.sampled_from(AWKWARD) | st.characters(codec="utf-8", min_codepoint=1))


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    needs("systemd-analyze")
    path = tmp_path / "bitdew-volunteer.service"
    path.write_text(systemd.unit([AWKWARD, ";", "", AWKWARD]))
    argv = ["systemd-analyze", "--user", "verify", "--recursive-errors=no", path]
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert path.name not in done.stderr


@given(PATHS)
def test_a_word_in_a_unit_holds_nothing_to_expand(word):
    quoted = systemd.quote(word)
    assert re.fullmatch(r'"([ !#&(-\[\]-~]|%%|\$\$|\\x[0-9a-f]{2})*"', quoted)
    plain = quoted[1:-1].replace("%%", "%").replace("$$", "$")
    assert plain.encode().decode("unicode_escape").encode("latin-1") == word.encode()


@given(PATHS)
def test_a_property_list_keeps_any_path(path):
    loaded = plistlib.loads(launchd.property_list(["python", path]))
    assert loaded["ProgramArguments"] == ["python", path]
    assert loaded["RunAtLoad"]


@given(PATHS)
def test_a_scheduled_task_keeps_any_home(home):
    user, python = r"R&D\o'neil", r"C:\Users\R&D <100%> $é\pythonw.exe"
    task = ElementTree.fromstring(windows.task(user, python, home))
    assert [found.text for found in task.findall(".//{*}UserId")] == [user, user]
    assert task.findtext(".//{*}Command") == f'"{python}"'
    assert bytes.fromhex(task.findtext(".//{*}Arguments").split(" ")[-1]).decode() == home


@pytest.mark.parametrize("folder", ["%TEMP%", "$(Arg0)", "long" * 70])
def test_a_program_that_windows_would_misread_is_refused(folder):
    with pytest.raises(BitdewError, match="move bitdew"):
        windows.task("ada", rf"C:\{folder}\pythonw.exe", r"C:\home")
