"""Real kinds of ONNX model, through `opfarm run` on this machine."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from opfarm.models.demo import squeezenet
from tests import networks
from tests.lab.packages import wheel
from tests.user import QUICK, artifact, codes


def output(result, dtype, index=0):
    return np.fromfile(artifact(result, f"round-1/output-{index}.bin"), dtype)


def test_dims_are_fixed_in_the_graph_and_a_default_is_stated(cli, tmp_path):
    graph = "g (float[batch, length, ?] x) => (int64[3] shape) { shape = Shape(x) }"
    model = networks.save(tmp_path / "m.onnx", graph)

    result = cli.json("run", model, "--dim", "length=7", "--dim", "x:2=5", *QUICK)

    assert output(result, np.int64).tolist() == [1, 7, 5]
    assert result["ops"] == [], "with every dimension known, Shape folds into a constant"
    assert result["dims"] == {"batch": 1, "length": 7, "x:2": 5}
    (notice,) = (warning for warning in result["warnings"] if warning["code"] == "dim_defaulted")
    assert "batch" in notice["message"] and "length" not in notice["message"]


def test_every_common_dtype_is_fed(cli, tmp_path):
    types = [
        "float",
        "float16",
        "bfloat16",
        "double",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "bool",
        "string",
    ]
    ends = [", ".join(f"{kind}[2] {side}{kind}" for kind in types) for side in ("in_", "out_")]
    body = "\n".join(f"out_{kind} = Identity(in_{kind})" for kind in types)
    model = networks.save(tmp_path / "m.onnx", f"g ({ends[0]}) => ({ends[1]}) {{ {body} }}")

    result = cli.json("run", model, *QUICK)

    named = {"float": "float32", "double": "float64"}
    assert [found["dtype"] for found in result["outputs"]] == [named.get(kind, kind) for kind in types]
    assert len(result["ops"]) == len(types) and not result["warnings"]


def test_the_users_arrays_reach_the_model_and_set_its_dims(cli, tmp_path):
    model = networks.save(tmp_path / "m.onnx", "g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    np.savez(tmp_path / "both.npz", b=np.array([1, 2, 3], "f"), a=np.array([10.0, 20, 30]))

    result = cli.json("run", model, "--input", tmp_path / "both.npz", *QUICK)

    assert output(result, np.float32).tolist() == [9, 18, 27]
    assert (result["dims"], codes(result)) == ({"n": 3}, {"input_converted"})


def test_an_ort_file_runs_with_token_ids_in_range(cli, tmp_path):
    graph = "g (int64[1, n] tokens) => (float[1, n, 4] y) { y = Gather(table, tokens) }"
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(networks.save(tmp_path / "m.onnx", graph, table=(3, 4)), options)

    result = cli.json("run", tmp_path / "m.ort", "--dim", "n=200", *QUICK)

    assert [(op["name"], op["type"]) for op in result["ops"]] == [("y", "Gather")]
    assert len(np.unique(output(result, np.float32).reshape(200, 4), axis=0)) == 3


def test_ops_inside_a_loop_are_not_counted_twice(cli, tmp_path):
    graph = """g (float[96, 96] x) => (float[96, 96] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[96, 96] v) => (bool on, next) {
            on = Identity(go)
            product = MatMul(v, w)
            next = Tanh(product)
        }>
    }"""
    model = networks.save(tmp_path / "m.onnx", graph, trips=np.array(20), w=(96, 96))

    result = cli.json("run", model, "--rounds", 1, "--iterations", 1, "--threads", 1)

    events = json.loads(artifact(result, "profile/profile.json").read_text())
    whole_loop_us = [event["dur"] for event in events if event["args"].get("op_name") == "Loop"][-1]
    assert {"MatMul", "Tanh"} <= {op["type"] for op in result["ops"]}
    assert sum(op["time_us"] for op in result["ops"]) == pytest.approx(whole_loop_us)


def test_a_real_network_gives_a_report_of_all_the_headline_figures(cli):
    report = cli("run", squeezenet(), "--rounds", 3, "--iterations", 2, "--warmup", 0).stdout

    for text in ("median", "95% interval", "p99", "cold", "peak", "Time by op type", "Costliest ops", "Conv"):
        assert text in report


def test_nan_in_an_output_is_flagged(cli, tmp_path):
    model = networks.save(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { m = Neg(x)\n y = Sqrt(m) }")

    result = cli.json("run", model, *QUICK)

    assert "non_finite_output" in codes(result)
    assert (result["outputs"][0]["verdict"], result["outputs"][0]["non_finite"]) == ("non_finite", 4)


def test_a_model_that_the_runtime_refuses_fails_once_as_a_bad_model(cli, tmp_path):
    network = networks.parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    network.graph.node[0].op_type = "Teleport"
    onnx.save(network, tmp_path / "m.onnx")

    result = cli.json("run", tmp_path / "m.onnx", code=1)

    assert (result["error"]["kind"], result["attempts"]) == ("model", 1)
    assert "Teleport" in result["error"]["message"]


def test_an_onnx_runtime_before_1_24_gets_its_placement_from_the_profile(cli, model):
    cli("bundle", "add", "old", wheel("onnxruntime==1.20.1"))

    result = cli.json("run", model, "--bundle", "old", "--level", "off", *QUICK)

    assert (result["runtime"]["version"], result["runtime"]["bundle"]) == ("1.20.1", "old")
    placed = {node["name"]: node["type"] for part in result["partitions"] for node in part["nodes"]}
    assert placed == networks.CLASSIFIER_OPS
    assert {part["backend"] for part in result["partitions"]} == {"cpu"}
    assert result["level"]["delivered"] == "off"


def test_the_system_bundle_is_the_devices_own_library(cli, model, tmp_path, monkeypatch):
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")

    result = cli.json("run", model, "--bundle", "system", *QUICK)

    assert (result["runtime"]["bundle"], result["runtime"]["version"]) == ("system", onnxruntime.__version__)
    assert "libraries" not in result["pushed_bytes"]


def test_a_provider_that_the_build_lacks_is_a_failure_not_a_cpu_figure(cli, model):
    result = cli.json("run", model, "--backend", "NnapiExecutionProvider", code=1)

    assert (result["runtime"]["backend"], result["latency_us"]) == ("nnapi", None)


@pytest.mark.parametrize("runner", ["python", "native"])
def test_sequences_and_four_bit_inputs_are_generated_or_given(cli, tmp_path, runner):
    graph = """g (seq(float[2]) made, seq(int64[?]) given, seq(string[2]) words, int4[5] q, uint4[99] noise)
        => (float[?] a, int64[?] b, string[2] c, float[5] d, float[99] e) {
        a = ConcatFromSequence<axis = 0>(made)
        b = ConcatFromSequence<axis = 0>(given)
        c = SequenceAt(words, one)
        d = DequantizeLinear(q, scale)
        e = DequantizeLinear(noise, scale)
    }"""
    network = networks.parse(graph, scale=np.array(1, "f"), one=np.array(1))
    network.ir_version, network.opset_import[0].version = 10, 21
    onnx.save(network, tmp_path / "m.onnx")
    words, q = [["a", "bb"], ["ccc", ""]], np.array([-8, 7, 0, -1, 3], np.int8)
    np.savez(tmp_path / "in.npz", given=[[1, 2, 3], [4, 5, 6]], words=words, q=q)
    flags = ("--input", tmp_path / "in.npz", "--dim", "made:length=3", "--runner", runner)

    result = cli.json("run", tmp_path / "m.onnx", *flags, *QUICK)

    assert len(set(output(result, np.float32, 0))) == 6
    assert output(result, np.int64, 1).tolist() == [1, 2, 3, 4, 5, 6]
    assert output(result, np.uint8, 2).tobytes() == b"ccc\0\0"
    assert output(result, np.float32, 3).tolist() == q.tolist()
    assert set(output(result, np.float32, 4)) == set(range(16))
