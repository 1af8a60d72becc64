"""Collates Arm NN's profile and its optimized graph into ops, partitions and phases."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any

from opfarm.analysis.breakdown import Breakdown, fallback_notice, partition_of, set_shares, steady_median
from opfarm.runtimes.armnn.placement import NATIVE_BACKENDS, ArmnnLayer
from opfarm.runtimes.armnn.profile import ArmnnEvent, ArmnnKernel, ArmnnProfile
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Fallback, Op, Phase

_WORKLOAD_BACKENDS = {
    "Ref": "CpuRef",
    "Neon": "CpuAcc",
    "Cl": "GpuAcc",
    "GpuFsa": "GpuFsa",
    "TosaRef": "TosaRef",
    "EthosN": "EthosNAcc",
}
_WORKLOAD = re.compile(
    rf"({'|'.join(_WORKLOAD_BACKENDS)})?([A-Z]\w{{0,80}}?)(?:Float32|Float|Uint8|Uint)?Workload(?:_\w{{1,40}})?"
)
_GROUPING_EVENTS = ("Execute", "layer_measurements")
_NOT_OPS = frozenset({"Input", "Output", "Constant", "MemCopy", "MemImport"})
_OVERHEADS = {
    r".*ConstantWorkload_Execute": "constants",
    r"(Copy|Import|Sync)Mem\w*|CopyFrom\w+To\w+_Execute": "tensor copies",
    r"Prepare(Inputs|Outputs)": "binding inputs and outputs",
    r"Working Memory Allocation": "working memory",
}
_WEIGHTED = re.compile(r"Convolution|FullyConnected")


@dataclass(frozen=True)
class _Workload:
    layer: ArmnnLayer
    event: ArmnnEvent | None


def collate_armnn(
    backend: str | None,
    profile: ArmnnProfile | None,
    graph: Sequence[ArmnnLayer] = (),
    refusals: Mapping[str, Mapping[str, str]] = {},
) -> Breakdown:
    """`backend` is the one that was asked for; None takes the fastest that ran or refused anything."""
    events = list(_leaves(profile.inference)) if profile else []
    workloads = [_workload(event) for event in events if not _overhead(event.name)]
    workloads = _in_graph(workloads, graph)
    breakdown = Breakdown(ops=list(_ops(workloads, profile.details if profile else {})))
    _partition(breakdown, [workload.layer.backend for workload in workloads])
    set_shares(breakdown.ops)
    requested = backend or preferred_backend([*refusals, *(op.backend for op in breakdown.ops)])
    if requested:
        reasons = refusals.get(NATIVE_BACKENDS.get(requested, ""), {})
        breakdown.fallbacks = list(_fallbacks(breakdown.ops, requested, reasons))
        breakdown.warnings += filter(None, [fallback_notice(breakdown.fallbacks, requested)])
    if profile is None:
        breakdown.ops = []
        return breakdown
    breakdown.level = "detailed" if breakdown.ops else "basic"
    breakdown.inference_times_us = profile.inference.times_us
    breakdown.phases = list(_phases(profile.loading))
    breakdown.overheads = _summed([(name, e) for e in events if (name := _overhead(e.name))], parent=None)
    breakdown.warnings += [*profile.warnings, *_gpu_warnings(breakdown.ops)]
    return breakdown


def preferred_backend(seen: Sequence[str]) -> str | None:
    """Nobody falls back to a faster backend, so the fastest that shows was the one asked for."""
    names = [name.lower() for name in seen if name.lower() != "unknown"]
    accelerators = [name for name in names if name not in NATIVE_BACKENDS]
    return next(iter(accelerators + [name for name in NATIVE_BACKENDS if name in names]), None)


def is_op(layer: ArmnnLayer) -> bool:
    return layer.type not in _NOT_OPS


def _leaves(parent: ArmnnEvent) -> Iterator[ArmnnEvent]:
    """Whatever lies inside a workload is part of its time."""
    for event in parent.children:
        if event.name in _GROUPING_EVENTS:
            yield from _leaves(event)
        elif event.whole and event.times_us:
            yield event


def _overhead(name: str) -> str | None:
    return next((label for pattern, label in _OVERHEADS.items() if re.fullmatch(pattern, name)), None)


def _workload(event: ArmnnEvent) -> _Workload:
    """`Conv2D:0:0_NeonConvolution2dWorkload_Execute`. Before 23.08 the layer's name is not there."""
    name, _, label = event.name.removesuffix("_Execute").rpartition("_")
    if found := _WORKLOAD.fullmatch(label):
        return _Workload(ArmnnLayer(name, found[2], _WORKLOAD_BACKENDS.get(found[1], "Unknown")), event)
    return _Workload(ArmnnLayer(event.name, "Unknown", "Unknown"), event)


def _in_graph(workloads: list[_Workload], graph: Sequence[ArmnnLayer]) -> list[_Workload]:
    """The graph's layers, each with its event. Loading gives layers new GUIDs, so they are joined by name."""
    if not graph:
        return workloads
    waiting: dict[str, deque[_Workload]] = defaultdict(deque)
    for workload in workloads:
        waiting[workload.layer.name].append(workload)
    joined = [
        _Workload(layer, waiting[layer.name].popleft().event if waiting[layer.name] else None)
        for layer in filter(is_op, graph)
    ]
    return joined + [workload for rest in waiting.values() for workload in rest]


def _ops(workloads: Sequence[_Workload], details: Mapping[str, dict[str, Any]]) -> Iterator[Op]:
    named = Counter(workload.layer.name for workload in workloads)
    seen: Counter[str] = Counter()
    for workload in workloads:
        layer, event = workload.layer, workload.event
        name = layer.name or layer.type
        seen[name] += 1
        if not layer.name or named[name] > 1:
            name = f"{name} #{seen[name]}"
        op = Op(name=name, type=layer.type, backend=layer.backend.lower())
        op.details = _layer_details(layer, details.get(event.guid or "") if event else None)
        if event:
            _set_times(op, event)
        yield op


def _layer_details(layer: ArmnnLayer, profiled: dict[str, Any] | None) -> dict[str, Any]:
    """The profile's are the better, but not every layer has them."""
    details = dict(profiled or layer.details)
    if layer.type != "Activation" and "function" in layer.details:
        details.pop("function", None)
        details["fused_activation"] = layer.details["function"]
    if _WEIGHTED.search(layer.type):
        for role, tensor in zip(("weights", "bias"), details.get("inputs", [])[1:], strict=False):
            details.setdefault(role, tensor)
    return details


def _set_times(op: Op, event: ArmnnEvent) -> None:
    op.time_us = steady_median(event.times_us)
    if not event.kernels:
        return
    op.details["kernels"] = [_kernel(kernel, len(event.times_us)) for kernel in event.kernels]
    if op.backend == "gpuacc" and any(any(kernel.times_us) for kernel in event.kernels):
        # A GPU workload returns once its kernels are queued, so they may outlast its wall clock.
        columns = zip_longest(event.times_us, *(kernel.times_us for kernel in event.kernels), fillvalue=0.0)
        op.details["wall_clock_us"] = op.time_us
        op.time_us = steady_median([max(wall, sum(kernels)) for wall, *kernels in columns])


def _kernel(kernel: ArmnnKernel, inferences: int) -> dict[str, Any]:
    """Arm NN writes zero for a kernel that did not run, and for one that it could not time."""
    first, *later = kernel.times_us
    if inferences > 1 and first and not any(later):
        return {"name": kernel.name, "time_us": None, "first_inference_us": first}
    return {"name": kernel.name, "time_us": steady_median(kernel.times_us) or None}


def _gpu_warnings(ops: Sequence[Op]) -> Iterator[Notice]:
    on_gpu = [op for op in ops if op.backend == "gpuacc" and op.time_us is not None]
    if on_gpu and not any("wall_clock_us" in op.details for op in on_gpu):
        yield Notice(
            code="gpu_timers_missing",
            message="The GPU's kernel timers are missing or all zero, so gpuacc ops show only the time "
            "taken to queue their work. Arm NN times kernels only if its runtime has GPU profiling on.",
        )


def _partition(breakdown: Breakdown, native_backends: Sequence[str]) -> None:
    for native, run in groupby(zip(native_backends, breakdown.ops, strict=True), key=lambda pair: pair[0]):
        ops = [op for _, op in run]
        for op in ops:
            op.partition = len(breakdown.partitions)
        nodes = [Node(name=op.name, type=op.type) for op in ops]
        breakdown.partitions.append(partition_of(native.lower(), native, nodes))


def _fallbacks(ops: Sequence[Op], requested: str, reasons: Mapping[str, str]) -> Iterator[Fallback]:
    taken = [position for position, op in enumerate(ops) if op.backend == requested]
    for position, op in enumerate(ops):
        if op.backend not in (requested, "unknown"):
            yield Fallback(
                **op.model_dump(include={"name", "type", "backend", "partition", "time_us", "share"}),
                splits_graph=bool(taken) and taken[0] < position < taken[-1],
                reason=reasons.get(op.type),
            )


def _phases(loading: Mapping[str, ArmnnEvent]) -> Iterator[Phase]:
    for name, event in loading.items():
        if event.times_us:
            yield Phase(name=name, time_us=event.times_us[0])
            steps = [(_overhead(step.name) or step.name, step) for step in _leaves(event)]
            yield from _summed(steps, parent=name)


def _summed(events: Sequence[tuple[str, ArmnnEvent]], parent: str | None) -> list[Phase]:
    """One phase for all the events of a name."""
    by_name = defaultdict(list)
    for name, event in events:
        by_name[name].append(event.times_us)
    return [
        Phase(
            name=name,
            parent=parent,
            time_us=steady_median([sum(t) for t in zip_longest(*rows, fillvalue=0.0)]),
        )
        for name, rows in by_name.items()
    ]
