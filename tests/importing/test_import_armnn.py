"""Expected values are read from the files with `json`, or are those that the test put in them."""

import gzip
import json
import re
from contextlib import suppress
from statistics import median

import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.armnn import FOLDER

DETAILED = (FOLDER / "armnn_23.08_details.json").read_text()
OLD = (FOLDER / "armnn_20.08.json").read_text()
NEON = (FOLDER / "tiny_cpuacc.json").read_text()
SPLIT = (FOLDER / "split_cpuacc.json").read_text()
EVERY = {path.name: path.read_text() for path in sorted(FOLDER.glob("*.json"))}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("armnn") / "profile"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_profiles([path]).measurements

    return load


def child(event, start):
    return next(value for key, value in event.items() if key.startswith(start))


def steady(event):
    return median(child(event, "Wall clock time_")["raw"][1:])


def inference(text):
    return child(json.loads(text)["ArmNN"], "inference_measurements")


def codes(result):
    return {notice.code for notice in result.warnings} - {"profiled_latency"}


def measurement(*raw, unit="us"):
    return {"type": "Measurement", "raw": raw, "unit": unit}


def profile_of(name, measurements):
    """One workload, in the layout of 20.08 and later."""
    workload = {"type": "Event", **{f"{key}_#3": measurement(*raw) for key, raw in measurements.items()}}
    clock = measurement(900, 900, 900)
    execute = {"type": "Event", "Wall clock time_#2": clock, f"{name}_#3": workload}
    whole = {"type": "Event", "Wall clock time_#1": clock, "Execute_#2": execute}
    return json.dumps({"ArmNN": {"inference_measurements_#1": whole}}, indent="\t")


def test_the_three_convolutions_have_details(load):
    first, depthwise, pointwise = (op for op in load(DETAILED).ops if op.details)
    assert [op.type for op in (first, depthwise, pointwise)] == [
        *("Convolution2d", "DepthwiseConvolution2d", "Convolution2d")
    ]
    assert first.details == {
        "inputs": [{"shape": shape, "dtype": "Float32"} for shape in ([1, 32, 32, 3], [8, 3, 3, 3], [8])],
        "outputs": [{"shape": [1, 32, 32, 8], "dtype": "Float32"}],
        "weights": {"shape": [8, 3, 3, 3], "dtype": "Float32"},
        "bias": {"shape": [8], "dtype": "Float32"},
        "padding": [1, 1, 1, 1],
        "stride": [1, 1],
        "dilation": [1, 1],
        "bias_enabled": True,
        "data_layout": "NHWC",
    }
    assert depthwise.details["weights"]["shape"] == [1, 3, 3, 8]
    assert pointwise.details["padding"] == [0, 0, 0, 0]


def test_a_profile_has_three_profiled_inferences_on_cpuref(load):
    result = load(DETAILED)
    assert (result.runtime.name, result.runtime.backend) == ("armnn", "cpuref")
    assert result.latency_us.rounds == [[2173.934, 2050.841, 2000.615]]
    assert result.latency_us.profiled
    assert [(p.backend, p.native_backend, len(p.nodes)) for p in result.partitions] == [
        ("cpuref", "CpuRef", 8)
    ]
    assert (result.fallbacks, codes(result)) == ([], set())


def test_op_times_leave_out_the_first_inference(load):
    softmax = load(DETAILED).ops[-1]
    assert (softmax.name, softmax.time_us) == ("Softmax:0:7", pytest.approx((2.934 + 2.334) / 2))


def test_loading_is_split_into_its_steps(load):
    phases = {(phase.parent, phase.name): phase.time_us for phase in load(DETAILED).phases}
    assert (phases[None, "optimize"], phases[None, "load"]) == (584.893, 339.987)
    assert phases["load", "LoadNetwork_CreateWorkloads"] == 242.452
    assert phases["optimize", "Optimizer_Pass"] == pytest.approx(10.946 + 7.562 + 15.763 + 1.192)


def test_layers_without_names_are_numbered_by_type(load):
    ops = load(OLD).ops
    assert [op.name for op in ops[:4]] == [
        *("Convolution2d #1", "Activation #1", "DepthwiseConvolution2d #1", "Convolution2d #2")
    ]
    assert (len(ops), any(op.details for op in ops)) == (9, False)


@pytest.mark.parametrize("name", EVERY)
def test_ops_and_overheads_add_up_to_the_runtimes_own_total(load, name):
    result, total = load(EVERY[name]), steady(inference(EVERY[name]))
    counted = sum(each.time_us for each in [*result.ops, *result.overheads])
    assert 0.9 * total < counted <= total
    assert sum(op.share for op in result.ops) == pytest.approx(1)
    assert not any(re.search("Constant|Copy", op.name + op.type) for op in result.ops)


def test_neon_kernels_lie_inside_their_op(load):
    op = load(NEON).ops[0]
    event = child(child(inference(NEON), "Execute"), "fused-Conv2D")
    assert (op.backend, op.time_us, op.details["convolution_method"]) == ("cpuacc", steady(event), "GEMM")
    transpose, _, im2col, _ = op.details["kernels"]
    assert im2col == {
        "name": "CpuIm2ColKernel",
        "time_us": median(child(event, "NeonKernelTimer/2")["raw"][1:]),
    }
    once = child(event, "NeonKernelTimer/0")["raw"][0]
    assert transpose == {"name": "CpuTransposeKernel", "time_us": None, "first_inference_us": once}


def test_a_layer_on_cpuref_between_cpuacc_layers_is_a_fallback_with_the_logs_reason(load):
    result = load((FOLDER / "split_cpuacc.log").read_text() + SPLIT)
    assert [(p.backend, len(p.nodes)) for p in result.partitions] == [
        ("cpuacc", 1),
        ("cpuref", 1),
        ("cpuacc", 3),
    ]
    assert [op.partition for op in result.ops] == [0, 1, 2, 2, 2]
    (fallback,) = result.fallbacks
    assert (fallback.name, fallback.splits_graph, fallback.time_us) == (
        "ReverseV2:0:1",
        True,
        result.ops[1].time_us,
    )
    assert fallback.reason == "CpuAcc has no ReverseV2 layer for Float32"
    assert (result.runtime.backend, codes(result)) == ("cpuacc", {"cpu_fallback"})


@pytest.mark.parametrize(
    ("kernel", "time_us", "kernel_us", "warnings"),
    [
        ((0, 0, 0), 50, None, {"gpu_timers_missing"}),
        ((30, 30, 30), 50, 30, set()),
        ((700, 400, 600), 500, 500, set()),
    ],
)
def test_a_gpu_op_lasts_as_long_as_its_wall_clock_or_its_kernels(load, kernel, time_us, kernel_us, warnings):
    timers = {"OpenClKernelTimer/0: gemm GWS[8,8,1]": kernel, "Wall clock time": (90, 40, 60)}
    result = load(profile_of("ClConvolution2dWorkload_Execute", timers))
    (op,) = result.ops
    assert (op.backend, op.time_us, codes(result)) == ("gpuacc", time_us, warnings)
    assert op.details["kernels"] == [{"name": "gemm GWS[8,8,1]", "time_us": kernel_us}]


def test_a_timestamp_that_an_old_release_filed_as_a_wall_clock_is_put_back(load):
    shifted = {
        "NeonKernelTimer/0: NEWeightsReshapeKernel": (500, 70, 80),
        "NeonKernelTimer/1: NEGEMMKernel": (90, 100, 120),
        "Wall clock time": (600, 9e8, 9e8),
        "Wall clock time (Start)": (9e8, 9e8, 9e8),
        "Wall clock time (Stop)": (9e8,),
    }
    (op,) = load(profile_of("NeonConvolution2dWorkload_Execute", shifted)).ops
    assert (op.time_us, [kernel["time_us"] for kernel in op.details["kernels"]]) == (110, [None, 75])


def test_the_oldest_dialect_keeps_repeated_keys_and_survives_garbage(load):
    def event(name, time, inner=b""):
        return b'"%s": {\n"raw": [\n%f\n],\n"unit": "ms",\n%s}\n' % (name, time, inner)

    garbage = event(b'NeonKernelTimer/0: \xa0b"\\\n\x01\xffU', 1.5)
    layers = event(b"CopyMemGeneric_Execute", 0.5) + event(
        b"NeonConvolution2dFloat32Workload_Execute", 2, garbage
    )
    layers += event(b"NeonConvolution2dFloat32Workload_Execute", 4)
    result = load(
        b'{\n"ArmNN": {\n%s}\n}\n'
        % event(b"inference_measurements", 7, event(b"layer_measurements", 6.9, layers))
    )
    assert [(op.name, op.time_us) for op in result.ops] == [
        ("Convolution2d #1", 2000),
        ("Convolution2d #2", 4000),
    ]
    assert result.ops[0].details["kernels"] == [{"name": "unreadable", "time_us": 1500}]
    assert result.latency_us.median == 7000


@pytest.mark.parametrize(
    "kept",
    [
        lambda text: re.sub(r"([}\]\"]),\n", r"\1\n", text),
        lambda text: re.sub(r"([}\]\"0-9])\n(\s*[}\]])", r"\1,\n\2", text),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: (
            "{ not the profile }\n" * 20_000 + text + "\x1b[32mInfo: Shutdown time: 1.30 ms.\x1b[0m\n"
        ),
    ],
    ids=["no commas", "trailing commas", "one line", "sorted", "PowerShell", "gzip", "after a long log"],
)
def test_a_profile_gives_the_same_result_however_it_was_kept(load, kept):
    assert load(kept(NEON)) == load(NEON)


def test_a_profile_longer_than_one_read_is_whole(load):
    padded = NEON.replace("\n", "\n" + " " * 60).replace('"Graph":[', '"Graph":[' + " " * 600_000)
    assert load(padded) == load(NEON)


def test_a_profile_inside_execute_networks_output_has_its_version(load):
    before = "Info: ArmNN v33.0.0\nInfo: Initialization time: 0.31 ms.\nInfo: Execution time: 2.17 ms.\n"
    result = load(f"{before}{DETAILED}output: 0.094688 0.109212\nInfo: Inference time: 2.00 ms\n")
    assert (result.runtime.version, result.ops) == ("33.0.0", load(DETAILED).ops)


def test_of_profiles_printed_after_each_inference_the_last_has_them_all(load):
    first = re.sub(r"([0-9]),\n[^\]]*\]", r"\1]", OLD)
    assert load(first).latency_us.count == 1
    assert load(f"{first}Info: Inference time: 8.48 ms\n{OLD}") == load(OLD)
    assert codes(load(OLD + OLD[:5000])) == {"profile_cut_off"}
    assert load(OLD + OLD[:5000]).ops == load(OLD).ops


def test_profiles_of_different_networks_are_not_mixed(load):
    result = load(NEON + DETAILED)
    assert (result.ops, codes(result)) == (load(DETAILED).ops, {"several_profiles"})


def test_a_cut_profile_gives_the_layers_before_the_cut(load):
    result = load(DETAILED[: DETAILED.index("342.36") + 2])
    assert [op.name for op in result.ops] == ["Conv2D:0:0", "Conv2D:0:0:RELU"]
    assert (result.latency_us, codes(result)) == (load(DETAILED).latency_us, {"profile_cut_off"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DETAILED[:6000], "cut off before the first inference"),
        (DETAILED[: DETAILED.index('],\n\t\t"optimize')] + "]}}", "no inference in it"),
        (DETAILED.replace("921.936000", "Warning: low memory"), r"cannot be read .*\(line 10[0-9][0-9]\)"),
        (DETAILED.replace("921.936000", "-921.936000"), "not a time"),
        (DETAILED.replace("921.936000", "9e999"), "impossible number"),
        (DETAILED.replace('"us"', '"ticks"'), "unknown unit 'ticks'"),
        ('{"ArmNN": {' + '"a": {' * 100_000, "deeper than the limit of 64"),
    ],
    ids=["cut", "details only", "mixed", "negative", "infinite", "unit", "deep"],
)
def test_what_cannot_be_trusted_is_refused_with_its_cause(load, content, cause):
    with pytest.raises(SpecError, match=cause):
        load(content)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(strategies.integers(NEON.index("PrepareInputs"), len(NEON) - 8))
def test_no_cut_changes_a_number(load, length):
    whole, cut = load(NEON), load(NEON[:length])
    assert "profile_cut_off" in codes(cut)
    assert [(op.name, op.time_us, op.details) for op in cut.ops] == [
        (op.name, op.time_us, op.details) for op in whole.ops[: len(cut.ops)]
    ]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    strategies.integers(0, len(NEON)),
    strategies.integers(0, 300),
    strategies.text('{}[]",:\n\\ 019.e-_#', max_size=6),
)
def test_a_damaged_profile_is_read_or_refused(load, start, length, inserted):
    with suppress(SpecError):
        result = load(NEON[:start] + inserted + NEON[start + length :])
        assert len({op.name for op in result.ops}) == len(result.ops)
