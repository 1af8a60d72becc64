"""An ETDump's events as a series per instruction, and what each delegate's own names and units mean."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opfarm.analysis.breakdown import partition_of, spread_over_cycles, steady_median
from opfarm.runtimes.executorch.etdump import ETDump, EtdumpEvent
from opfarm.runtimes.executorch.pte import Place
from opfarm.runtimes.executorch.pte_delegates import QNN, XNNPACK, Delegate
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Op, Partition, Phase

_INFERENCE = "Method::execute"
_KERNEL_CALL = "OPERATOR_CALL"
_DELEGATE_CALL = "DELEGATE_CALL"
_KERNEL_PREFIX = "native_call_"
_QNN_SUMMARIES = ("(us)", "(count)", "(bytes)")
"""Rows that may come and go between inferences of one method."""
_PRIMITIVE = "primitive"
"""Views and arithmetic on sizes write no event that names them."""
_UNKNOWN = "delegate"
_XNNPACK_OP = re.compile(r" #\d+$")
_QNN_EXECUTE = "QNN (execute) time (us)"
_QNN_ACCELERATOR = "Accelerator (execute) time (us)"
_QNN_RPC = "RPC (execute) time (us)"
_QNN_OP = re.compile(r"(?P<name>.{1,1000})[: ]OpId_(?P<id>\d{1,10})(?: \((?P<unit>cycles|us)\))?")
_QNN_WAITS = {
    "Time for initial VTCM acquire (us)": "VTCM acquire",
    "Time for HVX + HMX power on and acquire (us)": "HVX and HMX power-up",
}
# A QNN op is named after its node in the exported graph: aten_convolution_default_1.
_EXPORTED_NAME = re.compile(r"aten_(\w+?)_(?:default|tensor|scalar|dims?|dim_int_list|int|vec)(?:_\w*)?")


@dataclass
class InstructionTimes:
    """One instruction. Each list has a value per inference; an instruction in a loop gives its sum."""

    kernel: str | None
    """None for a delegate."""
    times_us: list[float] = field(default_factory=list)
    reported: dict[str, list[int]] = field(default_factory=dict)
    """The delegate's own events, in its own units."""


@dataclass
class MethodTimes:
    times_us: list[float] = field(default_factory=list)
    between_calls_us: list[float] = field(default_factory=list)
    calls: dict[Place, InstructionTimes] = field(default_factory=dict)
    phases: list[Phase] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def trace_of(dump: ETDump) -> MethodTimes:
    """A dump names no method, so of several kinds of inference only the commonest is kept."""
    kinds: dict[frozenset[tuple[Place, str]], list[list[EtdumpEvent]]] = defaultdict(list)
    for block in dump.blocks:
        if any(event.name == _INFERENCE and not event.delegated for event in block):
            kinds[frozenset((e.place, e.name) for e in block if not e.name.endswith(_QNN_SUMMARIES))].append(
                block
            )
    trace = MethodTimes(phases=_phases(dump))
    for block in max(kinds.values(), key=len, default=[]):
        _add_inference(trace, block)
    if len(kinds) > 1:
        message = (
            f"The ETDump holds {len(kinds)} kinds of inference, from different methods or branches. "
            f"The result covers the commonest: {len(trace.times_us)} of {sum(map(len, kinds.values()))}."
        )
        trace.warnings.append(Notice(code="mixed_inferences", message=message))
    return trace


def _phases(dump: ETDump) -> list[Phase]:
    first: dict[str, float] = {}
    for block in dump.blocks:
        for event in block:
            first.setdefault(event.name, event.length / 1000)
    if (load_us := first.get("Program::load_method")) is None:
        return []
    steps = [
        Phase(name=name, time_us=first[name], parent="load") for name in ["Method::init"] if name in first
    ]
    return [Phase(name="load", time_us=load_us), *steps]


def _add_inference(trace: MethodTimes, block: Sequence[EtdumpEvent]) -> None:
    own: dict[Place, Counter[str]] = defaultdict(Counter)
    reported: dict[Place, Counter[str]] = defaultdict(Counter)
    for event in block:
        (reported if event.delegated else own)[event.place][event.name] += event.length
    total_us = sum(lengths[_INFERENCE] for lengths in own.values()) / 1000
    in_calls_us = 0.0
    for place, lengths in own.items():
        if _KERNEL_CALL in lengths or _DELEGATE_CALL in lengths:
            kernel, event_name = _innermost(lengths)
            call = trace.calls.setdefault(place, InstructionTimes(kernel))
            call.times_us.append(lengths[event_name] / 1000)
            in_calls_us += call.times_us[-1]
            for name, value in reported[place].items():
                call.reported.setdefault(name, []).append(value)
    trace.times_us.append(total_us)
    trace.between_calls_us.append(max(0.0, total_us - in_calls_us))


def _innermost(lengths: Counter[str]) -> tuple[str | None, str]:
    """The instruction's kernel, and the event that times it."""
    if _DELEGATE_CALL in lengths:
        return None, _DELEGATE_CALL
    name = next((name for name in lengths if name.startswith(_KERNEL_PREFIX)), None)
    return (name.removeprefix(_KERNEL_PREFIX), name) if name else (_PRIMITIVE, _KERNEL_CALL)


@dataclass
class Part:
    """A partition with what was measured in it."""

    partition: Partition
    ops: list[Op]
    weights: list[float | None]
    """Each op's claim on op time, in µs."""
    overheads: list[Phase] = field(default_factory=list)
    counters: dict[str, float] = field(default_factory=dict)
    itemized: bool = True
    """False where it ran, but only the whole call was timed."""


def delegate_part(delegate: Delegate | None, place: Place, call: InstructionTimes | None) -> Part:
    native, backend = (delegate.id, delegate.backend) if delegate else _recognized(call)
    partition = partition_of(backend, native, [], opaque=True)
    time_us = steady_median(call.times_us) if call else None
    whole = Op(name=f"{native} at instruction {place[1]}", type=native, backend=backend, time_us=time_us)
    part = Part(partition, [whole], [time_us], itemized=call is None)
    if call and native == XNNPACK and call.reported:
        _itemize_xnnpack(part, call)
    elif call and native == QNN:
        _itemize_qnn(part, call)
    return part


def xnnpack_op(name: str, times_us: Sequence[float]) -> Op:
    """`Convolution (NHWC, F32) IGEMM #1` is a `Convolution`."""
    kind = re.split(r" [(#]", name)[0]
    return Op(name=name, type=kind, backend="xnnpack", time_us=steady_median(times_us))


def _recognized(call: InstructionTimes | None) -> tuple[str, str]:
    names = call.reported if call else {}
    if _QNN_EXECUTE in names:
        return QNN, "qnn-htp" if any("HVX" in name for name in names) else "qnn"
    if names and all(map(_XNNPACK_OP.search, names)):
        return XNNPACK, "xnnpack"
    return _UNKNOWN, _UNKNOWN


def _itemize_xnnpack(part: Part, call: InstructionTimes) -> None:
    part.ops = [xnnpack_op(name, [ns / 1000 for ns in values]) for name, values in call.reported.items()]
    part.weights = [op.time_us for op in part.ops]
    part.itemized = True
    in_ops_us = [sum(times_ns) / 1000 for times_ns in zip(*call.reported.values(), strict=False)]
    part.overheads = [_outside("Delegate call", call.times_us, in_ops_us)]


def _itemize_qnn(part: Part, call: InstructionTimes) -> None:
    ops = []
    for name, values in call.reported.items():
        value = steady_median(values)
        if node := _QNN_OP.fullmatch(name):
            ops.append(_qnn_op(node, value, part.partition.backend))
        elif name in _QNN_WAITS:
            part.overheads.append(Phase(name=_QNN_WAITS[name], time_us=value))
        else:
            part.counters[name] = value
    # The rest of the call is RPC and profiling, which would make these ops look several times too costly.
    time_us = part.counters.get(_QNN_ACCELERATOR) or steady_median(call.times_us)
    if any(op.cycles for op in ops):
        part.ops, part.weights, part.itemized = (
            ops,
            spread_over_cycles(time_us, [op.cycles for op in ops]),
            True,
        )
    elif any(op.time_us for op in ops):
        part.ops, part.weights, part.itemized = ops, [op.time_us for op in ops], True
    else:
        part.ops[0].time_us = time_us
        part.weights = [time_us]
    if accelerator_us := call.reported.get(_QNN_ACCELERATOR):
        part.overheads.append(_outside("Delegate call", call.times_us, accelerator_us))
        if _QNN_RPC in call.reported:
            part.overheads.append(_outside("RPC", call.reported[_QNN_RPC], accelerator_us))


def _outside(name: str, outer_us: Sequence[float], inner_us: Sequence[float]) -> Phase:
    gaps = [max(0.0, outer - inner) for outer, inner in zip(outer_us, inner_us, strict=False)]
    return Phase(name=name, time_us=steady_median(gaps))


def _qnn_op(node: re.Match[str], value: float, backend: str) -> Op:
    """An op that was fused into its neighbour reports 0."""
    exported = _EXPORTED_NAME.fullmatch(node["name"])
    return Op(
        name=node["name"],
        type=exported[1] if exported else node["name"].rstrip("_0123456789") or node["name"],
        backend=backend,
        cycles=value or None if node["unit"] == "cycles" else None,
        time_us=value or None if node["unit"] == "us" else None,
        details={"op_id": int(node["id"])} | ({} if value else {"fused": True}),
    )
