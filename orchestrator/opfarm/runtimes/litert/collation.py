"""Collates what LiteRT ran, from either of its profiles, into ops and partitions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opfarm.analysis.breakdown import Breakdown, fallback_notice, partition_of, set_shares
from opfarm.formats.tflite import CONTROL_FLOW
from opfarm_protocol.base import Node
from opfarm_protocol.result import Fallback, Op

CPU = "cpu"
XNNPACK = "xnnpack"
UNKNOWN_DELEGATE = "delegate"

_DELEGATES = {
    r"xnnpack": XNNPACK,
    r"gpu|metal|opencl|^litert_(cl|gl|vulkan)": "gpu",
    r"nnapi": "nnapi",
    r"hexagon": "hexagon",
    r"qnn": "qnn",
    r"core ?ml": "coreml",
    r"armnn": "armnn",
    r"flex": "flex",
    r"dispatch": "npu",
}
_DELEGATE_NODE = re.compile(r"(?i:delegate)|^LITERT_|^DISPATCH_OP")
_XNNPACK_KERNEL = re.compile(r"([A-Z][\w ]*?) \(")


@dataclass(frozen=True)
class Ran:
    """One entry of a profile, with its time per inference."""

    subgraph: int
    index: int | None
    name: str
    type: str
    time_us: float | None
    is_kernel: bool = False
    """It ran inside a delegate."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Group:
    """What ran in a row on one backend: a partition."""

    backend: str
    native_backend: str
    subgraph: int
    entries: list[Ran]
    node: Ran | None = None
    """The delegate's own node, where the profile has it. Its time holds its kernels'."""
    model_nodes: list[Node] = field(default_factory=list)


def delegate_backend(name: str) -> str:
    matching = (backend for pattern, backend in _DELEGATES.items() if re.search(pattern, name, re.IGNORECASE))
    return next(matching, UNKNOWN_DELEGATE)


def is_delegate_node(kind: str) -> bool:
    return bool(_DELEGATE_NODE.search(kind))


def is_xnnpack_kernel(kind: str) -> bool:
    return bool(_XNNPACK_KERNEL.match(kind))


def group_entries(entries: Sequence[Ran]) -> list[Group]:
    """XNNPACK reports its kernels and no node; other delegates report a node, then perhaps kernels."""
    groups: list[Group] = []
    latest: dict[int, Group] = {}
    for entry in entries:
        group = latest.get(entry.subgraph)
        if not entry.is_kernel and is_delegate_node(entry.type):
            group = Group(delegate_backend(entry.type), entry.type, entry.subgraph, [], entry)
        elif group and _belongs(entry, group):
            group.entries.append(entry)
            continue
        elif not entry.is_kernel:
            group = Group(CPU, "builtin", entry.subgraph, [entry])
        elif is_xnnpack_kernel(entry.type):
            group = Group(XNNPACK, "TfLiteXNNPackDelegate", entry.subgraph, [entry])
        else:
            group = Group(UNKNOWN_DELEGATE, UNKNOWN_DELEGATE, entry.subgraph, [entry])
        groups.append(group)
        latest[entry.subgraph] = group
    return groups


def _belongs(entry: Ran, group: Group) -> bool:
    if not entry.is_kernel or group.backend == CPU:
        return not entry.is_kernel and group.backend == CPU
    if group.backend != XNNPACK:
        return not is_xnnpack_kernel(entry.type)
    return not group.entries or (entry.index or 0) > (group.entries[-1].index or 0)


def breakdown_of(groups: Sequence[Group], requested: str, unplaced: Sequence[Op] = ()) -> Breakdown:
    """`unplaced` ops are those whose partition the profile does not tell."""
    breakdown = Breakdown(level="detailed")
    told = {op.backend for op in unplaced}
    for index, group in enumerate(groups):
        ops = [op_of(entry, group.backend, index) for entry in group.entries]
        if group.node and not ops and group.backend not in told:
            ops = [op_of(group.node, group.backend, index)]
        breakdown.ops += ops
    breakdown.ops += unplaced
    _tell_apart(breakdown.ops)
    set_shares(breakdown.ops)
    listed: dict[int | None, list[Node]] = {}
    for op in breakdown.ops:
        listed.setdefault(op.partition, []).append(Node(name=op.name, type=op.type))
    for index, group in enumerate(groups):
        nodes = group.model_nodes or listed.get(index, [])
        opaque = not (group.model_nodes or group.entries)
        breakdown.partitions.append(partition_of(group.backend, group.native_backend, nodes, opaque=opaque))
    if requested != CPU:
        breakdown.fallbacks = list(_fallbacks(breakdown.ops, groups, requested))
        breakdown.warnings += filter(None, [fallback_notice(breakdown.fallbacks, requested)])
    return breakdown


def op_of(entry: Ran, backend: str, partition: int | None) -> Op:
    op = Op(name=entry.name, type=entry.type, backend=backend, partition=partition, time_us=entry.time_us)
    op.details = {**entry.details, **({"subgraph": entry.subgraph} if entry.subgraph else {})}
    if entry.is_kernel and (found := _XNNPACK_KERNEL.match(entry.type)):
        op.type, op.details["kernel"] = found[1], entry.type
    if entry.type in CONTROL_FLOW:
        op.time_us, op.details["inclusive_time_us"] = None, entry.time_us
    return op


def _tell_apart(ops: Sequence[Op]) -> None:
    """Kernels are numbered anew in each partition, and tensors may share a name."""
    for suffix in (" (partition {partition})", " (op {position})"):
        counts = Counter(op.name for op in ops)
        for position, op in enumerate(ops):
            if counts[op.name] > 1:
                op.name += suffix.format(partition=op.partition, position=position)


def _fallbacks(ops: Sequence[Op], groups: Sequence[Group], requested: str) -> Iterator[Fallback]:
    taken: dict[int, list[int]] = {}
    for index, group in enumerate(groups):
        if group.backend == requested:
            taken.setdefault(group.subgraph, []).append(index)
    for op in ops:
        if op.backend in (CPU, XNNPACK) and op.backend != requested:
            fallback = Fallback(
                **op.model_dump(include={"name", "type", "backend", "partition", "time_us", "share"})
            )
            if op.partition is not None:
                around = taken.get(groups[op.partition].subgraph)
                fallback.splits_graph = bool(around and around[0] < op.partition < around[-1])
            yield fallback
