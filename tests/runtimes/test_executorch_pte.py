"""Expected values are those that tests/fixtures/executorch/export.py exports."""

from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import ModelError
from opfarm.runtimes.executorch.pte import MethodInput, method_names, read_data_keys, read_method
from opfarm.runtimes.executorch.pte_delegates import QnnTarget
from tests.fixtures.executorch import FOLDER, damaged


def forward(name):
    return read_method(FOLDER / f"{name}.pte", "forward")


def test_the_xnnpack_sample_has_three_partitions_with_11_ops_and_two_kernels():
    method = forward("tiny_xnnpack")
    assert [len(delegate.node_types) for delegate in method.delegates] == [5, 4, 2]
    assert method.delegates[2].node_types == ("FullyConnected", "Softmax")
    assert {method.calls[0, 1], method.calls[0, 3]} == {"aten::cumsum.out", "aten::mean.out"}
    assert method.inputs == [MethodInput(0, "float32", (1, 3, 32, 32), False, None)]
    assert not method.external_keys


def test_the_qnn_sample_is_for_sm8650_with_detailed_profiling():
    (delegate,) = forward("tiny_qnn").delegates
    assert (delegate.backend, delegate.node_types) == ("qnn-htp", None)
    assert delegate.qnn.targets == (QnnTarget("SM8650", "v75"),)
    assert (delegate.qnn.profile_level, delegate.qnn.performance_mode) == ("detailed", "burst")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qnn_online", (True, False, False)),
        ("qnn_dump", (False, True, False)),
        ("qnn_split", (False, False, True)),
    ],
)
def test_reads_the_flags_compiled_into_a_qnn_program(name, flags):
    spec = forward(name).delegates[0].qnn
    assert (spec.online_prepare, spec.dumps_tensors, spec.shared_buffer) == flags


def test_each_method_has_its_own_tensor_inputs():
    path = FOLDER / "methods.pte"
    assert sorted(method_names(path)) == ["branch", "channels_last", "rows", "scale"]
    assert [tensor.position for tensor in read_method(path, "scale").inputs] == [0, 2]
    assert read_method(path, "rows").inputs == [MethodInput(0, "float32", (8, 3), True, None)]


def test_external_constants_are_those_of_kernels_and_of_delegates():
    method = forward("external")
    assert read_data_keys(FOLDER / "table.ptd") == {"table.weight"}
    assert method.external_keys == {"table.weight"} | read_data_keys(FOLDER / "head.ptd")
    assert len(method.external_keys) == 3


def test_the_limit_on_ops_counts_those_inside_delegates(monkeypatch):
    monkeypatch.setattr("opfarm.runtimes.executorch.pte.MAX_OPS", 12)
    with pytest.raises(ModelError, match="more than 12 ops"):
        forward("tiny_xnnpack")


def test_an_input_that_indexes_an_embedding_is_limited_to_its_rows():
    assert forward("external").inputs == [MethodInput(0, "int64", (1, 3), False, 5)]


@pytest.mark.parametrize(
    ("name", "read"),
    [("tiny_qnn.pte", lambda path: read_method(path, "forward")), ("head.ptd", read_data_keys)],
)
def test_a_file_that_lacks_its_last_byte_is_cut_off(tmp_path, name, read):
    (tmp_path / name).write_bytes((FOLDER / name).read_bytes()[:-1])
    with pytest.raises(ModelError, match=f"{name} is not a whole .* cut off"):
        read(tmp_path / name)


@pytest.mark.parametrize(("name", "within"), [("external", None), ("methods", None), ("tiny_qnn", 1280)])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(data=strategies.data())
def test_a_damaged_program_is_read_or_refused(tmp_path_factory, name, within, data):
    path = tmp_path_factory.getbasetemp() / "damaged.pte"
    path.write_bytes(data.draw(damaged((FOLDER / f"{name}.pte").read_bytes(), within)))
    with suppress(ModelError):
        for method in method_names(path):
            assert all(size >= 0 for tensor in read_method(path, method).inputs for size in tensor.shape)
