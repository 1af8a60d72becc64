"""Arm NN's optimized graph, as `SerializeToDot` writes it: every layer, with its backend."""

import re
from dataclasses import dataclass, field
from typing import Any

from opfarm.formats.source import Source

_NODE = re.compile(r'\s*([0-9]{1,20}) \[label="\{\w+\|(.*)\}"\];')
_EDGE = re.compile(r"\s*([0-9]{1,20}) -> ([0-9]{1,20}) \[label=< (.*) >\];")
_INTEGERS = re.compile(r"[(\[]-?[0-9]{1,10}(?:, ?-?[0-9]{1,10}){0,15}[)\]]")
_NUMBER = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]{1,18})?")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])| ")
_FLAGS = {"true": True, "false": False}

NATIVE_BACKENDS = {"gpuacc": "GpuAcc", "cpuacc": "CpuAcc", "cpuref": "CpuRef"}
"""Fastest first."""


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    backend: str
    """Arm NN's name for it: `CpuAcc`."""
    details: dict[str, Any] = field(default_factory=dict)


def read_armnn_graph(source: Source) -> list[Layer]:
    """Layers in the order that they run in."""
    layers: dict[str, Layer] = {}
    line = ""
    for line in source.lines():
        if node := _NODE.fullmatch(line):
            layers[node[1]] = _layer(node[2])
        elif (edge := _EDGE.fullmatch(line)) and edge[1] in layers and edge[2] in layers:
            tensor = {"shape": parse_shape(edge[3])}
            layers[edge[2]].details.setdefault("inputs", []).append(tensor)
            # An edge does not say which output it leaves from, so those of one shape are listed once.
            if tensor not in (outputs := layers[edge[1]].details.setdefault("outputs", [])):
                outputs.append(tensor)
    if not layers or line.strip() != "}":
        raise source.error("is not a whole Arm NN graph", "Run the job again.")
    return list(layers.values())


def parameter(key: str, value: str) -> tuple[str, Any]:
    """`Stride(X,Y)`, `(2,2)` becomes `stride`, `[2, 2]`."""
    # Only pooling's window has no word before its brackets.
    name = _WORD_START.sub("_", key.partition("(")[0].strip()).lower() or "window"
    if name in ("inputs", "outputs"):
        name = f"{name}_parameter"
    if _NUMBER.fullmatch(value):
        return name, float(value) if "." in value else int(value)
    return name, parse_shape(value) or _FLAGS.get(value, value)


def parse_shape(text: str) -> list[int] | None:
    return [int(size) for size in text[1:-1].split(",")] if _INTEGERS.fullmatch(text) else None


def _layer(label: str) -> Layer:
    pairs = (item.partition(" : ") for item in label.replace("\\<", "<").replace("\\>", ">").split("\\l"))
    values = {key: value for key, separator, value in pairs if separator and key != "Guid"}
    kind = values.pop("LayerType", "Unknown")
    name, backend = values.pop("LayerName", ""), values.pop("BackendID", "Unknown")
    return Layer(name, kind, backend, dict(parameter(key, value) for key, value in values.items()))
