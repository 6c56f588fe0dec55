"""The policy's file, its spellings, and what follows from it."""

import re
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew.errors import BitdewError
from support import ROOT
from volunteer.control import Mode
from volunteer.policy import hours
from volunteer.policy.deciding import Conditions, Load, Presence, objection
from volunteer.policy.file import PolicyFile, parse, template
from volunteer.policy.settings import SETTINGS, Amount, BadSetting, checked, completed, policy_of

MONDAY = datetime(2024, 1, 1)
AWAY = Conditions(Presence.since(200), on_battery=False, load=0.0, moment=MONDAY)


def read(folder, content):
    (folder / "policy.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return PolicyFile(folder)


def test_the_template_and_the_manual_give_every_default(tmp_path):
    assert read(tmp_path, template()).values == completed({})
    manual = (ROOT / "docs" / "volunteering.md").read_text()
    for name, default in re.findall(r"^(\w+) = (.*)", template(), re.MULTILINE):
        assert re.search(rf"^\|[^|]*`{name}`[^|]*\| `{default}` \|", manual, re.MULTILINE)


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ('IDLE = "5 Minutes"', 300),
        ("idle = false", 0),
        ("idle = 0", 0),
        ('on-battery = "Yes"', True),
        ('slots = "3"', Amount(3)),
        ('slots = "75 %"', Amount(share=0.75)),
        ('memory = "1.5 GiB"', Amount(3 << 29)),
        ("disk = 0", Amount(0)),
        ('upload = "8 Mbps"', 1_000_000),
        ('upload = "8Mbit/s"', 1_000_000),
        ('download = "8MB/s"', 8_000_000),
        ('download = "8MBps"', 8_000_000),
        ('keep_suspended = "2 days"', 2 * 86400),
        ('hours = "sun 22-6"', ((6 * 1440 + 22 * 60, 8 * 60),)),
        ('hours = "Sundays 10pm \u2013 6am"', ((6 * 1440 + 22 * 60, 8 * 60),)),
    ],
)
def test_spellings(tmp_path, line, meaning):
    file = read(tmp_path, f"\ufeff# mine\r\n{line}\r\n")
    (name,) = file.values
    assert getattr(policy_of(file.values), name) == meaning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("idle = 3m", "quotes"),
        ("idle = 3", "idle cannot be 3"),
        ('idle = "3m', "Illegal character"),
        ("iddle = false", "did you mean idle"),
        ("[policy]", "no setting 'policy'"),
        ("relay = true", "set twice"),
        ("Relay = true", "set twice"),
        ("slots = 1.5", "slots cannot be"),
        ("slots = 5000", "from 0 to 1024"),
        ("memory = 4096", "memory cannot be"),
        ('memory = "0%"', "memory cannot be"),
        ('busy = "120%"', "busy cannot be"),
        ('upload = "1kB/s"', "at least"),
        ('upload = "8Mb/s"', "Mbit"),
        ('hours = ["mon-fry"]', "hours cannot be"),
        ('hours = "6-11pm"', "hours cannot be"),
        ('hours = "6pm-11"', "hours cannot be"),
        ('hours = "10-6"', "hours cannot be"),
        ('hours = "9:00-25:00"', "hours cannot be"),
        ("hours = []", "hours cannot be"),
        ("# caf\udce9", "UTF-8"),
    ],
)
def test_a_mistake_names_its_line_and_the_last_good_policy_stays(tmp_path, line, cause):
    read(tmp_path, "slots = 7")
    file = read(tmp_path, f"relay = false\n# idle = 1\n{line}\n".encode(errors="surrogateescape"))
    assert "policy.toml, line 3: " in file.mistake and cause in file.mistake
    assert file.values == {"slots": 7}


def test_a_file_that_an_editor_is_still_writing_is_not_read(tmp_path):
    file = read(tmp_path, "slots = 7")
    file.path.write_text("")
    assert not file.refresh()
    file.path.write_text("slots = 12")
    assert not file.refresh() and file.values == {"slots": 7}
    assert file.refresh() and file.values == {"slots": 12}


def test_a_change_keeps_comments_and_can_mend_a_mistake(tmp_path):
    file = read(tmp_path, '# mine\nSlots = "many"  # for now\n')
    with pytest.raises(BitdewError, match="line 2"):
        file.change({"relay": False})
    file.change({"slots": 2, "hours": ["sat"]})
    assert file.path.read_text() == '# mine\nSlots = 2  # for now\nhours = ["sat"]\n'


@given(st.sampled_from(list(SETTINGS)), st.text("0123456789.%:-, /kmgbsaptounfie", max_size=12))
def test_any_text_is_understood_or_refused(name, text):
    try:
        values = checked({name: text})
    except BadSetting as error:
        assert name in str(error)
    else:
        assert policy_of(parse(f'{name} = "{text}"', "p")) == policy_of(values)


@given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 23), st.integers(1, 23))
def test_hours_agree_with_a_walk_through_the_week(first, last, start, length):
    names = "mon", "tue", "wed", "thu", "fri", "sat", "sun"
    periods = hours.parse(f"{names[first]}-{names[last]} {start}:00-{(start + length) % 24}:00")
    expected, day = set(), first
    while True:
        expected |= {(day * 24 + start + hour) % 168 for hour in range(length)}
        if day == last:
            break
        day = (day + 1) % 7
    moments = {hour: MONDAY + timedelta(hours=hour, minutes=59) for hour in range(168)}
    assert {hour for hour, at in moments.items() if hours.includes(periods, at)} == expected


@pytest.mark.parametrize(
    ("values", "changes", "reason"),
    [
        ({}, {}, None),
        ({}, {"presence": Presence.since(170)}, "the machine is in use"),
        ({}, {"presence": Presence.unknown("why")}, "counted as in use, because why"),
        ({"idle": "off"}, {"presence": Presence.unknown("why")}, None),
        ({}, {"on_battery": True}, "on battery"),
        ({"on_battery": True}, {"on_battery": True}, None),
        ({}, {"load": 0.3}, "other programs are busy"),
        ({}, {"load": 1.0, "presence": Presence()}, None),
        ({"busy": "50%"}, {"load": 0.6, "presence": Presence()}, "other programs are busy"),
        ({"hours": "weekends"}, {}, "outside the allowed hours"),
        ({"hours": ["sat", "sun 22:00-06:00"]}, {}, None),
    ],
)
def test_when_to_work(values, changes, reason):
    policy, conditions = policy_of(values), AWAY._replace(**changes)
    assert objection(policy, Mode.AUTO, conditions) == reason
    assert objection(policy, Mode.ALWAYS, conditions) is None
    assert objection(policy, Mode.PAUSED, conditions) == "paused by its owner"


def test_load_leaves_out_our_own_and_falls_slowly():
    load, shares = Load(), []
    for second, (busy, ours) in enumerate([(0, 0), (10, 10), (20, 14), *[(20, 14)] * 3]):
        load.observe(10 * second, busy, 0, ours)
        shares.append(load.share)
    assert shares == [0, 0, 0.6, 0.6, 0.6, 0]
