"""Expected values are those that tests/fixtures/litert/make_models.py put in the files."""

import ast
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import ModelError, SpecError
from opfarm.formats.tflite import BUILTIN_OPERATORS, TENSOR_TYPES, Operator, Subgraph, Tensor, read_tflite
from opfarm.models.description import InputSlot
from opfarm.models.tflite import input_slots
from opfarm.runtimes.armnn.runtime import ArmNN
from opfarm.runtimes.base import Request
from opfarm.runtimes.litert.driver import NEWEST_VERSION
from opfarm.runtimes.litert.runtime import LiteRT
from opfarm.runtimes.registry import runtime_for
from tests.fixtures.litert import FOLDER
from tests.lab.packages import wheel

LOOKUP = (FOLDER / "lookup.tflite").read_bytes()


def describe(runtime, name, backend=None, **options):
    return runtime().describe(Request(FOLDER / f"{name}.tflite", FOLDER, backend, options))


def graph(shapes, operators, dtype="int32", dynamic=()):
    """Tensor 0 is the input."""
    tensors = [Tensor(f"t{n}", dtype, shape, frozenset(dynamic)) for n, shape in enumerate(shapes)]
    return Subgraph(tensors, (0,), (), operators)


def test_the_names_of_operators_and_types_are_the_schemas():
    with zipfile.ZipFile(wheel(f"ai-edge-litert=={NEWEST_VERSION}")) as archive:
        source = archive.read("ai_edge_litert/schema_py_generated.py").decode()

    def enum(name):
        start = source.index(f"class {name}(")
        (definition,) = ast.parse(source[start : source.index("\n\n", start)]).body
        return {line.value.value: line.targets[0].id for line in definition.body}

    assert dict(enumerate(BUILTIN_OPERATORS)) == enum("BuiltinOperator")
    assert dict(enumerate(map(str.upper, TENSOR_TYPES))) == enum("TensorType")


def test_operators_are_listed_in_order():
    (main,) = read_tflite(FOLDER / "tiny.tflite").subgraphs
    assert [op.type for op in main.operators] == [
        *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D", "ADD"),
        *("MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"),
    ]


def test_litert_on_the_cpu_is_the_default():
    assert runtime_for(FOLDER / "tiny.tflite", None, None).name == "litert"
    assert runtime_for(FOLDER / "tiny.tflite", "armnn", None).name == "armnn"
    found = describe(LiteRT, "tiny")
    assert (found.backend, found.warnings) == ("cpu", [])
    assert found.inputs == [InputSlot("input", "float32", (1, 32, 32, 3))]


def test_dynamic_dimensions_get_names_and_ids_get_their_tables_size():
    found = describe(LiteRT, "lookup")
    assert found.inputs == [InputSlot("ids", "int64", ("batch", "ids.1"), index_limit=50)]
    assert [notice.code for notice in found.warnings] == ["first_signature"]


def test_a_signature_chooses_the_inputs():
    found = describe(LiteRT, "lookup", signature="embed")
    assert (found.inputs, found.warnings) == ([InputSlot("token", "int32", (3,), index_limit=7)], [])


@pytest.mark.parametrize(
    ("operators", "limit"),
    [
        ([Operator("GATHER", (1, 0), (3,), gather_axis=1)], 20),
        ([Operator("GATHER", (1, 0), (3,), gather_axis=-1)], 9),
        ([Operator("GATHER_ND", (1, 0), (3,))], 20),
        ([Operator("GATHER", (1, 0), (3,)), Operator("EMBEDDING_LOOKUP", (0, 2), (3,))], 4),
        ([Operator("SELECT_V2", (2, 2, 0), (3,)), Operator("GATHER", (1, 3), (2,))], 30),
        ([Operator("RESHAPE", (2, 0), (3,)), Operator("GATHER", (1, 3), (2,))], None),
        ([Operator("GATHER", (0, 1), (3,))], None),
    ],
)
def test_the_limit_is_the_smallest_axis_that_an_input_indexes(operators, limit):
    (slot,) = input_slots(graph([(5, 2), (30, 20, 9), (4, 8), ()], operators), resizable=True)
    assert slot.index_limit == limit


def test_a_vectors_only_dimension_is_no_batch():
    assert input_slots(graph([(1,)], [], dynamic=[0]), resizable=True)[0].shape == ("t0.0",)


def test_a_runtime_that_cannot_resize_gets_the_stored_shape():
    assert input_slots(graph([(1, 8)], [], dynamic=[0]), resizable=False)[0].shape == (1, 8)


def test_a_string_input_is_refused():
    with pytest.raises(ModelError, match="t0 has the type string"):
        input_slots(graph([(1,)], [], "string"), resizable=True)


def test_arm_nn_warns_that_its_default_backend_is_slow():
    found = describe(ArmNN, "split")
    assert (found.backend, [notice.code for notice in found.warnings]) == ("cpuref", ["reference_backend"])
    assert describe(ArmNN, "split", "CpuAcc").warnings == []


def test_arm_nn_refuses_a_model_with_subgraphs():
    with pytest.raises(ModelError, match="3 subgraphs"):
        describe(ArmNN, "loop")


@pytest.mark.parametrize(
    ("runtime", "model", "backend", "options", "hint"),
    [
        (LiteRT, "tiny", "xnpack", {}, "'xnnpack'"),
        (LiteRT, "tiny", "cpuacc", {}, "--runtime armnn"),
        (LiteRT, "tiny", None, {"signture": "x"}, "'signature'"),
        (LiteRT, "tiny", None, {"signature": "x"}, "Leave --option signature out"),
        (LiteRT, "lookup", None, {"signature": "embd"}, "'embed'"),
        (LiteRT, "tiny", "xnnpack", {"xnnpack": "false"}, "--backend cpu"),
        (ArmNN, "tiny", "gpuac", {}, "'gpuacc'"),
        (ArmNN, "tiny", "cpuacc", {"fastmath": "true"}, "'fast_math'"),
        (ArmNN, "tiny", "cpuacc", {"fp16": "yes"}, "false, true"),
    ],
)
def test_a_wrong_word_is_refused_with_the_right_one(runtime, model, backend, options, hint):
    with pytest.raises(SpecError) as refused:
        describe(runtime, model, backend, **options)
    assert hint in refused.value.hint


@pytest.mark.parametrize("kept", [0, 8, 1000, 20_000, 23_900])
def test_a_cut_model_is_refused(tmp_path, kept):
    (tmp_path / "cut.tflite").write_bytes((FOLDER / "tiny.tflite").read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cut\.tflite is not a whole"):
        read_tflite(tmp_path / "cut.tflite")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    strategies.dictionaries(strategies.integers(0, len(LOOKUP) - 1), strategies.integers(0, 255), max_size=12)
)
def test_a_damaged_model_is_described_or_refused(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "damaged.tflite"
    path.write_bytes(bytes(changes.get(position, byte) for position, byte in enumerate(LOOKUP)))
    with suppress(ModelError):
        for slot in LiteRT().describe(Request(path, path.parent)).inputs:
            assert all(isinstance(size, str) or size >= 0 for size in slot.shape)


@pytest.mark.parametrize(
    ("first", "second", "chooses"),
    [
        ("CAST", "FILL", "the size of the output 't2'"),
        ("CAST", "IF", "the branch of its IF op"),
        ("SHAPE", "FILL", None),
    ],
)
def test_an_inputs_values_can_choose_the_work(first, second, chooses):
    tensors = graph([(1,)] * 3, [], dynamic=[0]).tensors
    operators = [Operator(first, (0,), (1,)), Operator(second, (1,), (2,))]
    (slot,) = input_slots(Subgraph(tensors, (0,), (2,), operators), resizable=True)
    assert slot.chooses == chooses
