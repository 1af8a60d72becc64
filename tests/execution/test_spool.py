import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import DeviceError, RuntimeFailure
from opfarm.execution.staging import CachedTree, choose_evictions
from opfarm.execution.transcript import Spool
from opfarm_protocol.records import parse_record

seeded = settings(derandomize=True, deadline=None)


def line(seq, kind="samples", **fields):
    defaults = {"hello": {"protocol": 1, "program": "p"}, "samples": {"phase": "timed", "times_ns": [seq]}}
    return (
        json.dumps(
            {"source": "runner", "seq": seq, "kind": kind, **defaults.get(kind, {}), **fields}
        ).encode()
        + b"\n"
    )


LINES = [line(0, "hello"), *(line(seq) for seq in range(1, 9))]


@seeded
@given(st.lists(st.lists(st.integers(1, 200), max_size=5), max_size=8))
def test_any_chunking_and_any_cuts_give_each_record_once(connections):
    spool, seen = Spool(), []
    for sizes in [*connections, [10**6]]:
        rest = b"".join(LINES[spool.resume() :])
        for size in sizes:
            seen += spool.feed(rest[:size])
            rest = rest[size:]
    assert [record.seq for record in seen] == list(range(9))
    assert spool.content() == b"".join(LINES)


def test_unknown_fields_and_kinds_are_tolerated():
    records = Spool().feed(line(0, "hello", mood="fine") + line(1, "weather", sky=[1]) + line(2))
    assert [record.kind for record in records] == ["hello", "weather", "samples"]


def test_a_missing_record_is_an_error():
    with pytest.raises(DeviceError, match="number 1 came as 2"):
        Spool().feed(LINES[0] + LINES[2])


def test_another_protocol_version_is_refused():
    with pytest.raises(RuntimeFailure, match="protocol 2"):
        Spool().feed(line(0, "hello", protocol=2))


@seeded
@given(st.integers(0, 70), st.binary(max_size=6))
def test_a_damaged_line_is_a_record_or_a_value_error(position, damage):
    try:
        record = parse_record(LINES[1][:position] + damage + LINES[1][position + 1 :])
    except ValueError as error:
        assert "not a record" in str(error)
    else:
        assert record.seq >= 0


@seeded
@given(st.lists(st.tuples(st.integers(1, 2**33), st.booleans()), max_size=8), st.integers(-5, 2**34))
def test_eviction_takes_the_oldest_idle_trees_and_no_more_than_it_must(sizes, shortfall):
    trees = [CachedTree(str(used), size, used, pinned) for used, (size, pinned) in enumerate(sizes)]
    idle = [tree for tree in trees if not tree.pinned]

    chosen = choose_evictions(trees[::-1], shortfall)

    if sum(tree.size_bytes for tree in idle) < shortfall:
        assert chosen is None
    else:
        assert chosen == idle[: len(chosen)]
        assert sum(tree.size_bytes for tree in chosen) >= shortfall
        assert not chosen or sum(tree.size_bytes for tree in chosen[:-1]) < shortfall
