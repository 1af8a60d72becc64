import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import OpfarmError
from opfarm.models.description import InputSlot
from opfarm.models.generated import generate as pieces
from opfarm.runtimes.onnxruntime import onnx_file
from tests import networks

ENCODER = """g (int64[b, n] input_ids, int64[b, n] attention_mask,
    int32[b, n] token_type_ids, int64[b, n] position_ids) => (float[b, n, 2] y) {
    flat = Cast<to = 6>(input_ids)
    table = DequantizeLinear(quantized, scale)
    words = Gather(table, flat)
    places = Gather(positions, position_ids)
    y = Add(words, places)
}"""


def generate(slot, shape, seed):
    return np.concatenate(list(pieces(slot, shape, seed))).reshape(shape)


def encoder():
    return networks.parse(
        ENCODER, quantized=np.ones((11, 2), np.int8), scale=np.array(1, "f"), positions=(4, 2)
    )


def test_a_transformers_inputs_are_valid():
    values = {slot.name: generate(slot, (50, 6), seed=0) for slot in onnx_file.input_slots(encoder())}

    assert set(values["input_ids"].flat) == set(range(11))
    assert (values["attention_mask"] == 1).all()
    assert (values["token_type_ids"] == 0).all() and values["token_type_ids"].dtype == np.int32
    assert values["position_ids"][0].tolist() == [0, 1, 2, 3, 3, 3]


def test_values_follow_the_seed_and_differ_between_inputs():
    a, again, other_seed, b = (
        generate(InputSlot(name, "float32", (8,)), (8,), seed).tolist()
        for name, seed in zip("aaab", (1, 1, 2, 1), strict=True)
    )
    assert a == again and a != other_seed and a != b


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
@pytest.mark.parametrize("name", ["ids", "mask", "position_ids"])
def test_an_index_fits_both_its_table_and_its_type(dtype, name):
    values = generate(InputSlot(name, dtype, (300,), index_limit=30_000), (300,), seed=0)
    assert values.dtype == dtype and values.min() >= 0 and int(values.max()) < 30_000


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 500), st.binary(max_size=3), st.booleans())
def test_a_damaged_model_is_read_or_refused(tmp_path_factory, position, damage, cut):
    whole = encoder().SerializeToString()
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(whole[:position] + damage + (b"" if cut else whole[position + len(damage) :]))
    try:
        model = onnx_file.load(path)
        onnx_file.name_anonymous_dims(model)
        assert all(isinstance(slot.name, str) for slot in onnx_file.input_slots(model))
        assert onnx_file.companion_files(model, path) == {}
        assert len(onnx_file.nodes(model)) <= 6
    except OpfarmError as error:
        assert error.hint
