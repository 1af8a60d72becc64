"""Reads the outline of an `.ort` model: inputs, nodes and the shapes of weights. Slots are `ort.fbs`'s."""

from collections.abc import Callable
from pathlib import Path

import onnx

from opfarm.errors import ModelError
from opfarm.formats.flatbuffer import FlatbufferError, Table, mapped, root

_IDENTIFIER = b"ORTM"
_TENSOR_TYPE, _SEQUENCE_TYPE = 1, 2
_DEEPEST_SUBGRAPH = 16
_FIXED_DIMENSION = 1


def is_ort(head: bytes) -> bool:
    return head[4:8] == _IDENTIFIER


def load_outline(path: Path, *, subgraphs: bool = False) -> onnx.ModelProto:
    try:
        with mapped(path) as data:
            model = root(data, identifier=_IDENTIFIER).required(1)
            graph = _graph(model.required(7), _DEEPEST_SUBGRAPH if subgraphs else 0)
            return onnx.ModelProto(ir_version=model.integer(0, "q"), graph=graph)
    except FlatbufferError as error:
        raise ModelError(f"{path} is cut off or damaged: {error}.", "Convert or copy it again.") from error


def _graph(graph: Table, depth: int) -> onnx.GraphProto:
    values = {value.string(0): value for value in graph.tables(1)}
    nodes = sorted(graph.tables(2), key=lambda node: node.integer(4, "I"))
    return onnx.GraphProto(
        initializer=[_weight(tensor) for tensor in graph.tables(0)],
        input=[_value(name, values[name]) for name in graph.strings(5) if name in values],
        output=[_value(name, values[name]) for name in graph.strings(6) if name in values],
        node=[_node(node, depth) for node in nodes],
    )


def _weight(tensor: Table) -> onnx.TensorProto:
    tensor.span(4)  # Its values are not needed, but they must be in the file.
    return onnx.TensorProto(name=tensor.string(0), dims=tensor.numbers(2, "q"))


def _node(node: Table, depth: int) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=node.string(0),
        op_type=node.string(5),
        input=node.strings(8),
        output=node.strings(9),
        attribute=[_attribute(attribute, depth) for attribute in node.tables(10)],
    )


def _attribute(attribute: Table, depth: int) -> onnx.AttributeProto:
    inner = attribute.table(7) if depth else None
    graph = _graph(inner, depth - 1) if inner else None
    return onnx.AttributeProto(name=attribute.string(0), i=attribute.integer(4, "q"), g=graph)


def _value(name: str, value: Table) -> onnx.ValueInfoProto:
    kind = value.table(2)
    make: Callable[..., onnx.ValueInfoProto] = onnx.helper.make_tensor_value_info
    if kind and kind.integer(1, "B") == _SEQUENCE_TYPE:
        kind, make = kind.required(2).required(0), onnx.helper.make_tensor_sequence_value_info
    if kind is None or kind.integer(1, "B") != _TENSOR_TYPE:
        return onnx.ValueInfoProto(name=name)
    tensor = kind.required(2)
    shape = tensor.table(1)
    dims = [_dimension(dim.table(0)) for dim in shape.tables(0)] if shape else None
    return make(name, tensor.integer(0, "i"), dims)


def _dimension(value: Table | None) -> int | str | None:
    if value is None:
        return None
    return value.integer(1, "q") if value.integer(0, "b") == _FIXED_DIMENSION else value.string(2)
