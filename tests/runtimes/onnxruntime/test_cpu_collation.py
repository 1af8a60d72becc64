"""Against sessions of the real ONNX Runtime."""

import json
from statistics import median

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from opfarm.formats.source import Source
from opfarm.runtimes.onnxruntime.collation.breakdown import collate_onnxruntime
from opfarm.runtimes.onnxruntime.profile import read_ort_profile
from tests.fixtures.onnxruntime.make_fixtures import node, record, save_model
from tests.fixtures.onnxruntime.recorded import (
    MODEL,
    by_name,
    codes,
    collate,
    event,
    model_nodes,
    write_profile,
)


def subgraph(nodes, inputs, outputs):
    kinds = {"turn": TensorProto.INT64, "go": TensorProto.BOOL, "go_on": TensorProto.BOOL}

    def slots(names):
        return [
            helper.make_tensor_value_info(n, kinds.get(n, TensorProto.FLOAT), [] if n in kinds else None)
            for n in names
        ]

    return helper.make_graph(nodes, outputs[-1], slots(inputs), slots(outputs))


@pytest.fixture
def looping_model(tmp_path):
    """Three unnamed Sin nodes at three depths, and two nodes named `twin`."""
    branches = {
        "then_branch": subgraph([node("Sin", ["v"], ["then"])], [], ["then"]),
        "else_branch": subgraph([node("Cos", ["v"], ["else"])], [], ["else"]),
    }
    body = [
        node("Identity", ["go"], ["go_on"]),
        node("Sin", ["v"], ["s"]),
        node("If", ["go"], ["chosen"], "choice", **branches),
        node("Add", ["s", "chosen"], ["next"], "twin"),
    ]
    nodes = [
        node("Sin", ["x"], ["a"]),
        node(
            "Loop",
            ["turns", "yes", "a"],
            ["b"],
            "loop",
            body=subgraph(body, ["turn", "go", "v"], ["go_on", "next"]),
        ),
        node("Add", ["b", "x"], ["y"], "twin"),
    ]
    return save_model(tmp_path / "loop.onnx", nodes, {"turns": np.int64(4), "yes": np.bool_(True)})


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_control_flow_is_counted_once_and_no_node_is_merged(looping_model, tmp_path, mode):
    executor = getattr(onnxruntime.ExecutionMode, mode)
    record(
        looping_model, tmp_path / "run", adjust=lambda options: setattr(options, "execution_mode", executor)
    )
    breakdown = collate(tmp_path / "run", backend="cpu", model_nodes=model_nodes(looping_model))
    ops = by_name(breakdown.ops)
    assert sorted(op.type for op in ops.values()) == [
        "Add",
        "Add",
        "Identity",
        "If",
        "Loop",
        "Sin",
        "Sin",
        "Sin",
    ]
    assert len({op.partition for op in ops.values()}) == len(ops)
    assert all(op.type in breakdown.partitions[op.partition].op_type_counts for op in ops.values())

    events = json.loads((tmp_path / "run.json").read_text())
    loop_us = median([e["dur"] for e in events if e["name"] == "loop_kernel_time"][1:])
    inside = [op for op in ops.values() if op.name == "loop" or "inside" in op.details]
    assert sum(op.time_us for op in inside) == loop_us
    twins = [e["dur"] for e in events if e["name"] == "twin_kernel_time"]
    assert ops["twin"].time_us == median([twins[9], twins[14]])
    assert ops["loop/twin"].time_us == median([sum(twins[5:9]), sum(twins[10:14])])


def test_a_convolution_that_was_fused_and_renamed_keeps_its_name_and_partition(tmp_path):
    nodes = [
        node("Conv", ["x", "w"], ["a"], "first", pads=[1] * 4),
        node("Relu", ["a"], ["b"], "relu"),
        node("Conv", ["b", "w"], ["y"], "second", pads=[1] * 4),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, {"w": np.ones((16, 16, 3, 3), np.float32)}, (1, 16, 8, 8))
    record(model, tmp_path / "run")
    breakdown = collate(tmp_path / "run", backend="cpu", model_nodes=model_nodes(model))
    convolutions = [op for op in breakdown.ops if op.type == "Conv"]
    assert [op.name for op in convolutions] == ["first", "second"]
    assert [breakdown.partitions[op.partition].nodes[0].name for op in convolutions] == ["first", "second"]
    assert None not in [op.partition for op in breakdown.ops]
    assert (breakdown.fallbacks, breakdown.warnings) == ([], [])


def test_a_session_that_fell_wholly_to_the_cpu_shows_no_accelerator(tmp_path):
    record(MODEL, tmp_path / "run")
    breakdown = collate(tmp_path / "run", backend="qnn-gpu", model_nodes=model_nodes(MODEL))
    assert {part.backend for part in breakdown.partitions} == {"cpu"}
    assert {"conv1", "odd_one", "conv2", "gap", "flat", "fc"} <= by_name(breakdown.fallbacks).keys()
    assert not any(fallback.splits_graph for fallback in breakdown.fallbacks)
    assert codes(breakdown) == ["cpu_fallback"]


def test_an_op_time_is_the_median_without_the_first_inference(tmp_path):
    events = []
    for number, time_us in enumerate([900, 10, 50, 20]):
        events.append(event("always", number * 1000 + 1, time_us, "Relu"))
        events += [event("at_first", 950, 40, "Sin", index=1)] * (number == 0)
        events.append(event("model_run", number * 1000, 999))
    profile = read_ort_profile(Source(write_profile(tmp_path / "p.json", events)))
    ops = collate_onnxruntime(backend="cpu", profile=profile).ops
    assert [(op.time_us, op.details.get("inferences_run")) for op in ops] == [(20, None), (0, 1)]
