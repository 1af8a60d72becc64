"""Where Arm NN put each layer: its optimized graph, as `SerializeToDot` writes it, and what it logs."""

import re
from collections.abc import Iterable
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
_VERSION = re.compile(r"\bArmNN v([0-9][0-9.]{0,20})")
_REFUSAL = re.compile(
    r"Layer of type (\w{1,80}) is not supported on requested backend (\w{1,80}) "
    r"for input data type (\w{1,40}).{0,80}?\(reason: (.{0,2000})\), falling back"
)


@dataclass(frozen=True)
class ArmnnLayer:
    name: str
    type: str
    backend: str
    """Arm NN's name for it: `CpuAcc`."""
    details: dict[str, Any] = field(default_factory=dict)


def read_armnn_graph(source: Source) -> list[ArmnnLayer]:
    """Layers in the order that they run in."""
    layers: dict[str, ArmnnLayer] = {}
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


def _layer(label: str) -> ArmnnLayer:
    pairs = (item.partition(" : ") for item in label.replace("\\<", "<").replace("\\>", ">").split("\\l"))
    values = {key: value for key, separator, value in pairs if separator and key != "Guid"}
    kind = values.pop("LayerType", "Unknown")
    name, backend = values.pop("LayerName", ""), values.pop("BackendID", "Unknown")
    return ArmnnLayer(name, kind, backend, dict(parameter(key, value) for key, value in values.items()))


@dataclass
class ArmnnLog:
    version: str | None = None
    refusals: dict[str, dict[str, str]] = field(default_factory=dict)
    """Why a backend (`CpuAcc`) refused layers, by their type: the log does not name them."""


def read_armnn_log(lines: Iterable[str]) -> ArmnnLog:
    log = ArmnnLog()
    for line in (line.replace("\N{NO-BREAK SPACE}", " ") for line in lines):
        if "Layer of type" in line and (refusal := _REFUSAL.search(line)):
            kind, backend, dtype, reason = refusal.groups()
            reason = reason.strip() or f"{backend} has no {kind} layer for {dtype}"
            reasons = log.refusals.setdefault(backend, {})
            if reason not in (known := reasons.get(kind, "")) and len(known) < 1000:
                reasons[kind] = f"{known}; or {reason}" if known else reason
        elif "ArmNN v" in line and (version := _VERSION.search(line)):
            log.version = version[1]
    return log
