"""burst.toml is read as people type it, or refused by the name of its key."""

import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew.errors import BitdewError
from master.burst import config
from master.burst.keys import PROVIDERS
from master.core.sites import Listed, Policy, Presence, presence
from support import EXAMPLES, ROOT
from support.nodes import burst_toml, site

GOOD = (EXAMPLES / "burst.toml").read_text()
EC2 = {"region": "eu-west-1", "image": "ami-1", "instance_type": "c6i.large"}


def changed(line):
    """The example, with this line in place of the one for the same key, or after the last."""
    text, count = re.subn(rf"(?m)^{line.split()[0]} = .*$", lambda _: line, GOOD)
    return text if count else f"{GOOD}{line}\n"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("burst*.toml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    assert all(each.site.slots for each in config.load(path).sites.values())


def test_other_spellings_mean_the_same(tmp_path):
    text = changed('idle_seconds = "2 MIN"').replace('"local"', '"Local"').replace("20.0", "20")
    (tmp_path / "burst.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert config.load(tmp_path / "burst.toml") == config.parse(GOOD)


def test_nothing_is_rented_or_shown_unasked_by_default():
    loaded = config.parse(GOOD)
    assert loaded.policy == Policy(None, False)
    rehearsal = loaded.sites["rehearsal"]
    assert (rehearsal.site.min_nodes, rehearsal.site.allow_private) == (0, False)
    assert rehearsal.keys.sandbox
    asked = config.parse(GOOD + '[policy]\ndeadline = "2h"\ndisputes = true')
    assert asked.policy == Policy(7200, True)


@pytest.mark.parametrize(
    "line",
    [
        *(f"{key} = {bad}" for key in ("budget", "price_per_hour") for bad in ("nan", "inf", "-1")),
        'budget = "$20"',
        "budget = true",
        "slots = 0",
        "slots = 2.5",
        "max_nodes = 1000000",
        "min_nodes = 9",
        "idle_seconds = nan",
        'idle_seconds = "soon"',
        "billing_step_seconds = 0",
        "lifetime_seconds = 5",
        'provider = "aws"',
        "provider = []",
        'role = "cook"',
        'allow_private = "no"',
        'master = "no port"',
        'packages = ["Bitdew>=1"]',
        'env = {"A=B" = "c"}',
        r'setup = "a\u0000b"',
        'memory = "plenty"',
        'setup = "module\N{NO-BREAK SPACE}load"',
        "memory = 4",
        "disk = 100",
        'region = "eu-west-1"',
    ],
)
def test_a_bad_value_is_refused_by_its_key(line):
    with pytest.raises(BitdewError, match=rf"^(sites\.rehearsal\.)?{line.split()[0]}: "):
        config.parse(changed(line))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("budget = 20.0", "", "budget: is required, at the top"),
        ("price_per_hour = 0.10", "", "price_per_hour: is required"),
        ("max_nodes", "Max-Nodes", "did you mean max_nodes"),
        ("provider", "provdier", "did you mean provider"),
        ("[sites.", "[site.", "did you mean sites"),
        ("[sites.rehearsal]", "[sites]", r"as \[sites.NAME\]"),
        ("[sites.rehearsal]", '[sites."../x"]', "a site's name is"),
        ("slots = 2", "budget = 5", "goes at the top"),
        ("slots = 2", 'slots = 2\nrole = "storage"', "runs no tasks"),
        ("slots = 2", "slots = 2,5", "not valid TOML.*line 7"),
    ],
)
def test_a_slip_is_explained(old, new, complaint):
    with pytest.raises(BitdewError, match=complaint):
        config.parse(GOOD.replace(f"\n{old}", f"\n{new}"))


def keys_of(kind):
    return [field.name.rstrip("_") for field in msgspec.structs.fields(kind)]


_SCALARS = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text("ab1h :/")


@given(
    st.sampled_from([*keys_of(PROVIDERS["ec2"]), "provider"]),
    _SCALARS | st.lists(_SCALARS) | st.dictionaries(st.text("ab="), _SCALARS) | st.dates(),
)
def test_any_value_is_usable_or_refused_in_words(key, value):
    try:
        loaded = config.parse(burst_toml({"a": {"provider": "ec2", **EC2, key: value}}))
    except BitdewError as error:
        assert str(error).startswith("sites.a.")
    else:
        assert 0 <= loaded.sites["a"].site.cost(100) < float("inf")


def test_every_key_is_documented():
    page = (ROOT / "docs" / "providers.md").read_text()
    assert not [
        key for kind in PROVIDERS.values() for key in keys_of(kind) if f"`{key}`" not in page
    ]


def test_a_node_is_billed_in_steps_from_a_minimum():
    by_the_second = site("ec2", price_per_hour=3600, **EC2).site
    assert [by_the_second.cost(seconds) for seconds in (0, 60, 60.1)] == [60, 60, 61]
    assert site("local", price_per_hour=2, billing_step_seconds="1h").site.cost(3601) == 4


def test_a_node_missing_from_a_listing_is_gone_only_once_it_would_have_shown():
    ec2 = site("ec2", **EC2).site
    assert presence(ec2, None, 299) is Presence.UNLISTED
    assert presence(ec2, None, 300) is Presence.GONE
    assert presence(ec2, Listed("i-1", Presence.GONE), 0) is Presence.GONE
