"""Finds which tensors of an ONNX model can be read, and rewrites the model to expose or replace them.

Nothing here runs the model or ONNX's shape inference, which are native code that a model could crash.
"""

import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opfarm.analysis.layer_matching import Dataflow, FlowOp
from opfarm.analysis.quantization import Quantization
from opfarm.errors import ModelError
from opfarm.runtimes.layer_pass import Array, Tap
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.store.files import FileStore
from opfarm_protocol.spec import JobSpec

SIZES = "opfarm:sizes"
_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16}
_CODES = {"int8", "uint8", "int16", "uint16"}
_FUSED = {"Relu", "Clip"}
"""Backends merge these into the op before them, unless its output is exposed. And a quantizer gives that
output the range of the activation, so its clipping is meant."""
_FOLDABLE = {*_FUSED, "BatchNormalization", "Identity", "Dropout"}
_OF_SHAPE_ONLY = {"Shape", "Size"}
_NEVER_REAL = {
    *("ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "Multinomial", "DynamicQuantizeLinear", _Q),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"),
    *("SequenceConstruct", "SplitToSequence", "Optional", "ZipMap", "If", "Loop", "Scan"),
}
_TYPED_BY = {"Where": 1, "CastLike": 1, "OneHot": 2, "EmbedLayerNormalization": 2}
"""The input whose type the output has, where that is not the first."""
_OUTPUT_SCALE_AT = {"QLinearConv": 6, "QLinearConcat": 0, "QGemm": 7}
"""In any other QLinear op, the output's scale and zero point are the last two inputs."""


class OnnxGraph:
    def __init__(self, spec: JobSpec, store: FileStore) -> None:
        self.files = spec.model.files
        self.inputs = {given.name: given for given in spec.inputs}
        self._store = store
        self._model = onnx_file.load(store.path(self.files[0].sha256))
        graph = self._model.graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self.outputs = [value.name for value in graph.output]
        self.coded: dict[str, Quantization] = {}
        inputs = [value.name for value in graph.input if value.name not in self._constants]
        self._origins = {name: name for name in inputs}
        """For each tensor that depends on the inputs' values, itself before any quantizing."""
        self._real = {value.name for value in graph.input if value.type.tensor_type.elem_type in _FLOATS}
        self._real |= {name for name, tensor in self._constants.items() if tensor.data_type in _FLOATS}
        self._quantized: dict[str, tuple[str, Quantization | None]] = {}
        ops = [op for node in _in_order(graph) if (op := self._follow(node))]
        names = {name: name for name in self._origins.values()}
        ends = [self._origins.get(name, name) for name in self.outputs]
        names.update(zip(ends, self.outputs, strict=True))
        if not all(isinstance(name, str) for name in self._origins):  # Protobuf then hands back bytes.
            raise ModelError(f"{spec.model.name} has a tensor whose name is not UTF-8.")
        self.flow = Dataflow(inputs, ops, ends, names)
        self.taps = list(self._find_taps())

    def exposing(self, tensors: Sequence[str]) -> tuple[onnx.ModelProto, list[str]]:
        """A copy whose outputs are its own and then these, and the names of them all."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.ir_version = max(model.ir_version, 4)  # From which a weight need not be an input too.
        added = [name for name in dict.fromkeys(tensors) if name not in self.outputs]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
        return model, [*self.outputs, *added]

    def counting(self, tensors: Sequence[str]) -> tuple[onnx.ModelProto, list[str]]:
        """A copy with the output `SIZES`: how many values each of these holds."""
        model, outputs = self.exposing([SIZES])
        graph, flat = model.graph, f"{SIZES}:flat"
        graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), flat))
        parts = [f"{SIZES}:{index}" for index in range(len(tensors))]
        for tensor, part in zip(tensors, parts, strict=True):
            graph.node.append(helper.make_node("Size", [tensor], [f"{part}:scalar"]))
            graph.node.append(helper.make_node("Reshape", [f"{part}:scalar", flat], [part]))
        graph.node.append(helper.make_node("Concat", parts, [SIZES], axis=0))
        return model, outputs

    def replaying(
        self, tensors: Sequence[str], fed: Mapping[str, Array]
    ) -> tuple[onnx.ModelProto, list[str]]:
        """As `exposing`, and its ops read the values in `fed` in place of those tensors."""
        model, outputs = self.exposing(tensors)
        graph, renamed = model.graph, {}
        for name, values in fed.items():
            renamed[name] = f"opfarm:fed:{name}"
            graph.initializer.append(numpy_helper.from_array(values, renamed[name]))
        for node in (inner for outer in graph.node for inner in _with_inner_nodes(outer)):
            node.input[:] = [renamed.get(name, name) for name in node.input]
        return model, outputs

    def _follow(self, node: onnx.NodeProto) -> FlowOp | None:
        kind, made = node.op_type, [name for name in node.output if name]
        if not made:
            return None
        if kind == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._constants[made[0]] = node.attribute[0].t
        if self._gives_reals(node):
            self._real.update(made if kind == "Split" else made[:1])
        read = [i for inner in _with_inner_nodes(node) for i in inner.input if i in self._origins]
        if not read or kind in _OF_SHAPE_ONLY:
            return None
        if kind in (_Q, _DQ) and node.input[0] in self._origins:
            origin = self._origins[made[0]] = self._origins[node.input[0]]
            if kind == _Q:
                self._quantized.setdefault(origin, (made[0], self._quantization(node.input[1:])))
            return None
        self._origins.update((name, name) for name in made)
        if kind.startswith("QLinear") or kind == "QGemm":
            if coding := self._quantization(node.input[_OUTPUT_SCALE_AT.get(kind, -2) :]):
                self.coded[made[0]] = coding
            kind = kind.removeprefix("QLinear").removeprefix("Q")
        return FlowOp(kind, tuple(self._origins[name] for name in read), tuple(made), kind in _FOLDABLE)

    def _gives_reals(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Cast":
            return any(a.name == "to" and a.i in _FLOATS for a in node.attribute)
        if node.op_type == "Constant":
            return any(a.t.data_type in _FLOATS or a.name.startswith("value_float") for a in node.attribute)
        if node.op_type in _NEVER_REAL or node.op_type in _OF_SHAPE_ONLY:
            return False
        typed_by = node.input[_TYPED_BY.get(node.op_type, 0) :][:1]
        return node.op_type in (_DQ, "MatMulIntegerToFloat") or not self._real.isdisjoint(typed_by)

    def _find_taps(self) -> Iterator[Tap]:
        """A quantized tensor is read after its QuantizeLinear: before it, the op would run in floats."""
        flow = self.flow
        fused = {op.inputs[0] for op in flow.ops if op.type in _FUSED}
        fused -= {*flow.outputs, *(name for op in flow.ops if op.type not in _FUSED for name in op.inputs)}
        # QNN refuses a model that exposes the codes behind one of its outputs.
        ends = dict(zip(flow.outputs, self.outputs, strict=True))
        made = [(name, "input") for name in flow.inputs if name in self._quantized]
        kinds = {name: op.type for op in flow.ops for name in op.outputs}
        for op in flow.ops:
            before = f"{kinds[op.inputs[0]]}+" if op.inputs[0] in fused and op.inputs[0] in kinds else ""
            made += [(name, before + op.type) for name in op.outputs if name not in fused]
        for tensor, kind in made:
            if tensor in self.coded:
                yield Tap(tensor, kind, ends.get(tensor, tensor), self.coded[tensor])
            elif tensor in self._quantized:
                codes, coding = self._quantized[tensor]
                if coding:
                    yield Tap(tensor, kind, ends.get(tensor, codes), coding)
            elif tensor in self._real:
                yield Tap(tensor, kind, tensor)

    def _quantization(self, names: Sequence[str]) -> Quantization | None:
        """None unless one constant scale serves the whole tensor, and its codes are whole bytes."""
        try:
            scale = self._scalar(names[0]) if names else None
            zero = self._scalar(names[1]) if len(names) > 1 and names[1] else np.zeros(1, np.uint8)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"The scale or zero point {names[0]!r} is damaged.") from error
        if scale is None or zero is None or zero.dtype.name not in _CODES:
            return None
        step = float(scale.item())
        return Quantization(zero.dtype.name, step, int(zero.item())) if 0 < step < math.inf else None

    def _scalar(self, name: str) -> Array | None:
        tensor = self._constants.get(name)
        if tensor is None or math.prod(tensor.dims) != 1:
            return None
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        # ONNX's own loader would open the path that the model names.
        entry = {pair.key: pair.value for pair in tensor.external_data}
        location = posixpath.normpath(entry.get("location", ""))
        file = next((file for file in self.files if file.name == location), None)
        if file is None:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.fromfile(
            self._store.path(file.sha256), dtype, 1, offset=int(entry.get("offset", 0))
        ).reshape(())


def _with_inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The body of an If or a Loop may read any tensor around it."""
    yield node
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            for inner in graph.node:
                yield from _with_inner_nodes(inner)


def _in_order(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """ONNX asks for sorted nodes, but ONNX Runtime does not, and some tools leave them unsorted."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    seen: set[int] = set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, ready = stack.pop()
        if ready:
            yield nodes[index]
        elif index not in seen:
            seen.add(index)
            read = [name for inner in _with_inner_nodes(nodes[index]) for name in inner.input]
            stack += [(index, True), *((makers[name], False) for name in read if name in makers)]
