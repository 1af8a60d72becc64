"""The models that `opfarm demo` and the device checks run."""

import platform
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_IR_VERSION, _OPSET = 8, 17  # Old enough for any release of the runtime that opfarm drives.


def squeezenet() -> Path:
    """The real network, with constant weights, as the `onnx` package ships it."""
    return Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"


def has_qnn_emulator() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64") and bool(
        find_spec("onnxruntime_qnn")
    )


def with_fallback(folder: Path) -> Path:
    """Two quantized convolutions, and between them a Hardmax, which QNN lacks."""
    return _quantized(
        folder / "fallback_demo.onnx", [("Conv", "stem"), ("Hardmax", "pick_peak"), ("Conv", "head")]
    )


def probe(folder: Path) -> Path:
    """One small quantized convolution, which every backend can run."""
    return _quantized(folder / "probe.onnx", [("Conv", "conv")])


def _quantized(path: Path, layers: list[tuple[str, str]]) -> Path:
    random = np.random.default_rng(0)
    channels = 8
    constants: dict[str, NDArray[Any]] = {
        "scale": np.array(1 / 64, np.float32),
        "weight_scale": np.array(1 / 1024, np.float32),
        "zero": np.array(128, np.uint8),
    }
    nodes = []

    def add(kind: str, name: str, *inputs: str) -> str:
        pads = {"pads": [1] * 4, "kernel_shape": [3, 3]} if kind == "Conv" else {}
        nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, None, None, None, **pads))
        return f"{name}_out"

    def rounded(name: str, value: str) -> str:
        return add(
            "DequantizeLinear",
            f"{name}_dq",
            add("QuantizeLinear", f"{name}_q", value, "scale", "zero"),
            "scale",
            "zero",
        )

    value = rounded("image", "image")
    for kind, name in layers:
        weights = []
        if kind == "Conv":
            constants[f"{name}_w"] = random.integers(0, 256, (channels, channels, 3, 3), np.uint8)
            weights = [add("DequantizeLinear", f"{name}_w_dq", f"{name}_w", "weight_scale", "zero")]
        value = rounded(name, add(kind, name, value, *weights))
    ends = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, channels, 16, 16])]
        for n in ("image", value)
    ]
    graph = helper.make_graph(
        nodes, path.stem, ends[0], ends[1], [numpy_helper.from_array(v, n) for n, v in constants.items()]
    )
    onnx.save(
        helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]),
        path,
    )
    return path
