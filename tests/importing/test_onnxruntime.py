import json

import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.onnxruntime.recorded import CSV, FOLDER, JSON, by_name, codes, public_sample


def imported(*paths):
    return import_profiles(paths).measurements


def test_the_json_and_csv_of_one_session_become_one_result():
    result = imported(CSV, JSON)
    assert result == imported(JSON, CSV)
    assert (result.runtime.name, result.runtime.backend, result.level.delivered) == (
        "onnxruntime",
        "qnn-htp",
        "detailed",
    )
    assert [(f.name, f.type, f.splits_graph) for f in result.fallbacks] == [("odd_one", "Hardmax", True)]
    assert [phase.time_us for phase in result.phases if phase.name == "finalize"] == [18969, 14230]
    runs = [event["dur"] for event in json.loads(JSON.read_text()) if event["name"] == "model_run"]
    assert (result.latency_us.rounds, result.latency_us.profiled) == ([runs], True)
    assert codes(result) == ["cpu_fallback", "profiled_latency"]


def test_the_json_alone_shows_each_qnn_partition_as_one_op():
    result = imported(JSON)
    assert [op.type for op in result.ops] == [
        "QuantizeLinear",
        "Partition",
        "Hardmax",
        "Partition",
        "DequantizeLinear",
    ]
    assert sum(op.time_us for op in result.ops) == pytest.approx(
        sum(result.latency_us.rounds[0][1:]) / 2, rel=0.01
    )
    assert {"opaque_partition", "backend_assumed"} <= set(codes(result))


def test_the_csv_alone_adds_up_the_partitions_of_each_inference():
    result = imported(CSV)
    assert result.latency_us.rounds == [[43694 + 58281, 30667 + 31638, 3648 + 25421]]
    assert (len(result.partitions), result.runtime.emulated) == (2, True)
    assert "accelerator_only" in codes(result)


@pytest.mark.parametrize("name", ["compiled.csv", "reloaded.csv"])
def test_the_loading_blocks_tell_how_many_partitions_there_are(tmp_path, name):
    rows = [row for row in (FOLDER / name).read_text().splitlines(keepends=True) if "CYCLES" not in row]
    (tmp_path / name).write_text("".join(rows))
    result = imported(tmp_path / name)
    assert (len(result.partitions), result.latency_us.count, result.level.delivered) == (2, 3, "basic")


@pytest.mark.parametrize("beside", [[], [JSON]], ids=["alone", "with-json"])
def test_a_cut_csv_gives_whole_inferences_only(tmp_path, beside):
    text = CSV.read_text()
    (tmp_path / "cut.csv").write_text(text[: text.rindex("22111")])
    result = imported(tmp_path / "cut.csv", *beside)
    ops = by_name(result.ops)
    assert (ops["conv1"].cycles, ops["conv2"].cycles) == ((395787 + 205589) / 2, (15164408 + 6044187) / 2)
    assert "profile_cut_off" in codes(result)


def test_op_rows_that_do_not_reach_qnns_total_are_flagged(tmp_path):
    rows = [row for row in CSV.read_text().splitlines(keepends=True) if "conv2" not in row]
    (tmp_path / "filtered.csv").write_text("".join(rows))
    assert "op_total_mismatch" in codes(imported(tmp_path / "filtered.csv"))


@pytest.mark.parametrize("other", ["fallback_at_the_end.json", "unnamed.json", "reloaded.json"])
def test_a_json_of_another_session_is_refused(other):
    with pytest.raises(SpecError, match="not from the same session"):
        imported(CSV, FOLDER / other)


def test_the_public_resnet_csv():
    result = imported(public_sample("optrace_resnet50.csv"))
    assert result.latency_us.rounds == [[9308, 5717, 5680, 5613, 5592]]
    assert (len(result.ops), result.runtime.emulated) == (79, False)
    leader = max(result.ops, key=lambda op: op.share or 0)
    assert (leader.name, leader.type, leader.cycles) == (
        "/resnet/embedder/embedder/convolution/Conv",
        "Conv",
        657509,
    )
    assert sum(op.cycles or 0 for op in result.ops) == pytest.approx(3357073, rel=0.01)
    phases = by_name(result.phases)
    assert phases["execute"].time_us / phases["Accelerator (execute)"].time_us == pytest.approx(6, abs=0.2)
    assert phases["finalize"].time_us == 561285
    assert by_name(result.overheads).keys() == {"RPC", "VTCM acquire", "HVX and HMX power-up"}


def test_the_public_qhas_summary():
    result = imported(public_sample("qhas_resnet50.json"))
    assert len(result.ops) == 10
    stem = by_name(result.ops)["/resnet/embedder/embedder/convolution/Conv"]
    assert (round(stem.share, 2), round(stem.details["dominant_path_share"], 2)) == (0.18, 0.09)
    (summary,) = result.accelerator["qhas"]
    assert (round(summary["hmx_utilization"], 3), round(summary["hvx_utilization"], 3)) == (0.835, 0.385)
    assert summary["dram_read_bytes"] == 26634240
    assert "ops_missing" in codes(result)


def test_a_qhas_summary_adds_to_the_ops_of_its_csv():
    result = imported(public_sample("optrace_resnet50.csv"), public_sample("qhas_resnet50.json"))
    stem = by_name(result.ops)["/resnet/embedder/embedder/convolution/Conv"]
    assert (stem.cycles, stem.details["dominant_path_cycles"], result.level.delivered) == (
        657509,
        141990,
        "optrace",
    )


def test_a_qhas_summary_of_another_model_is_refused():
    with pytest.raises(SpecError, match="no op in common"):
        imported(CSV, public_sample("qhas_resnet50.json"))


def test_the_viewers_csv_gives_the_callers_latency_and_a_compose_phase():
    result = imported(FOLDER / "viewer.csv")
    assert (result.runtime.name, result.latency_us.rounds) == ("qnn", [[5000, 3300, 3400]])
    assert [(op.type, op.cycles) for op in result.ops] == [
        ("Input", 950),
        ("Conv", 60500),
        ("Relu", None),
        ("Output", 2050),
    ]
    phases = by_name(result.phases)
    assert (phases["compose"].time_us, phases["finalize"].time_us, phases["execute"].time_us) == (
        3100,
        91000,
        3350,
    )
    assert "profile_cut_off" not in codes(result)


def test_a_qhas_summary_finds_its_own_partition():
    result = imported(JSON, CSV, FOLDER / "viewer_qhas.json")
    (summary,) = result.accelerator["qhas"]
    assert (summary["partition"], summary["hvx_utilization"]) == (1, 0.25)
    assert {op.partition for op in result.ops if "dominant_path_cycles" in op.details} == {1}
    assert by_name(result.ops)["conv1"].type == "Conv2d"
