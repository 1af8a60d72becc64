import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from opfarm.errors import SpecError
from opfarm.models.description import InputSlot
from opfarm.models.inputs import settle_inputs
from opfarm.store.files import FileStore


@pytest.fixture
def files(tmp_path):
    return FileStore(tmp_path / "files")


def stored(files, slot, array):
    (spec,) = settle_inputs([slot], {}, [(None, array)], 0, files).specs
    return spec.dtype, spec.shape, files.path(spec.file.sha256).read_bytes()


@pytest.mark.parametrize(
    ("name", "dtype", "rows", "sha256"),
    [
        ("x", "float32", None, "4108a7fd94b4"),
        ("x", "float16", None, "d88fdbbf13e2"),
        ("x", "bfloat16", None, "7a26135c2d34"),
        ("x", "float8_e4m3fn", None, "3c8cfe0ae9eb"),
        ("x", "uint8", None, "ead2fb74b316"),
        ("x", "int16", None, "ece769e2761c"),
        ("x", "bool", None, "ef4c61a65bf1"),
        ("x", "string", None, "ed63334c98bf"),
        ("ids", "int64", 30522, "757fe5c3d480"),
        ("ids", "uint8", 300, "bd5b368acfa7"),
        ("ids", "int32", None, "90175f932645"),
        ("position_ids", "int64", 512, "af93d8c53384"),
        ("mask", "float32", None, "b9d51e78d546"),
    ],
)
def test_a_seed_gives_the_bytes_that_0_1_0_made_in_one_piece(files, name, dtype, rows, sha256):
    (spec,) = settle_inputs([InputSlot(name, dtype, (3, 100_003), rows)], {}, [], 7, files).specs
    assert spec.file.sha256.startswith(sha256)


def test_an_input_is_never_whole_in_memory(files):
    tracemalloc.start()
    try:
        (spec,) = settle_inputs([InputSlot("x", "float32", (10**7,))], {}, [], 0, files).specs
        assert tracemalloc.get_traced_memory()[1] < spec.file.size_bytes / 3
    finally:
        tracemalloc.stop()


def test_too_large_an_input_is_refused_before_any_is_written(files):
    slots = [InputSlot("small", "float32", (4,)), InputSlot("large", "float32", (10**9 + 1,))]
    with pytest.raises(SpecError, match="at most 4"):
        settle_inputs(slots, {}, [], 0, files)
    assert not list(files.listing())


@pytest.mark.parametrize("dtype", [np.int64, np.float32, ml_dtypes.int4])
def test_four_bit_values_are_packed_low_half_first(files, tmp_path, dtype):
    np.save(tmp_path / "q.npy", np.array([1, -2, 7], dtype))
    assert stored(files, InputSlot("q", "int4", (3,)), tmp_path / "q.npy") == ("int4", [3], b"\xe1\x07")


@pytest.mark.parametrize(("dtype", "value"), [("int4", 8), ("uint4", -1), ("float4_e2m1fn", 7.5)])
def test_a_value_beyond_four_bits_is_refused(files, dtype, value):
    with pytest.raises(SpecError, match="cannot hold"):
        stored(files, InputSlot("q", dtype, (1,)), np.array([value]))


def test_a_sequence_takes_one_tensor_or_a_stack_but_not_none(files):
    slot = InputSlot("s", "uint8", ("s:length", 2), sequence=True)
    assert stored(files, slot, np.array([1, 2])) == ("sequence:uint8", [1, 2], b"\1\2")
    assert stored(files, slot, np.array([[1, 2], [3, 4]]).T) == ("sequence:uint8", [2, 2], b"\1\3\2\4")
    with pytest.raises(SpecError, match="0 tensors"):
        stored(files, slot, np.zeros((0, 2)))


def test_unnamed_arrays_feed_the_inputs_in_order(files, tmp_path):
    np.savez(tmp_path / "in.npz", np.zeros(2), np.zeros(3))
    slots = [InputSlot(name, "float64", (f"{name}:0",)) for name in "ba"]
    assert settle_inputs(slots, {}, [(None, tmp_path / "in.npz")], 0, files).dims == {"b:0": 2, "a:0": 3}
