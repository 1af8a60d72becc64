"""What generated values decide of an ONNX model's work."""

import numpy as np
import onnx
import onnxruntime
import pytest

from opfarm.errors import ModelError
from opfarm.models.inputs import settle_inputs
from opfarm.runtimes.base import Request
from opfarm.runtimes.onnxruntime.runtime import OnnxRuntime
from opfarm.store.files import FileStore
from tests import networks

CONSTANTS = {"zero": np.array(0), "one": np.array(1), "axis": np.array([0]), "pair": np.array([0, 1], "f")}
BRANCH = (
    "If(c) <then_branch = a () => (float[?] p) {p = %s}, else_branch = b () => (float[?] p) {p = Neg(x)}>"
)
BODY = "<body = b (int64 i, bool go, float[?] v) => (bool on, float[?] next) {%s}>"
FUNCTIONS = """<domain: "f", opset_import: ["" : 19]> Same (a) => (b) {b = Identity(a)}
    <domain: "f", opset_import: ["f" : 1]> Endless (a) => (b) {c = f.Endless(a) b = f.Endless(c)}"""
SIZE, TURNS = "the size of the output 'y'", "the number of turns of Loop 'y'"


def save(folder, body, inputs="float[n] x, int64[1] k", output="float[?] y", functions=""):
    return networks.save(folder / "m.onnx", f"g ({inputs}) => ({output}) {{{body}}} {functions}", **CONSTANTS)


def slots(path):
    return OnnxRuntime().describe(Request(path, path.parent)).inputs


def choices(path):
    return {slot.name: slot.chooses for slot in slots(path) if slot.chooses}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        *((f"t = {op}(x, k) y = Relu(t)", {"k": SIZE}) for op in ("Reshape", "Expand", "Tile", "TopK")),
        ("y = Slice(x, axis, k)", {"k": SIZE}),
        ("t = NonZero(x) s = Shape(t) y = ConstantOfShape(s)", {"x": SIZE}),
        ("t = ReduceSum(x) u = Cast<to = 7>(t) y = Range(zero, u, one)", {"x": SIZE}),
        ("c = Equal(k, one) y = " + BRANCH % "Abs(x)", {"k": "the branch of If 'y'"}),
        ("s = Size(x) c = Equal(s, one) y = " + BRANCH % "Tile(x, k)", {"k": SIZE}),
        ('y = Loop(k, "", x) ' + BODY % "on = Identity(go) next = Neg(v)", {"k": TURNS}),
        ('y = Loop("", "", x) ' + BODY % "on = Less(v, pair) next = Neg(v)", {"x": TURNS}),
        ('y = Loop("", "", pair) ' + BODY % "on = Less(v, pair) next = Add(v, x)", {"x": TURNS}),
        ("t = f.Same(k) u = f.Same(x) y = Tile(u, t)", {"k": SIZE}),
        ("s = Shape(x) t = f.Same(s) u = f.Same(x) y = Reshape(u, t)", {}),
        ('s = Size(x) y = Loop(s, "", x) ' + BODY % "on = Identity(go) next = Neg(v)", {}),
        ("s = Size(k) r = Range(zero, s, one) t = Gather(x, r) y = Gather(t, k)", {}),
        ("t = NonZero(k) y = ScatterND(x, t, pair)", {}),
    ],
)
def test_values_choose_the_work_and_shapes_do_not(tmp_path, body, expected):
    assert choices(save(tmp_path, body, functions=FUNCTIONS)) == expected


def test_an_output_of_a_fixed_size_is_not_chosen(tmp_path):
    assert choices(save(tmp_path, "e = Add(k, one) y = Slice(x, k, e)", output="float[1] y")) == {}


def test_a_function_that_calls_itself_is_followed_only_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr("opfarm.runtimes.onnxruntime.data_flow._MOST_NODES", 100)
    assert choices(save(tmp_path, "t = f.Endless(k) y = Tile(x, t)", functions=FUNCTIONS)) == {"k": SIZE}


def test_an_ort_file_shows_its_subgraphs_and_sequences(tmp_path):
    body = "x = SequenceAt(s, zero) c = Equal(rate, one) y = " + BRANCH % "Tile(x, k)"
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(save(tmp_path, body, "seq(float[2]) s, int64 rate, int64[1] k"), options)

    assert choices(tmp_path / "m.ort") == {"rate": "the branch of If 'y'", "k": SIZE}
    assert slots(tmp_path / "m.ort")[0].shape == ("s:length", 2)


def test_only_a_generated_input_is_warned_of(tmp_path):
    found, files = slots(save(tmp_path, "y = Tile(x, k)")), FileStore(tmp_path / "files")

    (notice,) = settle_inputs(found, {"n": 2}, [], 0, files).warnings

    assert notice.code == "input_chose_workload" and f"'k' chose {SIZE}" in notice.message
    assert settle_inputs(found, {"n": 2}, [("k", np.array([3]))], 0, files).warnings == []


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("float", "i = Cast<to = 7>(x) y = OneHot(i, k, pair)"),
        ("float[1]", 'y = Resize(x, "", k)'),
        *(("float[1]", f"t = Cast<to = 7>(k) y = {op}(x, t)") for op in ("Tile", "Expand")),
        ("float", "t = Cast<to = 7>(k) r = Range(zero, one, t) y = Cast<to = 1>(r)"),
        ("int8[1]", "t = Cast<to = 7>(k) y = ConstantOfShape(t)"),
    ],
)
def test_a_generated_count_runs_and_leaves_an_output(tmp_path, kind, body):
    path = save(tmp_path, body, f"float[1] x, {kind} k", "float[] y")
    session, files = onnxruntime.InferenceSession(path), FileStore(tmp_path / "files")
    for seed in range(6):
        feeds = {
            spec.name: np.fromfile(files.path(spec.file.sha256), spec.dtype).reshape(spec.shape)
            for spec in settle_inputs(slots(path), {}, [], seed, files).specs
        }
        assert session.run(None, feeds)[0].size


def test_a_divisor_of_floats_keeps_its_random_values(tmp_path):
    assert not any(slot.is_count for slot in slots(save(tmp_path, "y = Div(x, k)", "float[1] x, float[1] k")))


def test_every_missing_weights_file_is_named(tmp_path):
    model = networks.parse("g (float[4] x) => (float[4] y) { y = Sum(x, a, b) }", a=(4,), b=(4,))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    for name in "ab":
        (tmp_path / name).unlink()

    assert OnnxRuntime().outline(Request(path, tmp_path)).companions == ["a", "b"]
    with pytest.raises(ModelError, match="do not exist: a, b"):
        slots(path)
