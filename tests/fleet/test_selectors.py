import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import SpecError
from opfarm.fleet.device import attributes_of
from opfarm.fleet.inventory import DeviceDefinition, new_row
from opfarm.fleet.matching import selects
from opfarm.fleet.selectors import matches

ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
untimed = settings(deadline=None, derandomize=True, max_examples=200)
keys = st.sampled_from(["soc", "os", "rack"])
words = st.text("ab1-", min_size=1, max_size=2)
numbers = st.integers(-3, 12) | st.sampled_from([0.5, 7.25])
devices = st.fixed_dictionaries(
    {"name": words}, optional={"soc": words, "os": words, "rack": words, "memory_gb": numbers}
)


@st.composite
def terms(draw):
    """Its text, and what it means in Python."""
    kind, key = draw(st.sampled_from(["=", "!=", "prefix", *ORDERS])), draw(keys)
    if kind in ORDERS:
        limit = draw(numbers)
        return f"memory_gb{kind}{limit}", lambda d: "memory_gb" in d and ORDERS[kind](d["memory_gb"], limit)
    if kind == "prefix":
        start = draw(words)
        return f"{key}={start}*", lambda d: d.get(key, "").startswith(start)
    choices, gap = draw(st.lists(words, min_size=1, max_size=3)), draw(st.sampled_from(["", " "]))
    text = gap.join(["", key, kind, f"{gap}|{gap}".join(choices), ""])
    return text, lambda d: (d.get(key) in choices) == (kind == "=")


@untimed
@given(st.lists(terms(), min_size=1, max_size=3), st.lists(devices, min_size=4, max_size=4), st.booleans())
def test_a_selector_matches_exactly_when_all_its_terms_hold_in_any_case(listed, fleet, shout):
    selector = ",".join(text for text, _ in listed)
    for device in fleet:
        attributes = {key: str(value) for key, value in device.items()}
        expected = all(holds(device) for _, holds in listed)
        assert matches(selector.upper() if shout else selector, attributes) == expected


@untimed
@given(*[st.lists(st.integers(0, 40), min_size=3, max_size=3)] * 2, st.sampled_from(sorted(ORDERS)))
def test_versions_are_ordered_part_by_part(ours, theirs, relation):
    found, wanted = (".".join(map(str, parts)).removesuffix(".0") for parts in (ours, theirs))
    expected = ORDERS[relation](ours, theirs)
    assert matches(f"libc_version{relation}{wanted}", {"libc_version": found}) == expected


@untimed
@given(st.text("ab1=!<>,|*[]-.\\ \n") | st.text())
def test_any_text_is_a_selector_or_is_refused_with_a_hint(text):
    try:
        assert matches(text, {"name": "a", "a": "b", "b": "1"}) in (True, False)
    except SpecError as error:
        assert error.hint


@pytest.mark.parametrize(
    "selector",
    ["soc=", "=a", "soc=a,", "soc=a,b", "cpus>=many", "cpus=>4", "soc=a|", "os!=a soc=b", "soc=a|soc=b"],
)
def test_a_slip_is_refused_and_not_read_as_something_else(selector):
    with pytest.raises(SpecError):
        matches(selector, {"name": "a"})


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("Lab1-S24", True),
        ("lab1", False),
        ("name=lab1-*,host=lab1,transport=adb", True),
        ("soc=SM8650|SM8750,os=android,memory_gb>=8,cpus=4", True),
        ("memory_gb>8", False),
        ("hexagon>=v73", True),
        ("hexagon>v75", False),
        ("os_version=14", False),
        ("os_version=15,team=VISION", True),
        ("colour!=red", True),
        ("colour=*", False),
    ],
)
def test_keys_are_facts_and_tags_and_a_tag_wins(selector, expected):
    row = new_row(
        DeviceDefinition("lab1-s24", "adb://R5", "lab1", tags={"Team": "Vision", "os_version": "15"})
    )
    row.facts = {"soc": "SM8650", "os": "android", "os_version": "14", "hexagon": "v75"}
    row.facts |= {"memory_bytes": 7_800_000_000, "cpu_clusters": [{"cpus": [0, 1, 2]}, {"cpus": [3]}]}

    assert selects(selector, row) == expected, attributes_of(row)
