"""An ExecuTorch method's partitions, ops and fallbacks, from its `.pte`, its ETDump, or both."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from opfarm.analysis.breakdown import Breakdown, fallback_notice, partition_of, set_shares, steady_median
from opfarm.runtimes.executorch.etdump import ETDump
from opfarm.runtimes.executorch.events import (
    InstructionTimes,
    MethodTimes,
    Part,
    delegate_part,
    trace_of,
    xnnpack_op,
)
from opfarm.runtimes.executorch.pte import Place, ProgramMethod
from opfarm.runtimes.executorch.pte_delegates import XNNPACK, Delegate
from opfarm.runtimes.executorch.xnnpack_log import XnnpackLog
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Fallback, Op, Partition, Phase

CPU = "cpu"
_QNN_EDGES = ("Input", "Output")
"""The HTP's own ops, which take time but are no nodes of the model."""
_TOLERATED_ROUNDING = 0.1
_KERNELS = "kernels"
"""ExecuTorch has no name for where undelegated ops run."""


def main_backend(backends: Iterable[str]) -> str:
    """XNNPACK beside another delegate is there to take what that one refuses."""
    return min(backends, key=lambda backend: (backend == CPU, backend == "xnnpack"), default=CPU)


def collate_executorch(method: ProgramMethod | None, dump: ETDump | None) -> Breakdown:
    trace = trace_of(dump) if dump else MethodTimes()
    parts = _parts(method, trace)
    ops = [op for part in parts for op in part.ops]
    set_shares(ops, [weight for part in parts for weight in part.weights])
    for index, part in enumerate(parts):
        for op in part.ops:
            op.partition = index
        for overhead in part.overheads:
            overhead.partition = index
    breakdown = Breakdown(
        ops=ops if trace.calls else [],
        partitions=[part.partition for part in parts],
        fallbacks=_fallbacks(parts),
        phases=trace.phases,
        overheads=[overhead for part in parts for overhead in part.overheads],
        inference_times_us=trace.times_us,
        warnings=list(trace.warnings),
    )
    if trace.times_us:
        breakdown.level = "detailed" if trace.calls and all(part.itemized for part in parts) else "basic"
    if trace.calls:
        breakdown.overheads.append(Phase(name="Interpreter", time_us=steady_median(trace.between_calls_us)))
    if counters := [{"partition": i, **part.counters} for i, part in enumerate(parts) if part.counters]:
        breakdown.accelerator["qnn"] = counters
    if notice := fallback_notice(breakdown.fallbacks, main_backend(p.backend for p in breakdown.partitions)):
        breakdown.warnings.append(notice)
    breakdown.warnings += _resolution_notices(breakdown.ops)
    return breakdown


def collate_xnnpack_log(log: XnnpackLog) -> Breakdown:
    """The log knows nothing of undelegated ops, so it gives no latency."""
    breakdown = Breakdown(level="detailed")
    for index, runs in enumerate(zip(*log.inferences, strict=True)):
        times = zip(*(run.times_us for run in runs), strict=True)
        ops = [xnnpack_op(name, us) for name, us in zip(_numbered(runs[0].names), times, strict=True)]
        for op in ops:
            op.partition = index
        breakdown.ops += ops
        breakdown.partitions.append(partition_of("xnnpack", XNNPACK, _nodes(ops)))
    set_shares(breakdown.ops)
    breakdown.warnings += _resolution_notices(breakdown.ops)
    return breakdown


def _resolution_notices(ops: Sequence[Op]) -> list[Notice]:
    """XNNPACK drops up to 1 µs from each op, which skews the shares of a very small model."""
    at_stake_us = sum(op.backend == "xnnpack" and op.time_us is not None for op in ops)
    if at_stake_us <= _TOLERATED_ROUNDING * sum(op.time_us or 0 for op in ops):
        return []
    message = "XNNPACK rounds each op's time down to a whole µs, so these short ops' shares are too low."
    return [Notice(code="coarse_op_times", message=message)]


def _numbered(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}")
    return numbered


def _nodes(ops: Iterable[Op]) -> list[Node]:
    return [Node(name=op.name, type=op.type) for op in ops]


def _parts(method: ProgramMethod | None, trace: MethodTimes) -> list[Part]:
    """Each delegate call is a partition, and so is each unbroken run of kernels."""
    planned = method.calls if method else {}
    places = sorted(planned or trace.calls)
    kernels = {
        place: target
        for place in places
        if isinstance(target := planned[place] if planned else trace.calls[place].kernel, str)
    }
    # The ETDump has no namespaces, so names leave them out and mean the same with or without the program.
    names = dict(zip(kernels, _numbered(name.rpartition("::")[2] for name in kernels.values()), strict=True))
    parts = []
    for undelegated, run in groupby(places, key=kernels.__contains__):
        if undelegated:
            ops = [_kernel_op(names[place], kernels[place], place, trace.calls.get(place)) for place in run]
            parts.append(Part(partition_of(CPU, _KERNELS, _nodes(ops)), ops, [op.time_us for op in ops]))
        else:
            parts += [_delegated(planned.get(place), place, trace.calls.get(place)) for place in run]
    return parts


def _kernel_op(name: str, operator: str, place: Place, call: InstructionTimes | None) -> Op:
    return Op(
        name=name,
        type=re.split(r"[. ]", name)[0],
        backend=CPU,
        time_us=steady_median(call.times_us) if call else None,
        details={"operator": operator, "instruction": place[1]},
    )


def _delegated(target: str | Delegate | None, place: Place, call: InstructionTimes | None) -> Part:
    delegate = target if isinstance(target, Delegate) else None
    part = delegate_part(delegate, place, call)
    if delegate and delegate.node_types is not None:
        pairs = zip(_numbered(delegate.node_types), delegate.node_types, strict=True)
        part.partition = _listed(part.partition, [Node(name=name, type=kind) for name, kind in pairs])
    elif call and part.itemized:
        part.partition = _listed(part.partition, _nodes(op for op in part.ops if op.name not in _QNN_EDGES))
    return part


def _listed(partition: Partition, nodes: list[Node]) -> Partition:
    return partition_of(partition.backend, partition.native_backend, nodes)


def _fallbacks(parts: Sequence[Part]) -> list[Fallback]:
    requested = main_backend(part.partition.backend for part in parts)
    on_it = [index for index, part in enumerate(parts) if part.partition.backend == requested]
    return [
        Fallback(
            **op.model_dump(include={"name", "type", "backend", "partition", "time_us", "share"}),
            splits_graph=on_it[0] < index < on_it[-1],
            reason="not delegated at export",
        )
        for index, part in enumerate(parts)
        if part.partition.backend != requested
        for op in part.ops
    ]
