"""Profiles of the kinds that public bug reports show. Those named after a version were written by it."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.onnxruntime.recorded import CSV, by_name, event, write_profile

FOLDER = Path(__file__).parents[1] / "fixtures/field_reports"
USUAL = {"profiled_latency", "accelerator_only"}


def text(name):
    return (FOLDER / name).read_text()


def sample(name):
    return import_profiles([FOLDER / name]).measurements


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "profile"
        path.write_text(content) if isinstance(content, str) else write_profile(path, content)
        return import_profiles([path]).measurements

    return load


def said(result):
    return {notice.code: notice.message for notice in result.warnings if notice.code not in USUAL}


def times(result):
    return [(op.name, op.time_us) for op in result.ops]


@pytest.mark.parametrize(
    ("name", "backend", "warning"),
    [
        ("litert_gpu_failed.txt", "cpu", "GPU delegate took none of the model, so these times are the CPU's"),
        ("litert_external_unused.txt", "cpu", "took none of the model, so these times are the CPU's"),
        ("litert_partial_no_ops.txt", "nnapi", "in 12 delegate kernels, and the rest ran on the CPU"),
        ("litert_external_no_ops.txt", "delegate", None),
    ],
)
def test_a_log_without_op_tables_names_the_backend_that_ran(load, name, backend, warning):
    result = sample(name)
    assert (result.runtime.backend, result.latency_us.mean) == (backend, 9000)
    assert list(said(result)) == ["cpu_fallback"] * bool(warning)
    assert load(text(name).replace(" delegate", "\u00a0delegate")) == result
    assert not warning or warning in said(result)["cpu_fallback"]


APPLIED = "Explicitly applied {} delegate, and the model graph will be completely executed by the delegate."
REPLACED = "VERBOSE: Replacing {} out of 9 node(s) with delegate ({}) node, yielding 1 partitions."


@pytest.mark.parametrize(
    ("lines", "backend", "codes"),
    [
        (["Use gpu: [1]"], None, ["placement_unproven"]),
        (["Use gpu : [1]", "Applied GPU delegate."], "gpu", []),
        (["Use gpu: [1]", REPLACED.format(9, "LITERT_CL")], "gpu", []),
        (["Use gpu: [1]", REPLACED.format(4, "LITERT_CL")], "gpu", ["cpu_fallback"]),
        ([REPLACED.format(4, "TfLiteXNNPackDelegate")], "cpu", []),
        (["Use Hexagon: [1]", "Could not create Hexagon delegate: no libraries"], "cpu", ["cpu_fallback"]),
        (["External delegate path: [/gpu/libQnnTFLiteDelegate.so]", APPLIED.format("EXTERNAL")], "qnn", []),
        (["External delegate path : []", "Use gpu : [0]"], "cpu", []),
        (
            ["Use gpu: [1]", "GPU acceleration is unsupported on this platform.", APPLIED.format("XNNPACK")],
            "xnnpack",
            ["cpu_fallback"],
        ),
        (
            [REPLACED.format(9, "TfLiteGpuDelegateV2"), "ERROR: Restored original execution plan after it."],
            "cpu",
            ["cpu_fallback"],
        ),
    ],
)
def test_only_the_logs_own_word_proves_a_delegate(load, lines, backend, codes):
    log = text("litert_gpu_failed.txt")
    result = load("\n".join([*lines, log[log.index("Initialized session") :]]))
    assert (result.runtime.backend, list(said(result))) == (backend, codes)


def test_op_tables_without_the_gpu_are_not_shown_as_the_gpus(load):
    result = load(text("litert_gpu_failed.txt") + text("litert_csv_tab_in_name.csv"))
    assert (result.runtime.backend, len(result.fallbacks)) == ("cpu", 3)


@pytest.mark.parametrize("name", ["litert_csv_tab_in_name.csv", "litert_csv_no_spaces.csv"])
def test_litert_csvs_give_the_names_of_the_printed_table(name):
    assert times(sample(name)) == [
        ("Convolution (NHWC, F32) IGEMM #0", 600),
        ("Clamp (NC) #1", 100),
        ("out", 300),
    ]


@pytest.mark.parametrize(("old", "new"), [(",", "\t"), (",name", ",note,name")])
def test_a_litert_csv_with_other_columns_is_refused(load, old, new):
    with pytest.raises(SpecError, match="other columns or separators"):
        load(text("litert_csv_no_spaces.csv").replace(old, new))


def test_a_gpu_node_takes_the_time_of_its_kernels(load):
    result = sample("ort_gpu_kernels.json")
    assert (result.latency_us.median, said(result)) == (8200, {})
    assert times(result) == [("small", 10), ("big", 8000)]
    assert all(op.details["gpu_kernel_time"] for op in result.ops)
    events = json.loads(text("ort_gpu_kernels.json"))
    twice = [each for each in events for _ in range(1 + (each["name"] == "add_k"))]
    for each in twice:
        each["args"].pop("parent_name", None)
    assert times(load(json.dumps(twice))) == [("small", 20), ("big", 8000)]


def test_launch_times_are_called_so(load):
    events = [each for each in json.loads(text("ort_gpu_kernels.json")) if each["cat"] != "Kernel"]
    warnings = said(load(json.dumps(events)))
    assert list(warnings) == ["launch_times", "low_op_coverage"]
    assert "60.0 µs of an inference of 8.20 ms" in warnings["low_op_coverage"]


def test_webgpu_dispatches_are_dealt_to_inferences_only_if_they_divide_evenly(load):
    runs = [
        line
        for start in (0, 1000)
        for line in (
            event("c", start + 1, 5, "Conv", provider="WebGpuExecutionProvider"),
            event("model_run", start, 900),
        )
    ]
    dispatches = [event("c&Conv&Program", 0, dur).replace("Session", "Api") for dur in (1, 2, 300, 400)]
    assert times(load(runs + dispatches)) == [("c", 700)]
    uneven = load(runs + dispatches[1:])
    assert (times(uneven), list(said(uneven))) == ([("c", 5)], ["launch_times"])


def test_a_comma_after_the_last_shape_is_passed_over():
    result = sample("ort_1.11.0_comma_in_shapes.json")
    assert result.latency_us.rounds == [[54016, 162, 103]]
    assert times(result) == [("MatMul_0", 36.5), ("Sigmoid_1", 10), ("MatMul_2", 45.5), ("Tanh_3", 8.5)]
    assert result.ops[0].details["inputs"] == [{"dtype": "float", "shape": [128, 128]}]


def test_unnamed_nodes_of_one_type_stay_apart():
    assert times(sample("ort_1.2.0_unnamed_nodes.json")) == [
        ("MatMul_0", 55987),
        ("Sigmoid_1", 30.5),
        ("MatMul_2", 53594.5),
        ("Tanh_3", 45),
    ]


def test_unnamed_nodes_in_a_loop_are_the_same_in_each_turn(load):
    def turn(start):
        yield event("", start + 1, 5, "Add", index="")
        yield event("", start + 10, 7, "Add", index="")
        yield event("SequentialExecutor::Execute", start, 20)

    events = [*turn(10), *turn(40), event("", 5, 60, "Loop", index=""), event("model_run", 0, 99)]
    assert times(load(events)) == [("Add_0", 10), ("Add_1", 14), ("Loop_0", 36)]


def test_a_profile_without_providers_has_no_backend():
    result = sample("ort_no_provider.json")
    assert (result.latency_us.rounds, result.runtime.backend, said(result)) == ([[436, 436]], None, {})
    assert [(op.type, op.time_us, op.backend) for op in result.ops] == [
        ("Conv", 300, "unknown"),
        ("Relu", 20, "unknown"),
        ("Conv", 100, "unknown"),
    ]


@pytest.mark.parametrize("name", ["ort_1.12.1_two_sessions_one_file.json", "ort_overwritten.json"])
def test_a_file_that_two_sessions_wrote_is_refused_as_such(name):
    with pytest.raises(SpecError, match="two sessions wrote this one file"):
        sample(name)


def test_wherever_the_shorter_session_ends_nothing_of_the_longer_is_read(load):
    short = text("ort_overwritten.json").partition("\n]\n")[0] + "\n]\n"
    longer = text("ort_gpu_kernels.json")
    for start in [*range(300, 600), *range(len(longer) - 150, len(longer), 7)]:
        try:
            result = load(short + longer[start:])
        except SpecError as error:
            assert "two sessions" in error.message
        else:
            assert (result.latency_us.rounds, times(result)) == ([[912, 912]], [("z", 900)])


def test_old_perf_test_output_is_read(load):
    result = sample("perf_test_no_space.txt")
    assert (result.latency_us.mean, result.latency_us.count, result.load_us.cold) == (20000, 100, 250000)
    assert said(result) == {}
    oldest = load("Total time cost:2\nTotal iterations:100\nAverage time cost:20 ms\n")
    assert oldest.latency_us == result.latency_us


def cycles(result):
    return [op.cycles for op in result.ops], by_name(result.ops)["conv_a"].share


@pytest.mark.parametrize("quote", ['"', ""])
def test_rows_below_the_ops_are_not_ops(load, quote):
    result = load(text("qnn_viewer_linting.csv").replace('"', quote))
    assert (result.latency_us.rounds, said(result)) == ([[3000, 2000, 2200]], {})
    assert cycles(result) == ([1000, 7000, 2000], pytest.approx(0.7))


def test_the_viewers_text_gives_averages(load):
    result = sample("qnn_viewer_text.txt")
    latency = result.latency_us
    assert (latency.mean, latency.median, latency.count, latency.rounds) == (3000, None, None, [])
    assert (cycles(result), said(result)) == (([1000, 7000, 2000], pytest.approx(0.7)), {})
    linted = text("qnn_viewer_text.txt").replace("7000 cycles", "7000 cycles\n  Overlap time: 9 cycles")
    longer = load(linted + "Execute Stats (Min):\n NetRun: 2800 us\nExecute Stats (Max):\n NetRun: 9000 us\n")
    assert (longer.ops, longer.latency_us.mean, longer.latency_us.min) == (result.ops, 3000, 2800)


def test_no_cut_of_the_viewers_text_changes_a_number(load):
    whole = text("qnn_viewer_text.txt")
    for length in range(0, len(whole), 5):
        with suppress(SpecError):
            assert load(whole[:length]) == load(whole)


def test_named_graphs_that_do_not_take_turns_keep_their_own_times(load):
    result = sample("qnn_viewer_two_graphs.csv")
    assert result.accelerator["graphs"] == [
        {"name": "prefill", "partition": 0, "executions": 1, "time_us": 9000},
        {"name": "decode", "partition": 1, "executions": 4, "time_us": 2000},
    ]
    assert result.latency_us is None
    assert "prefill once, 9.00 ms; decode 4 times, 2.00 ms" in said(result)["several_graphs"]
    three = load(text("qnn_viewer_two_graphs.csv").partition("4,EXECUTE")[0])
    assert (three.latency_us, list(said(three))) == (None, ["several_graphs"])


@pytest.mark.parametrize("path", [FOLDER / "qnn_viewer_linting.csv", CSV], ids=["viewer", "provider"])
def test_a_csv_cut_in_its_first_execution_is_called_cut(load, path):
    whole = path.read_text()
    with pytest.raises(SpecError, match="cut off before its first inference ends"):
        load(whole[: whole.index("Output OpId")])
