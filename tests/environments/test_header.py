import pytest

from bitdew import BitdewError
from bitdew.client import shipping
from bitdew.environments.header import Wishes, read
from support.wheels import make_wheel

HEADER = """\
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "lens",  # why
#
#   "BitDew[s3]",
# ]
# ///
"""


def script(*lines):
    return "\n".join(f"# {line}" for line in ("/// script", *lines, "///"))


def test_a_header_is_read_and_bitdew_is_left_out():
    assert read(f"#!/bin/python\n{HEADER}# more\nimport lens") == Wishes(("lens",), ">=3.11")
    assert read("import lens") == Wishes()
    assert read(script("[tool.uv]", 'exclude-newer = "2025-01-01"')).exclude_newer == "2025-01-01"


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + HEADER.replace("\n", "\r\n"),
        HEADER.replace("\n", "  \r"),
        HEADER.replace("# ", "#").replace("script", "Script").replace("#\n", "\n"),
    ],
)
def test_a_header_as_people_type_it(typed, tmp_path, shelf, index):
    make_wheel(shelf, "lens", "1.0")
    (job := tmp_path / "job.py").write_bytes(typed.encode())
    assert list(map(str, shipping.pin((), job).environment.pins)) == ["lens==1.0"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (HEADER + "\n" + HEADER, "two"),
        (HEADER.removesuffix("# ///\n") + "import lens", "the last must be `# ///`"),
        (script("dependencies = [lens]"), "not valid TOML"),
        (script('dependencies = "lens"'), "must be a list"),
        (script('Dependencies = ["lens"]'), "'Dependencies'"),
        (script("requires-python = 3.11"), "in quotes"),
        (script('requires-python = "3.11"'), 'like ">=3.11"'),
        (script('dependencies = ["--index-url=x"]'), "not a requirement"),
        (script('dependencies = ["a\\n-e ."]'), "not a requirement"),
        (script("dependencies = [1]"), "not a requirement"),
        (script('dependencies = ["a @ git+https://a.invalid/a.whl"]'), "not a wheel"),
        (script('dependencies = ["a @ file:///a.tar.gz"]'), "not a wheel"),
        (script('dependencies = ["a @ https://me:secret@a.invalid/a.whl"]'), "has a login"),
        (script("[[tool.uv.index]]", 'url = "https://secret@a.invalid"'), "tool.uv.index is not"),
    ],
)
def test_a_faulty_header_is_explained(source, complaint):
    with pytest.raises(BitdewError, match=complaint) as caught:
        read(source)
    assert "secret" not in str(caught.value)


def test_requirements_are_a_list():
    with pytest.raises(BitdewError, match="are a list"):
        shipping.pin("numpy")
