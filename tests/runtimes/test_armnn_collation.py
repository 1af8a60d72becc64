"""CpuAcc's real graphs and profiles, as a job collates them."""

import pytest

from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.runtimes.armnn.collation import collate_armnn
from opfarm.runtimes.armnn.placement import ArmnnLayer, read_armnn_graph, read_armnn_log
from opfarm.runtimes.armnn.profile import read_armnn_profile
from tests.fixtures.armnn import FOLDER


def graph(model):
    return read_armnn_graph(Source(FOLDER / f"{model}_cpuacc.dot"))


def profile(model):
    return read_armnn_profile(Source(FOLDER / f"{model}_cpuacc.json"))


def test_the_graph_alone_gives_partitions_and_fallbacks_but_no_times():
    found = collate_armnn("cpuacc", None, graph("split"))
    assert [(p.native_backend, p.op_type_counts) for p in found.partitions] == [
        ("CpuAcc", {"FullyConnected": 1}),
        ("CpuRef", {"ReverseV2": 1}),
        ("CpuAcc", {"FullyConnected": 1, "ElementwiseBinary": 1, "Activation": 1}),
    ]
    assert [(f.name, f.time_us, f.share, f.splits_graph) for f in found.fallbacks] == [
        ("ReverseV2:0:1", None, None, True)
    ]
    assert (found.level, found.ops) == ("off", [])


@pytest.mark.parametrize("model", ["tiny", "split"])
def test_the_graph_changes_no_time(model):
    joined, alone = (
        collate_armnn("cpuacc", profile(model), graph(model)),
        collate_armnn("cpuacc", profile(model)),
    )
    assert [(op.name, op.backend, op.time_us) for op in joined.ops] == [
        (op.name, op.backend, op.time_us) for op in alone.ops
    ]


def test_the_graph_adds_the_details_that_the_profile_lacks():
    convolution, _, _, addition, pooling, *_ = collate_armnn("cpuacc", profile("tiny"), graph("tiny")).ops
    assert convolution.details["fused_activation"] == "ReLu"
    assert addition.details["binary_operation"] == "Add"
    assert addition.details["inputs"] == [{"shape": [1, 32, 32, 8]}] * 2
    assert (pooling.details["window"], pooling.details["stride"]) == ([4, 4], [4, 4])


def test_a_layer_that_has_no_event_is_not_measured():
    found = collate_armnn(
        "cpuacc", profile("tiny"), [*graph("tiny"), ArmnnLayer("joined", "Concat", "CpuAcc")]
    )
    assert (found.ops[-1].name, found.ops[-1].time_us, found.ops[-1].share) == ("joined", None, None)


def test_each_distinct_reason_for_a_type_is_kept():
    lines = [
        "Warning: WARNING: Layer of type Mean is not supported on requested backend GpuAcc for input data "
        f"type Float32 and output data type Float32 (reason: {reason}), falling back to the next backend."
        for reason in ("in validate (x.cpp:9): rank > 4", "bad axis", "bad axis")
    ]
    assert read_armnn_log(lines).refusals == {
        "GpuAcc": {"Mean": "in validate (x.cpp:9): rank > 4; or bad axis"}
    }


def test_a_cut_graph_proves_nothing(tmp_path):
    (tmp_path / "graph.dot").write_bytes((FOLDER / "split_cpuacc.dot").read_bytes()[:1500])
    with pytest.raises(SpecError, match="not a whole Arm NN graph"):
        read_armnn_graph(Source(tmp_path / "graph.dot"))
