"""Where one QNN graph's time goes: its ops, under the model's names and types, and what lies outside them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opfarm.analysis.breakdown import QDQ
from opfarm.runtimes.onnxruntime.collation.names import ModelNames, without_counter, without_token
from opfarm.runtimes.onnxruntime.collation.qnn_graphs import QnnGraph
from opfarm.runtimes.qnn.profile import ACCELERATOR, RPC, Execution, QnnOp, Stage
from opfarm_protocol.base import Node
from opfarm_protocol.result import Op, Phase

GRAPH_EDGES = ("Input", "Output")
"""HTP's own ops, which move a graph's tensors in and out."""
UNKNOWN_TYPE = "unknown"

_WORD = re.compile(r"[A-Z][A-Za-z]+")
_LAYERS = ("QNN (", "RPC (", "QNN accelerator (", "Accelerator (")
"""QNN times the same work at each of these depths, outermost first."""
_OVERHEADS = {
    "Time for initial VTCM acquire": "VTCM acquire",
    "Time for HVX + HMX power on and acquire": "HVX and HMX power-up",
}


def is_edge(op: QnnOp) -> bool:
    return op.name in GRAPH_EDGES


def qnn_ops(
    graph: QnnGraph, backend: str, partition: int | None, placed: Sequence[Node], names: ModelNames
) -> list[Op]:
    nodes = {node.name: node for node in placed if node.name}
    counted = has_counters([op.name for op in graph.ops if not is_edge(op)], nodes)
    unnamed = {node.type for node in placed if not node.name}
    ops, found = [], set()
    for native, value in zip(graph.ops, graph.op_medians(), strict=True):
        own = without_counter(native.name) if counted else native.name
        node = None if is_edge(native) else _node_of(own, nodes, unnamed)
        found.add(node.name if node else "" if is_edge(native) else None)
        name, kind, details = _identity(native, own, node, names)
        op = Op(name=name, type=kind, backend=backend, partition=partition, details=details)
        if native.unit == "US":
            op.time_us = value
        elif value:
            op.cycles = value
        elif not is_edge(native):
            op.details["fused"] = True
        ops.append(op)
    if None not in found:
        # Quantize nodes are part of their neighbour by design; any other node without a row was fused.
        ops += [
            Op(
                name=names.name_of(name, node.type),
                type=node.type,
                backend=backend,
                partition=partition,
                details={"fused": True},
            )
            for name, node in nodes.items()
            if name not in found and node.type not in QDQ
        ]
    return ops


def has_counters(op_names: Sequence[str], nodes: Mapping[str, Node]) -> bool:
    """Some versions of the provider add `_2` or `_3` to every name."""
    if not nodes:
        stems = [without_counter(name) for name in op_names]
        return all(map(str.__ne__, stems, op_names)) and any(without_token(stem) != stem for stem in stems)
    return sum(without_counter(name) in nodes for name in op_names) > sum(name in nodes for name in op_names)


def _node_of(name: str, nodes: Mapping[str, Node], unnamed_types: set[str]) -> Node | None:
    if name in nodes:
        return nodes[name]
    if (kind := name.rstrip("0123456789")) in unnamed_types:
        return Node(name="", type=kind)
    # A node that takes several QNN ops lends its name to each, with a suffix.
    while nodes and "_" in name:
        name = name.rpartition("_")[0]
        if name in nodes:
            return nodes[name]
    return None


def _identity(
    native: QnnOp, own: str, node: Node | None, names: ModelNames
) -> tuple[str, str, dict[str, Any]]:
    details: dict[str, Any] = {} if native.id is None else {"qnn_op_id": native.id}
    if is_edge(native):
        return native.name, native.name, details
    if node:
        kind = node.type
        if node.name and node.name != own:
            details["part_of"] = names.name_of(node.name, kind)
    elif in_model := names.find(without_token(own), ""):
        kind = in_model.type
    else:
        kind = _type_in_name(own)
        if kind != UNKNOWN_TYPE:
            details["type_from_name"] = True
    name = names.name_of(own, kind)
    if name != native.name:
        details["runtime_name"] = native.name
    return name, kind, details


def _type_in_name(name: str) -> str:
    """Exporters end a node's name with its type: `/stage1/conv/Conv`."""
    from onnx import defs

    words = _WORD.findall(name.rpartition("/")[2])
    return next((word for word in reversed(words) if defs.has(word)), UNKNOWN_TYPE)


def loading_phases(
    stages: Sequence[Stage], compose_us: Sequence[float], partitions: Sequence[int]
) -> list[Phase]:
    """`partitions` are QNN's, in the order of compiling. A context binary is loaded for all at once."""
    if not any(stage.name == "compose" for stage in stages):
        stages = [*(Stage("compose", round(time_us)) for time_us in compose_us), *stages]
    phases = []
    if binaries := [stage for stage in stages if stage.name == "load binary"]:
        layers = [layer for stage in binaries for layer in stage.layers]
        phases += _with_layers("load binary", None, sum(stage.time_us for stage in binaries), layers)
    for name in ("compose", "finalize"):
        own = [stage for stage in stages if stage.name == name]
        for position, stage in enumerate(own):
            partition = partitions[position] if len(own) == len(partitions) else None
            phases += _with_layers(name, partition, stage.time_us, stage.layers)
            phases += [
                Phase(name=step, partition=partition, time_us=time, parent=name) for step, time in stage.steps
            ]
    return phases


def execute_phases(graph: QnnGraph, partition: int | None) -> list[Phase]:
    totals = {
        identifier: graph.total(identifier) for identifier in (f"{depth}execute) time" for depth in _LAYERS)
    }
    if not any(run.graph for runs in graph.inferences.values() for run in runs):
        del totals["QNN (execute) time"]  # The provider's whole execution, not a step of it.
    layers = [(identifier, time_us) for identifier, time_us in totals.items() if time_us is not None]
    return _with_layers("execute", partition, graph.median_of(lambda run: run.time_us) or 0.0, layers)


def overheads_of(graph: QnnGraph, partition: int | None) -> list[Phase]:
    times = {"RPC": graph.median_of(_rpc_us)} | {name: graph.total(row) for row, name in _OVERHEADS.items()}
    return [
        Phase(name=name, partition=partition, time_us=time)
        for name, time in times.items()
        if time is not None
    ]


def _rpc_us(execution: Execution) -> float | None:
    """QNN's RPC row is the whole round trip, the accelerator's work included."""
    if RPC in execution.totals and ACCELERATOR in execution.totals:
        return max(0, execution.totals[RPC] - execution.totals[ACCELERATOR])
    return None


def _with_layers(
    name: str, partition: int | None, time_us: float, layers: Iterable[tuple[str, float]]
) -> list[Phase]:
    phases = [Phase(name=name, partition=partition, time_us=time_us)]
    listed = list(layers)
    for depth in _LAYERS:
        times: dict[str, float] = defaultdict(float)
        for identifier, time in listed:
            if identifier.startswith(depth):
                times[identifier.removesuffix(" time")] += time
        parent = phases[-1].name
        phases += [
            Phase(name=step, partition=partition, time_us=time, parent=parent) for step, time in times.items()
        ]
    return phases
