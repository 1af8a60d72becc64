"""`--layers` through `opfarm run`, on the real runtimes, with faults planted at known places."""

import onnx
import pytest

from benchmarks import layers_networks as networks
from opfarm.models import demo
from opfarm.runtimes import layer_pass
from opfarm.runtimes.onnxruntime.layers import OnnxLayers
from tests.fixtures import executorch, litert
from tests.user import QUICK, codes

emulator = pytest.mark.skipif(not demo.has_qnn_emulator(), reason="the HTP emulator needs x86_64 Linux")
LAYERS = ("--layers", "--level", "off", *QUICK)


def suspects(result):
    return [(layer["tensor"], layer["cause"]) for layer in result["layers"] if layer["suspect"]]


def doubts(result):
    return {code for code in codes(result) if code.startswith("layers_")}


def save(model, path):
    """With every constant in a file beside it, the scales too."""
    onnx.save(model, path, save_as_external_data=True, location=f"{path.stem}.data", size_threshold=0)
    return path


def test_a_clipped_layer_is_named_without_its_name_and_across_passes(cli, tmp_path, monkeypatch):
    original = networks.residual(0, blocks=1)
    scale, zero_point = networks.ranges(networks.quantized(original))["relu3"]
    clipped = networks.anonymized(networks.misquantized(original, "relu3", scale / 20, zero_point))
    paths = save(clipped, tmp_path / "clipped.onnx"), save(original, tmp_path / "float.onnx")
    monkeypatch.setattr(layer_pass, "PASS_BYTES", 10_000)

    result = cli.json("run", paths[0], "--reference", paths[1], *LAYERS, code=None)

    assert (suspects(result), doubts(result)) == ([("relu3", "clipped")], set())
    tensors = ["x", "relu1", "relu3", "conv4", "relu6", "globalaveragepool7", "flatten8", "gemm9"]
    assert [layer["tensor"] for layer in result["layers"]] == tensors
    assert any(each["name"].startswith("layers-2-replay/") for each in result["artifacts"])
    shown = cli("job", "show", result["id"], code=None).stdout
    assert "relu3  Conv · worst and earliest" in shown and "clipped by a range that is too small" in shown


@emulator
def test_an_overflow_on_the_npu_is_named_without_a_reference(cli, tmp_path):
    onnx.save(networks.overflowing(networks.residual(0, blocks=1), "relu3", 500), path := tmp_path / "m.onnx")
    result = cli.json("run", path, "--backend", "qnn-htp", "--option", "soc_model=57", *LAYERS, code=None)
    assert (suspects(result), doubts(result)) == ([("planted", "fp16_range")], set())


def test_a_pass_that_changes_the_outputs_says_so(cli, tmp_path, monkeypatch):
    def with_another_last_op(self, name, model, tensors):
        changed, outputs = model.exposing(tensors)
        changed.graph.node[-1].attribute.append(onnx.helper.make_attribute("alpha", 2.0))
        return self._run(name, model, changed, outputs, on_cpu=False)

    monkeypatch.setattr(OnnxLayers, "on_backend", with_another_last_op)
    onnx.save(networks.residual(0, blocks=1), path := tmp_path / "m.onnx")
    result = cli.json("run", path, *LAYERS)
    assert (suspects(result), doubts(result)) == ([("gemm9", "backend")], {"layers_changed_outputs"})


def test_litert_names_a_clipped_layer(cli):
    model, original = (litert.FOLDER / f"{name}.tflite" for name in ("dense_clipped", "dense"))
    result = cli.json("run", model, "--reference", original, *LAYERS, code=None)
    assert [layer["tensor"] for layer in result["layers"]] == ["input", "first", "middle", "last"]
    assert (suspects(result), doubts(result)) == ([("middle", "clipped")], set())


@pytest.mark.parametrize(
    ("model", "arguments", "tensors"),
    [
        ("split", ("--backend", "xnnpack"), ["before", "odd_one", "after", "difference", "squashed"]),
        ("lookup", ("--dim", "batch=3", "--dim", "ids.1=5"), ["rows", "scores"]),
        ("lookup", ("--option", "signature=embed"), ["vectors"]),
    ],
)
def test_a_sound_litert_model_has_no_suspect(cli, model, arguments, tensors):
    result = cli.json("run", litert.FOLDER / f"{model}.tflite", *arguments, *LAYERS)
    assert (suspects(result), doubts(result)) == ([], set())
    assert [layer["tensor"] for layer in result["layers"]] == tensors
    assert min(layer["own_db"] for layer in result["layers"]) > 90


def test_a_runtime_that_hides_its_layers_is_refused_before_a_job_exists(cli):
    program = next(executorch.FOLDER.glob("*.pte"))
    assert "cannot read the layers" in cli("run", program, "--layers", code=2).stderr
    assert cli.json("job", "list") == []
