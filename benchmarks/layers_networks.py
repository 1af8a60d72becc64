"""Tiny seeded networks of three kinds, their quantized forms, and faults to plant in them."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_IMAGE, _TOKENS = (1, 3, 12, 12), (1, 12, 16)
_CALIBRATION_SAMPLES = 16


class NetworkBuilder:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], f"{name}_node", **attributes))
        return name

    def constant(self, values: Any, dtype: str = "float32") -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self._weights)}"))
        return self._weights[-1].name

    def weight(self, spread: float, *shape: int, mean: float = 0) -> str:
        return self.constant(self._random.normal(mean, spread, shape))

    def conv(self, x: str, before: int, after: int, size: int = 3, group: int = 1, gain: float = 1) -> str:
        spread = gain * (2 * group / before / size**2) ** 0.5
        weights = self.weight(spread, after, before // group, size, size), self.weight(0.1, after)
        return self.op("Conv", x, *weights, kernel_shape=[size] * 2, pads=[size // 2] * 4, group=group)

    def dense(self, x: str, before: int, after: int) -> str:
        return self.op("MatMul", x, self.weight(before**-0.5, before, after))

    def classify(self, x: str, width: int) -> str:
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Gemm", pooled, self.weight(0.3, width, 32), self.weight(0.1, 32))

    def model(self, shape: tuple[int, ...], output: str, output_shape: tuple[int, ...]) -> onnx.ModelProto:
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)]
            for name, sizes in (("x", shape), (output, output_shape))
        ]
        graph = helper.make_graph(self._nodes, "network", *ends, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def residual(seed: int, blocks: int = 3) -> onnx.ModelProto:
    net = NetworkBuilder(seed)
    x = net.op("Relu", net.conv("x", 3, 8))
    for _ in range(blocks):
        branch = net.conv(net.op("Relu", net.conv(x, 8, 8)), 8, 8, gain=1 / blocks)
        x = net.op("Relu", net.op("Add", branch, x))
    return net.model(_IMAGE, net.classify(x, 8), (1, 32))


def mobile(seed: int, blocks: int = 2) -> onnx.ModelProto:
    """Inverted residuals with depthwise convolutions, Relu6 and a sigmoid gate."""
    net = NetworkBuilder(seed)

    def relu6(x: str) -> str:
        return net.op("Clip", x, net.constant(0), net.constant(6))

    x = relu6(net.conv("x", 3, 8))
    for _ in range(blocks):
        wide = relu6(net.conv(relu6(net.conv(x, 8, 16, 1)), 16, 16, group=16))
        gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", wide), 16, 16, 1))
        x = net.op("Add", net.conv(net.op("Mul", wide, gate), 16, 8, 1), x)
    return net.model(_IMAGE, net.classify(x, 8), (1, 32))


def transformer(seed: int, blocks: int = 2) -> onnx.ModelProto:
    """An encoder with two heads."""
    net, x = NetworkBuilder(seed), "x"

    def normalized(x: str) -> str:
        return net.op("LayerNormalization", x, net.weight(0.1, 16, mean=1), net.weight(0.1, 16))

    def heads(x: str, order: list[int]) -> str:
        split = net.op("Reshape", net.dense(x, 16, 16), net.constant([1, 12, 2, 8], "int64"))
        return net.op("Transpose", split, perm=order)

    for _ in range(blocks):
        y = normalized(x)
        query, key, value = heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1]), heads(y, [0, 2, 1, 3])
        scores = net.op("Mul", net.op("MatMul", query, key), net.constant(8**-0.5))
        mixed = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores), value), perm=[0, 2, 1, 3])
        x = net.op("Add", x, net.dense(net.op("Reshape", mixed, net.constant(_TOKENS, "int64")), 16, 16))
        x = net.op("Add", x, net.dense(net.op("Gelu", net.dense(normalized(x), 16, 32)), 32, 16))
    return net.model(_TOKENS, normalized(x), _TOKENS)


NETWORKS: dict[str, Callable[[int], onnx.ModelProto]] = {
    "residual CNN": residual,
    "mobile CNN": mobile,
    "transformer": transformer,
}


def random_input(model: onnx.ModelProto, seed: int) -> Any:
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def quantized(model: onnx.ModelProto, overrides: Mapping[str, Any] | None = None) -> onnx.ModelProto:
    """To 8 bits, as ONNX Runtime's quantizer does for QNN."""
    from onnxruntime.quantization import quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Calibration:
        feeds = ({"x": random_input(model, 10**6 + n)} for n in range(_CALIBRATION_SAMPLES))

        def get_next(self) -> Any:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        quantize(source, target, get_qnn_qdq_config(source, Calibration(), init_overrides=overrides))
        return onnx.load(target)


def ranges(model: onnx.ModelProto) -> dict[str, tuple[Any, Any]]:
    """The scale and zero point of each inner tensor that has its own, by its name in the float model."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    sharing = ("Reshape", "Transpose", "Flatten")
    own = {node.output[0] for node in model.graph.node if node.op_type not in sharing}
    return {
        node.input[0]: (constants[node.input[1]], constants[node.input[2]])
        for node in model.graph.node
        if node.op_type == "QuantizeLinear" and node.input[0] in own and "_Quantize" not in node.input[0]
    }


def misquantized(model: onnx.ModelProto, tensor: str, scale: Any, zero_point: Any) -> onnx.ModelProto:
    from onnxruntime.quantization import QuantType

    wrong = {"scale": np.array(scale, np.float32), "zero_point": zero_point, "quant_type": QuantType.QUInt8}
    return quantized(model, {tensor: [wrong]})


def overflowing(model: onnx.ModelProto, tensor: str, factor: float) -> onnx.ModelProto:
    """Multiplies the tensor by itself and by `factor` squared, in `planted`, and then undoes that."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graph = changed.graph
    place = next(index for index, node in enumerate(graph.node) if node.output[0] == tensor)
    graph.node[place].output[0] = "kept"
    steps = [
        ("Mul", ["kept", "up"], "large"),
        ("Mul", ["large", "large"], "planted"),
        ("Sqrt", ["planted"], "root"),
        ("Mul", ["root", "down"], "magnitude"),
        ("Sign", ["kept"], "sign"),
        ("Mul", ["magnitude", "sign"], tensor),
    ]
    for offset, (kind, inputs, output) in enumerate(steps, 1):
        graph.node.insert(place + offset, helper.make_node(kind, inputs, [output], f"{output}_planted"))
    for name, value in (("up", factor), ("down", 1 / factor)):
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    return changed


def anonymized(model: onnx.ModelProto) -> onnx.ModelProto:
    """As a quantizer would leave it that keeps no name but the input's and the output's."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graph = changed.graph
    made = [name for node in graph.node for name in node.output if name != graph.output[0].name]
    names = {name: f"t{index}" for index, name in enumerate(made)}
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del graph.value_info[:]
    return changed
