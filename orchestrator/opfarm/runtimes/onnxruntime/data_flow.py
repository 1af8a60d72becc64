"""Follows an ONNX model's inputs through its graph, subgraphs and functions, to what their values decide."""

from collections import ChainMap, deque
from collections.abc import Hashable, Sequence

import onnx

from opfarm.models.description import InputSlot
from opfarm.models.workload import ALL, FIRST, LATER, NONE, SECOND, DataFlow, OpRules

_MOST_NODES = 200_000
"""Each call is followed on its own, and functions that call each other can unfold without end."""


def _each(operands: slice, kinds: str) -> dict[str, slice]:
    return dict.fromkeys(kinds.split(), operands)


_RULES = OpRules(
    sizing={
        **_each(ALL, "Range NonMaxSuppression"),
        **_each(FIRST, "NonZero Unique ConstantOfShape BlackmanWindow HammingWindow HannWindow"),
        **_each(FIRST, "ImageDecoder StringNormalizer StringSplit Tokenizer"),
        **_each(SECOND, "Compress Expand OneHot Pad Reshape Tile TopK Split SplitToSequence"),
        **_each(SECOND, "AffineGrid CenterCropPad DFT Upsample"),
        **_each(LATER, "Col2Im Resize Slice"),
        "MaxUnpool": slice(2, 3),
        "MelWeightMatrix": slice(2),
        "STFT": slice(1, None, 2),
    },
    counts={
        **_each(SECOND, "Expand OneHot Reshape Tile TopK Upsample DFT STFT"),
        **_each(FIRST, "ConstantOfShape Loop BlackmanWindow HammingWindow HannWindow"),
        "Resize": slice(-1, None),  # Its scales or its sizes, in any opset.
    },
    divisors={"Div": SECOND, "Mod": SECOND, "Range": slice(2, 3)},
    carried={
        **_each(FIRST, "Abs Cast CastLike Expand Flatten Floor Gather Identity Reshape Round Slice Split"),
        **_each(FIRST, "Squeeze Transpose Unsqueeze"),
        "Concat": ALL,
    },
    measuring={"Shape", "Size", "SequenceLength", "EyeLike", "RandomNormalLike", "RandomUniformLike"},
    sized_by={
        **_each(FIRST, "CastLike Scatter ScatterElements ScatterND"),
        **_each(NONE, "Shape Size SequenceLength"),
    },
)
_INTEGERS = {number for name, number in onnx.TensorProto.DataType.items() if "INT" in name}
_SEARCHES = {"BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"}
"""ONNX Runtime's own loops, which generate tokens until the model says to stop."""

_Scope = ChainMap[str, Hashable]


def mark_inputs(slots: Sequence[InputSlot], model: onnx.ModelProto) -> list[InputSlot]:
    tracer = _Tracer(model)
    scope = tracer.enter(model.graph, ChainMap())
    tracer.follow()
    for output in model.graph.output:
        if not _has_fixed_size(output.type.tensor_type):
            tracer.flow.add_output(scope.get(output.name, object()), output.name)
    return tracer.flow.marked(slots, _tensors([slot.name for slot in slots], scope))


def _has_fixed_size(tensor: onnx.TypeProto.Tensor) -> bool:
    return tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim)


def _tensors(names: Sequence[str], scope: _Scope) -> list[Hashable]:
    """A weight, or an input that was left out, depends on nothing."""
    return [scope.get(name) or object() for name in names]


class _Tracer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.flow = DataFlow(_RULES)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._waiting: deque[tuple[Sequence[onnx.NodeProto], _Scope]] = deque()
        self._nodes = 0

    def enter(self, graph: onnx.GraphProto, outer: _Scope) -> _Scope:
        return self._open(graph.node, [value.name for value in graph.input], outer)

    def follow(self) -> None:
        while self._waiting:
            nodes, scope = self._waiting.popleft()
            for node in nodes:
                self._add(node, _tensors(node.input, scope), _tensors(node.output, scope), scope)

    def _open(self, nodes: Sequence[onnx.NodeProto], inputs: Sequence[str], outer: _Scope) -> _Scope:
        names = [*inputs, *(name for node in nodes for name in node.output)]
        scope = outer.new_child({name: object() for name in names if name})
        self._waiting.append((nodes, scope))
        self._nodes += len(nodes)
        return scope

    def _add(
        self, node: onnx.NodeProto, inputs: list[Hashable], outputs: list[Hashable], scope: _Scope
    ) -> None:
        flow = self.flow
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function and self._nodes < _MOST_NODES:
            inner = self._open(function.node, function.input, ChainMap())
            flow.pass_on(inputs, _tensors(function.input, inner))
            flow.pass_on(_tensors(function.output, inner), outputs)
            return
        bodies = [self._ends(attribute.g, scope) for attribute in node.attribute if attribute.HasField("g")]
        name = f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
        if node.op_type == "If":
            flow.add_choice(inputs, f"the branch of {name}")
            for _, results in bodies:
                flow.pass_on(results, outputs)
        elif node.op_type == "Loop":
            flow.add_op("Loop", inputs[:1], [])
            for arguments, results in bodies:
                flow.add_choice([*inputs[:2], *results[:1]], f"the number of turns of {name}")
                flow.pass_on(inputs[1:], arguments[1:])
                flow.pass_on(results, arguments[1:])
                flow.pass_on(results[1:], outputs)
        elif node.op_type in ("Scan", "SequenceMap"):
            scanned = next((a.i for a in node.attribute if a.name == "num_scan_inputs"), len(inputs))
            for arguments, results in bodies:
                flow.pass_on(inputs[-len(arguments) :], arguments)  # Opset 8 has the lengths first.
                flow.pass_on(results, arguments[:-scanned])
                flow.pass_on(results, outputs)
        else:
            truncates = any(a.name == "to" and a.i in _INTEGERS for a in node.attribute)
            flow.add_op(node.op_type, inputs, outputs, truncates=truncates)
            if node.op_type in _SEARCHES:
                flow.add_choice(inputs, f"the number of turns of {name}")

    def _ends(self, graph: onnx.GraphProto, outer: _Scope) -> tuple[list[Hashable], list[Hashable]]:
        scope = self.enter(graph, outer)
        arguments, results = ([value.name for value in values] for values in (graph.input, graph.output))
        return _tensors(arguments, scope), _tensors(results, scope)
