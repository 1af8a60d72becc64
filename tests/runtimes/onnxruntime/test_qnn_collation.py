import platform

import pytest

from opfarm.runtimes.onnxruntime.collation.breakdown import collate_onnxruntime
from opfarm.runtimes.onnxruntime.collation.names import backend_of
from opfarm.runtimes.onnxruntime.qnn_log import read_refusals
from opfarm_protocol.base import Node
from tests.fixtures.onnxruntime.make_fixtures import record
from tests.fixtures.onnxruntime.recorded import (
    FOLDER,
    MODEL,
    by_name,
    codes,
    collate,
    model_nodes,
    placement,
    public_sample,
    qnn_csv,
)

NODES = model_nodes(MODEL)
REFUSALS = read_refusals((FOLDER / "compiled.log").read_text())


@pytest.fixture(scope="module")
def detailed():
    return collate("qnn_two_partitions", model_nodes=NODES, refusals=REFUSALS)


def phase_times(phases, name):
    return [(phase.partition, phase.time_us) for phase in phases if phase.name == name]


def test_qnn_ops_have_the_models_names_and_types_and_cycles_but_no_time(detailed):
    ops = by_name(detailed.ops)
    conv = ops["conv2"]
    assert (conv.type, conv.backend, conv.partition, conv.time_us, conv.cycles) == (
        "Conv",
        "qnn-htp",
        1,
        None,
        6044187,
    )
    assert conv.details["runtime_name"] == "conv2_token_7"
    assert (ops["conv1"].partition, ops["fc"].type, ops["Transpose_token_16"].type) == (
        0,
        "Gemm",
        "Transpose",
    )
    assert len(ops) == 5 + 8 + 3
    assert detailed.level == "detailed"


def test_a_fused_op_says_so(detailed):
    op = by_name(detailed.ops)["r1_DequantizeLinear"]
    assert (op.cycles, op.time_us, op.share, op.details["fused"]) == (None, None, None, True)


def test_only_the_accelerators_own_time_is_spread_over_cycles(detailed):
    odd_one = by_name(detailed.ops)["odd_one"]
    total_us = odd_one.time_us / odd_one.share
    for partition, accelerator_us in [(0, (29796 + 3551) / 2), (1, (31515 + 25309) / 2)]:
        share = sum(op.share or 0 for op in detailed.ops if op.partition == partition)
        assert share * total_us == pytest.approx(accelerator_us)
    assert sum(op.share or 0 for op in detailed.ops) == pytest.approx(1)


def test_the_accelerators_time_cannot_exceed_its_partitions():
    inflated = qnn_csv("qnn_two_partitions")
    for run in inflated.executions:
        run.totals["Accelerator (execute) time"] *= 100
    ops = collate("qnn_two_partitions", qnn=inflated).ops
    odd_one = by_name(ops)["odd_one"]
    share = sum(op.share or 0 for op in ops if op.partition == 0)
    assert share * odd_one.time_us / odd_one.share == pytest.approx((30667 + 3648) / 2)


def test_each_partition_has_each_phase_once_and_overheads_stand_apart(detailed):
    assert phase_times(detailed.phases, "finalize") == [(0, 18969), (1, 14230)]
    assert phase_times(detailed.phases, "execute") == [(0, (30667 + 3648) / 2), (1, (31638 + 25421) / 2)]
    steps = [(p.partition, p.time_us, p.parent) for p in detailed.phases if p.name == "Graph Optimizations"]
    assert steps == [(0, 16473, "finalize"), (1, 12573, "finalize")]
    assert phase_times(detailed.overheads, "VTCM acquire") == [(0, (2754 + 3024) / 2), (1, (2994 + 2313) / 2)]


def test_the_op_that_fell_back_is_named_and_boundary_nodes_are_not(detailed):
    (fallback,) = detailed.fallbacks
    ops = by_name(detailed.ops)
    assert (fallback.name, fallback.type, fallback.partition, fallback.splits_graph) == (
        "odd_one",
        "Hardmax",
        3,
        True,
    )
    assert fallback.time_us == ops["odd_one"].time_us
    assert "not supported" in fallback.reason
    assert ops["odd_one"].details["inputs"] == [{"dtype": "float", "shape": [1, 32, 32, 16]}]
    assert ops["x_QuantizeLinear"].details["boundary"]
    assert codes(detailed) == ["cpu_fallback"]


def test_a_quantize_node_beside_a_fallback_is_part_of_its_cost():
    breakdown = collate("fallback_at_the_end")
    ops = by_name(breakdown.ops)
    (fallback,) = breakdown.fallbacks
    assert (fallback.name, fallback.splits_graph) == ("last", False)
    assert fallback.time_us == ops["last"].time_us + ops["d_Q"].time_us
    assert [name for name, op in ops.items() if op.details.get("boundary")] == ["x_Q", "d_DQ"]


def test_placement_alone_names_the_fallback_without_a_cost():
    breakdown = collate_onnxruntime(
        backend="qnn-htp", placed=placement("compiled"), model_nodes=NODES, refusals=REFUSALS
    )
    assert (breakdown.level, breakdown.ops, len(breakdown.partitions)) == ("off", [], 5)
    assert [(f.name, f.time_us, f.splits_graph, bool(f.reason)) for f in breakdown.fallbacks] == [
        ("odd_one", None, True, True)
    ]


def test_at_basic_a_partition_stands_as_one_op():
    breakdown = collate("compiled")
    assert breakdown.level == "basic"
    assert [(op.type, op.partition) for op in breakdown.ops if op.backend == "qnn-htp"] == [
        ("Partition", 0),
        ("Partition", 1),
    ]
    assert sum(op.share for op in breakdown.ops) == pytest.approx(1)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_reloaded_context_keeps_the_placement_and_phases_of_its_compile(swapped):
    placed = placement("compiled")
    if swapped:
        placed[:2] = placed[1::-1]
    compiled = qnn_csv("compiled")
    breakdown = collate(
        "reloaded", placed=placed, qnn_load=compiled, compose_us=[900, 700], model_nodes=NODES
    )
    ops = by_name(breakdown.ops)
    assert (ops["conv1"].partition, ops["fc"].partition, ops["fc"].type) == (
        int(swapped),
        int(not swapped),
        "Gemm",
    )
    assert phase_times(breakdown.phases, "compose") == [(0, 900), (1, 700)]
    assert phase_times(breakdown.phases, "finalize") == list(
        enumerate(stage.time_us for stage in compiled.stages)
    )
    assert len(phase_times(breakdown.phases, "load binary")) == 1
    assert codes(breakdown) == ["cpu_fallback"]


def test_finalize_counts_once_where_both_sessions_compiled():
    breakdown = collate("compiled", qnn_load=qnn_csv("qnn_two_partitions"))
    assert phase_times(breakdown.phases, "finalize") == [(0, 18969), (1, 14230)]


def test_a_precompiled_model_has_opaque_partitions_that_still_give_cycles():
    breakdown = collate("reloaded", model_nodes=[Node(name="context", type="EPContext")])
    assert [part.opaque for part in breakdown.partitions] == [True, True, False, False, False]
    assert by_name(breakdown.ops)["conv2"].cycles > 0
    assert "opaque_partition" in codes(breakdown)


def test_without_placement_the_partitions_come_from_the_profile():
    breakdown = collate("qnn_two_partitions", placed=(), model_nodes=NODES)
    assert [part.backend for part in breakdown.partitions] == ["cpu", "qnn-htp", "cpu", "qnn-htp", "cpu"]
    assert breakdown.partitions[3].op_type_counts["Gemm"] == 1
    assert phase_times(breakdown.phases, "finalize") == [(1, 18969), (3, 14230)]


@pytest.mark.parametrize("level_off", [{}, {"profile": None, "qnn": None}], ids=["detailed", "off"])
def test_unnamed_fallbacks_stay_apart_each_with_its_reason(level_off):
    breakdown = collate("unnamed", refusals=read_refusals((FOLDER / "unnamed.log").read_text()), **level_off)
    assert [(f.name, f.partition, bool(f.reason)) for f in breakdown.fallbacks] == [
        ("Hardmax_1", 3, True),
        ("Hardmax_3", 4, True),
    ]


def test_unnamed_qnn_ops_get_their_type_from_placement():
    ops = [
        op for op in collate("unnamed").ops if op.backend == "qnn-htp" and op.type not in ("Input", "Output")
    ]
    assert [(op.type, op.partition) for op in ops] == [("Sigmoid", 0), ("Tanh", 1), ("Relu", 2)]


def test_a_node_that_qnn_gives_no_row_is_listed_as_fused():
    placed = placement("qnn_two_partitions")
    placed[0].nodes.append(Node(name="relu1", type="Relu"))
    op = by_name(collate("qnn_two_partitions", placed=placed).ops)["relu1"]
    assert (op.partition, op.cycles, op.details) == (0, None, {"fused": True})


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the HTP emulator is for x86_64 only")
def test_the_public_model_gives_its_five_partitions_on_the_emulator(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    model = public_sample("layout_transform_const_folding.qdq.onnx")
    record(model, tmp_path / "public", level="detailed")
    breakdown = collate(tmp_path / "public", model_nodes=model_nodes(model))
    assert [(part.backend, part.op_type_counts) for part in breakdown.partitions] == [
        ("qnn-htp", {"Transpose": 1, "DequantizeLinear": 7, "Mul": 2, "Conv": 1, "QuantizeLinear": 4}),
        *[("cpu", {"QuantizeLinear": 1})] * 2,
        *[("cpu", {"DequantizeLinear": 1})] * 2,
    ]
    assert by_name(breakdown.ops)["conv_node"].type == "Conv"
    assert (breakdown.fallbacks, breakdown.warnings) == ([], [])


@pytest.mark.parametrize(
    ("provider", "requested", "backend"),
    [
        ("CPUExecutionProvider", "qnn-gpu", "cpu"),
        ("QNNExecutionProvider", "qnn-gpu", "qnn-gpu"),
        ("QNNExecutionProvider", None, "qnn-htp"),
        ("XnnpackExecutionProvider", "xnnpack", "xnnpack"),
        ("NnapiExecutionProvider", "NNAPI", "NNAPI"),
        ("CUDAExecutionProvider", None, "cuda"),
    ],
)
def test_providers_go_by_the_names_of_backends(provider, requested, backend):
    assert backend_of(provider, requested) == backend
