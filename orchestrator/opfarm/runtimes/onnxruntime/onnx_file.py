"""Reads an ONNX model, or an `.ort` one, without a runtime."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opfarm.errors import ModelError
from opfarm.models.description import InputSlot, read_head
from opfarm.models.dtypes import STRING
from opfarm.runtimes.onnxruntime import ort_file
from opfarm.runtimes.onnxruntime.collation.names import ModelNode

_NAMED_FILES = 20
# Ops whose first output holds their first input's values.
_CARRIERS = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# By op type and the position of an input that holds indices, the position of the table that they index.
_TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 3,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 3,
}


def load(path: Path) -> onnx.ModelProto:
    """External weights are not read. An `.ort` model comes back as its bare graph."""
    if ort_file.is_ort(read_head(path)):
        return ort_file.load_outline(path)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = None
    # A file that ends between two fields still parses, but the opsets come after the graph.
    if model is None or not model.graph.output or not model.opset_import:
        raise ModelError(
            f"{path} is not a whole ONNX model: it is cut off, damaged or another kind of file.",
            "Export or copy it again, and compare its size with the original's.",
        )
    return model


def nodes(model: onnx.ModelProto) -> list[ModelNode]:
    return [
        ModelNode(
            name=_text(n.name),
            type=_text(n.op_type),
            inputs=[*map(_text, n.input)],
            outputs=[*map(_text, n.output)],
        )
        for graph in _graphs(model.graph)
        for n in graph.node
    ]


def context_nodes(model: onnx.ModelProto) -> list[dict[str, onnx.AttributeProto]]:
    """The attributes of each precompiled partition."""
    return [{a.name: a for a in node.attribute} for node in model.graph.node if node.op_type == "EPContext"]


def referred_files(model: onnx.ModelProto, path: Path) -> dict[str, tuple[str, int]]:
    """The weights and context binaries that the model refers to, each with its kind and its least size."""
    least_bytes: dict[str, int] = defaultdict(int)
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = {pair.key: pair.value for pair in tensor.external_data}
            end = sum(int(entry[key]) for key in ("offset", "length") if entry.get(key, "").isdecimal())
            name = _relative(entry.get("location", ""), path)
            least_bytes[name] = max(least_bytes[name], end)
    kinds = dict.fromkeys(least_bytes, "weights file")
    for attributes in context_nodes(model):
        embedded = "embed_mode" not in attributes or attributes["embed_mode"].i
        if not embedded and (cache := attributes.get("ep_cache_context")) and cache.s:
            kinds[_relative(cache.s.decode(errors="replace"), path)] = "context binary"
    return {name: (kind, least_bytes[name]) for name, kind in kinds.items()}


def companion_files(model: onnx.ModelProto, path: Path) -> dict[str, Path]:
    """The files that the model refers to, each checked to be whole."""
    referred = referred_files(model, path)
    if len(missing := [name for name in referred if not os.path.exists(path.parent / name)]) > 1:
        more = f" and {len(missing) - _NAMED_FILES} more" if len(missing) > _NAMED_FILES else ""
        raise ModelError(
            f"{path} refers to files that do not exist: {', '.join(missing[:_NAMED_FILES])}{more}.",
            "Put them beside the model.",
        )
    for name, (kind, least_bytes) in referred.items():
        read_head(path.parent / name, kind)
        if (size := (path.parent / name).stat().st_size) < least_bytes:
            raise ModelError(
                f"The {kind} {path.parent / name} is cut off: it has {size} of {least_bytes} bytes.",
                "Copy it again.",
            )
    return {name: path.parent / name for name in referred}


def name_anonymous_dims(model: onnx.ModelProto) -> bool:
    """Call each unnamed free dimension `INPUT:AXIS`, so that it can be fixed. True if there was one."""
    changed = False
    for value in model.graph.input:
        for axis, dim in enumerate(_tensor_type(value.type).shape.dim):
            fixed = dim.HasField("dim_value") and dim.dim_value >= 0
            if not fixed and dim.dim_param in ("", "?", "-1", "None"):
                dim.dim_param = f"{value.name}:{axis}"
                changed = True
    return changed


def input_slots(model: onnx.ModelProto) -> list[InputSlot]:
    graph = model.graph
    defaults = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    limits = _index_limits(graph)
    slots = []
    for value in graph.input:
        # Before IR 4 every weight is listed as an input, and none can be overridden.
        if (value.name in defaults and model.ir_version < 4) or value.type.HasField("optional_type"):
            continue
        tensor, sequence = _tensor_type(value.type), value.type.HasField("sequence_type")
        if not (value.type.sequence_type.elem_type if sequence else value.type).HasField("tensor_type"):
            raise ModelError(
                f"The input {value.name!r} is neither a tensor nor a sequence of tensors, "
                "and opfarm feeds only those.",
                "Export the model with a tensor for each input.",
            )
        shape = tuple(dim.dim_param or dim.dim_value for dim in tensor.shape.dim)
        if sequence:
            shape = (f"{_text(value.name)}:length", *shape)
        slots.append(
            InputSlot(
                name=_text(value.name),
                dtype=_dtype_name(tensor.elem_type),
                shape=shape if tensor.HasField("shape") else None,
                index_limit=limits.get(value.name),
                required=value.name not in defaults,
                sequence=sequence,
            )
        )
    return slots


def _tensor_type(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    """Of a tensor, or of each tensor in a sequence."""
    return (kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind).tensor_type


def _index_limits(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that indexes tables of weights, the number of rows in the smallest."""
    shapes: dict[str, list[int]] = {}
    origins = {value.name: value.name for value in graph.input}
    limits: dict[str, int] = {}
    for part in _graphs(graph):
        shapes.update((tensor.name, list(tensor.dims)) for tensor in part.initializer)
        for node in (node for node in part.node if node.output):
            attributes = {attribute.name: attribute for attribute in node.attribute}
            first = node.input[0] if node.input else ""
            if node.op_type == "Constant" and "value" in attributes:
                shapes[node.output[0]] = list(attributes["value"].t.dims)
            elif node.op_type in ("Cast", "DequantizeLinear", "Identity") and first in shapes:
                shapes[node.output[0]] = shapes[first]
            elif node.op_type in _CARRIERS and first in origins:
                origins[node.output[0]] = origins[first]
            for position, name in enumerate(node.input):
                table = _TABLES.get((node.op_type, position))
                if name in origins and table is not None and table < len(node.input):
                    shape = shapes.get(node.input[table], [])
                    axis = next((a.i for key, a in attributes.items() if key.endswith("axis")), 0)
                    if -len(shape) <= axis < len(shape):
                        limits[origins[name]] = min(limits.get(origins[name], shape[axis]), shape[axis])
    return limits


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _graphs(inner)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    functions = [onnx.GraphProto(node=function.node) for function in model.functions]
    for graph in (inner for outer in (model.graph, *functions) for inner in _graphs(outer)):
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            yield from (attribute.t, *attribute.tensors)


def _relative(location: str, model: Path) -> str:
    name = posixpath.normpath(location)
    if name.startswith("/") or name.split("/")[0] in (".", "..") or any(c in name for c in "\0\n\r"):
        raise ModelError(
            f"{model} refers to {location!r}, which is not a file inside the model's folder.",
            "Save the model again with its weights beside it.",
        )
    return name


def _dtype_name(element_type: int) -> str:
    if element_type == onnx.TensorProto.STRING:
        return STRING
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        return f"ONNX type {element_type}"


def _text(name: str | bytes) -> str:
    """Protobuf hands back bytes for a name that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name
