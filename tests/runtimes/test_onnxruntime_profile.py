import json
import tracemalloc

import pytest

from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.runtimes.onnxruntime import profile as ort_profile
from tests.fixtures.onnxruntime.recorded import JSON, codes, event, write_profile


def read(path):
    return ort_profile.read_ort_profile(Source(path))


def times(profile):
    return [(node.kernel.name, list(node.times_us)) for node in profile.nodes]


def inferences(count, nodes=2):
    for number in range(count):
        start = number * 1000
        yield from (event(f"n{at}", start + 1 + 10 * at, 5, "Relu", index=at) for at in range(nodes))
        yield event("model_run", start, 900)


def test_times_are_those_that_a_json_parser_sees():
    events = json.loads(JSON.read_text())
    profile = read(JSON)
    assert profile.inference_times_us == [e["dur"] for e in events if e["name"] == "model_run"]
    assert len(profile.nodes) == 5
    for name, own in times(profile):
        assert own == [e["dur"] for e in events if e["name"] == f"{name}_kernel_time"]
    assert profile.load_us == 629 + 321696


@pytest.mark.parametrize(
    "layout",
    [
        lambda events: json.dumps(events, separators=(",", ":")),
        lambda events: json.dumps(events, indent=2, sort_keys=True),
        lambda events: json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}),
        lambda events: "[\n" + "".join(json.dumps(e) + ",\n" for e in events) + "]\n",
        lambda events: json.dumps(json.loads(json.dumps(events), parse_int=float)),
        lambda events: "nightly run\n" + json.dumps(events) + "\n$ exit\n",
    ],
    ids=["one-line", "pretty", "wrapped", "trailing-comma", "floats", "inside-a-log"],
)
def test_layout_does_not_matter_even_across_chunks(tmp_path, layout):
    path = write_profile(tmp_path / "p.json", inferences(1500))
    path.write_text(layout(json.loads(path.read_text())))
    profile = read(path)
    assert times(profile) == [("n0", [5] * 1500), ("n1", [5] * 1500)]
    assert profile.warnings == []


@pytest.mark.parametrize("name", ['say "hi"', "back\\slash", "two\nlines", "tab\there"])
def test_a_name_that_was_not_escaped_is_kept(tmp_path, name):
    path = write_profile(tmp_path / "p.json", [event(name, 1, 5, "Relu"), event("model_run", 0, 9)])
    assert times(read(path)) == [(name, [5])]


def test_a_cut_profile_gives_whole_inferences_only(tmp_path):
    text = JSON.read_text()
    (tmp_path / "p.json").write_text(text[: text.rindex("odd_one")])
    profile = read(tmp_path / "p.json")
    assert profile.inference_times_us == [109287, read(JSON).inference_times_us[1]]
    assert {len(node.times_us) for node in profile.nodes} == {2}
    assert codes(profile) == ["profile_cut_off"]


def test_a_capped_profile_gives_whole_inferences_only(tmp_path, monkeypatch):
    monkeypatch.setattr(ort_profile, "EVENT_CAP", 10)
    profile = read(write_profile(tmp_path / "p.json", list(inferences(5))[:10]))
    assert times(profile) == [("n0", [5] * 3), ("n1", [5] * 3)]
    assert codes(profile) == ["profile_capped"]


def test_a_profile_that_says_it_was_truncated_counts_as_capped(tmp_path):
    events = [*inferences(2), event("profile_truncated", 5000, 0)]
    assert codes(read(write_profile(tmp_path / "p.json", events))) == ["profile_capped"]


def test_a_parent_keeps_only_its_own_time(tmp_path):
    events = [
        event("before", 9, 0, "Relu"),
        event("body", 10, 20, "Sin", index=1),
        event("body", 40, 25, "Sin", index=1),
        event("loop", 10, 70, "Loop", index=2),
        event("model_run", 0, 100),
    ]
    assert times(read(write_profile(tmp_path / "p.json", events))) == [
        ("before", [0]),
        ("body", [45]),
        ("loop", [25]),
    ]


def test_inferences_on_two_threads_are_kept_apart(tmp_path):
    events = [
        event("a", 1, 10, "Relu", tid=1),
        event("a", 2, 30, "Relu", tid=2),
        event("model_run", 0, 40, tid=1),
        event("model_run", 1, 50, tid=2),
    ]
    assert times(read(write_profile(tmp_path / "p.json", events))) == [("a", [10, 30])]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([event("session_initialization", 0, 5)], "no whole inference"),
        ([event("a", 1, -5, "Relu"), event("model_run", 0, 9)], "damaged at event 1"),
        ([event("model_run", 0, 9), event("a", 1, 5, "Relu"), event("model_run", 10, 9)], "out of order"),
        (['{"cat":"Node","args":{"x":' + "[" * 100_000, event("model_run", 0, 9)], "nested too deeply"),
        ([event("if", 70 - at, 2 * at, "If", index=at) for at in range(70)], "deeper than the limit"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(tmp_path, events, cause):
    with pytest.raises(SpecError, match=cause):
        read(write_profile(tmp_path / "p.json", events))


def test_memory_does_not_follow_the_file(tmp_path):
    path = write_profile(tmp_path / "p.json", inferences(1500, nodes=50))
    tracemalloc.start()
    try:
        read(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
