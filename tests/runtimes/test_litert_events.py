"""LiteRT's real events. Expected times are summed from the files' own rows."""

import csv
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.formats.tflite import read_tflite
from opfarm.runtimes.litert import events as litert_events
from opfarm.runtimes.litert.events import HEADER, collate_litert, read_litert_events
from tests.fixtures.litert import FOLDER

LOOP = (FOLDER / "loop_xnnpack.tsv").read_text()


def collate(model, backend, path=None, **options):
    events = read_litert_events(Source(path or FOLDER / f"{model}_{backend}.tsv"))
    return collate_litert(backend, events, read_tflite(FOLDER / f"{model}.tflite"), **options)


def steady_sum(name, **wanted):
    """The mean, and so the median, of the two inferences after the first."""
    rows = csv.DictReader((FOLDER / f"{name}.tsv").read_text().splitlines(), delimiter="\t")
    return (
        sum(int(r["elapsed_us"]) for r in rows if r["inference"] != "0" and wanted.items() <= r.items()) / 2
    )


def nodes(found):
    return [(p.backend, [node.name for node in p.nodes]) for p in found.partitions]


def test_delegated_ops_are_listed_in_the_partition_that_replaced_them():
    found = collate("split", "xnnpack")
    assert nodes(found) == [
        ("xnnpack", ["before"]),
        ("cpu", ["odd_one"]),
        ("xnnpack", ["after", "difference", "squashed"]),
    ]
    (fallback,) = found.fallbacks
    assert (fallback.type, fallback.partition, fallback.splits_graph) == ("REVERSE_V2", 1, True)
    assert fallback.time_us == steady_sum("split_xnnpack", tag="REVERSE_V2")


def test_equal_kernels_of_two_partitions_stay_two_ops():
    found = collate("split", "xnnpack")
    dense = [op for op in found.ops if op.type == "Fully Connected"]
    assert [op.partition for op in dense] == [0, 2]
    assert sum(op.time_us for op in dense) == steady_sum(
        "split_xnnpack", tag="Fully Connected (NC, F32) GEMM"
    )
    assert len({op.name for op in found.ops}) == len(found.ops)


def test_on_the_cpu_backend_nothing_is_a_fallback():
    assert collate("split", "cpu", FOLDER / "split_xnnpack.tsv").fallbacks == []


def test_a_loop_is_counted_by_its_body_with_all_its_turns():
    found = collate("loop", "xnnpack")
    ops = {op.type: op for op in found.ops}
    assert (ops["WHILE"].time_us, ops["WHILE"].share) == (None, None)
    assert ops["WHILE"].details["inclusive_time_us"] == steady_sum("loop_xnnpack", tag="WHILE")
    assert (ops["LESS"].details["calls"], ops["Fully Connected"].details["calls"]) == (6, 5)
    assert ops["Fully Connected"].time_us == steady_sum("loop_xnnpack", tag="Fully Connected (NC, F32) GEMM")
    assert nodes(found)[-1] == ("xnnpack", ["step"])
    assert sum(found.inference_times_us[1:]) / 2 == steady_sum(
        "loop_xnnpack", tag="Invoke", type="1", subgraph="0"
    )


def test_the_gpus_kernels_replace_its_node():
    found = collate("split", "gpu")
    assert nodes(found) == [("gpu", ["before", "odd_one", "after", "difference", "squashed"])]
    assert sum(op.time_us for op in found.ops) == steady_sum("split_gpu", type="8")
    assert (len(found.ops), found.fallbacks) == (5, [])


def test_what_xnnpack_takes_after_the_gpu_is_a_fallback(tmp_path):
    rows = ["0\t2\t0\t5\t1\t900\tLITERT_CL", "0\t8\t0\t0\t0\t700\treverse", "0\t8\t0\t0\t0\t300\tTanH (NC)"]
    (tmp_path / "events").write_text("\n".join([HEADER, *rows, ""]))
    found = collate("split", "gpu", tmp_path / "events")
    assert nodes(found) == [("gpu", ["reverse #0"]), ("xnnpack", ["TanH (NC) #0"])]
    assert [(f.backend, f.share) for f in found.fallbacks] == [("xnnpack", 0.3)]


def test_a_round_that_only_proves_placement_gives_no_times():
    found = collate("split", "xnnpack", with_times=False)
    assert (found.level, found.ops, len(found.partitions)) == ("off", [], 3)
    assert [(f.time_us, f.share) for f in found.fallbacks] == [(None, None)]


def test_ops_as_short_as_the_clocks_step_get_a_warning():
    assert "coarse_op_times" in [notice.code for notice in collate("split", "xnnpack").warnings]
    assert collate("split", "gpu").warnings == []


def test_a_full_event_buffer_is_told(monkeypatch):
    monkeypatch.setattr(litert_events, "BUFFER_EVENTS", 20)
    assert "profile_capped" in [notice.code for notice in collate("loop", "xnnpack").warnings]


@pytest.mark.parametrize(
    ("text", "cause"), [(LOOP[:-4], "damaged at line"), (HEADER + "\n", "no event"), ("", "not a profile")]
)
def test_an_unfinished_profile_is_refused(tmp_path, text, cause):
    (tmp_path / "events").write_text(text)
    with pytest.raises(SpecError, match=cause):
        read_litert_events(Source(tmp_path / "events"))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    strategies.integers(0, len(LOOP)), strategies.integers(0, 3), strategies.text("\t\n-0123489", max_size=3)
)
def test_damaged_events_are_read_or_refused(tmp_path_factory, start, length, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.tsv"
    path.write_text(LOOP[:start] + inserted + LOOP[start + length :])
    with suppress(SpecError):
        found = collate("loop", "xnnpack", path)
        assert all(0 <= op.partition < len(found.partitions) for op in found.ops)
