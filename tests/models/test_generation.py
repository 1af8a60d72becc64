"""What is settled, and what is refused, before a generation is queued."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.language_decoders import CONTEXT, VOCABULARY, WIDTH, decoder, save_decoder
from opfarm.errors import ModelError, SpecError
from opfarm.runtimes.base import Request
from opfarm.runtimes.generation import check_fits
from opfarm.runtimes.onnxruntime.runtime import OnnxRuntime
from opfarm.scheduling.request import RunRequest, build_spec
from opfarm.store.files import FileStore
from opfarm_protocol.facts import DeviceFacts
from tests import networks


@pytest.fixture
def build(tmp_path):
    files = FileStore(tmp_path / "files")
    return lambda model, **asked: build_spec(RunRequest(model, **asked), files)


def refusal(build, model, **asked):
    with pytest.raises((ModelError, SpecError)) as caught:
        build(model, **asked)
    return f"{caught.value.message} {caught.value.hint}"


def test_a_folder_is_a_generation_with_the_usual_counts_and_seeded_ids(build, tmp_path):
    folder = save_decoder(tmp_path, "genai")

    spec = build(folder)

    assert (spec.model.name, spec.prompt, spec.decode, spec.depth) == (folder.name, 128, 32, 0)
    assert spec.inputs == build(folder).inputs != build(folder, seed=1).inputs
    assert OnnxRuntime().outline(Request(folder / "model.onnx", tmp_path)).companions == ["genai_config.json"]


def test_the_context_may_be_filled_but_not_passed(build, tmp_path):
    for model in (save_decoder(tmp_path, "genai"), save_decoder(tmp_path)):
        assert build(model, depth=CONTEXT - 12, prompt=8, decode=4).depth == CONTEXT - 12
        assert "context of 4,200 tokens" in refusal(build, model, depth=CONTEXT - 12, prompt=8, decode=5)


def test_the_configuration_above_a_folder_named_onnx_gives_the_context(build, tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "config.json").write_text('\ufeff{"max_position_embeddings": 64}\r\n')

    assert "context of 64 tokens" in refusal(build, save_decoder(tmp_path / "onnx"), prompt=64)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"inputs": [("input_ids", np.array([1, VOCABULARY]))]}, "holds the id 97"),
        ({"inputs": [("input_ids", np.array([1.0]))]}, "one row of whole numbers"),
        ({"inputs": [("input_ids", np.ones((2, 3), int))]}, "one row of whole numbers"),
        ({"inputs": [("input_ids", np.array([1, 2]))], "prompt": 3}, "holds 2 ids"),
        ({"inputs": [("attention_mask", np.array([1]))]}, "'attention_mask'"),
        ({"runner": "python"}, "native runner"),
        ({"layers": True}, "--layers does not apply"),
        ({"dims": {"batch_size": 2}}, "--dim does not apply"),
        ({"backend": "qnn-htp"}, "opfarm import"),
    ],
)
def test_what_cannot_be_generated_is_refused_with_its_cause(build, tmp_path, asked, cause):
    assert cause in refusal(build, save_decoder(tmp_path), decode=2, **asked)


def test_a_model_that_cannot_be_driven_is_refused_by_its_input(build, tmp_path):
    def saved(model):
        onnx.save(model, tmp_path / "changed.onnx")
        return tmp_path / "changed.onnx"

    model = decoder()
    model.graph.input.append(helper.make_tensor_value_info("image_features", TensorProto.FLOAT, [1, 4]))
    assert "'image_features'" in refusal(build, saved(model), prompt=4)
    assert "'kv_cache_dim'" in refusal(build, saved(decoder("genai")), prompt=4)
    for length, cause in ((1, "one token at a time"), (64, "opfarm import")):
        model = decoder()
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = length
        assert cause in refusal(build, saved(model), prompt=4)
    assert "not a language model" in refusal(build, networks.classifier(tmp_path / "c.onnx"), prompt=4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"model": {"decoder": {"pipeline": [{"context": {}}]}}}), "opfarm import"),
        (json.dumps({"model": {"decoder": {"filename": "../other.onnx"}}}), "not inside its folder"),
        (json.dumps({"model": {"context_length": "long"}}), "model.context_length"),
        ('{"model": {', "Invalid JSON"),
    ],
)
def test_a_configuration_that_cannot_serve_is_refused(build, tmp_path, text, cause):
    folder = save_decoder(tmp_path, "genai")
    (folder / "genai_config.json").write_text(text)

    assert cause in refusal(build, folder)


def test_the_weights_and_the_cache_must_fit_in_the_devices_memory(build, tmp_path):
    model = save_decoder(tmp_path)
    spec = build(model, depth=1000, prompt=20, decode=4)
    needed = model.stat().st_size + 1024 * 2 * WIDTH * 4

    check_fits(spec, DeviceFacts(arch="aarch64", os="android", work_dir="/w", memory_bytes=needed))
    with pytest.raises(ModelError, match="cannot fit"):
        check_fits(spec, DeviceFacts(arch="aarch64", os="android", work_dir="/w", memory_bytes=needed - 1))
