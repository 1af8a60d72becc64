"""An ETDump's events as a series per instruction, with nested events counted once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opfarm.formats.etdump import ETDump, Event
from opfarm.formats.pte import Place
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Phase

_INFERENCE = "Method::execute"
_KERNEL_CALL = "OPERATOR_CALL"
_DELEGATE_CALL = "DELEGATE_CALL"
_KERNEL_PREFIX = "native_call_"
_QNN_SUMMARIES = ("(us)", "(count)", "(bytes)")
"""Rows that may come and go between inferences of one method."""
_PRIMITIVE = "primitive"
"""Views and arithmetic on sizes write no event that names them."""


@dataclass
class Call:
    """One instruction. Each list has a value per inference; an instruction in a loop gives its sum."""

    kernel: str | None
    """None for a delegate."""
    times_us: list[float] = field(default_factory=list)
    reported: dict[str, list[int]] = field(default_factory=dict)
    """The delegate's own events, in its own units."""


@dataclass
class Trace:
    times_us: list[float] = field(default_factory=list)
    between_calls_us: list[float] = field(default_factory=list)
    calls: dict[Place, Call] = field(default_factory=dict)
    phases: list[Phase] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def trace_of(dump: ETDump) -> Trace:
    """A dump names no method, so of several kinds of inference only the commonest is kept."""
    kinds: dict[frozenset[tuple[Place, str]], list[list[Event]]] = defaultdict(list)
    for block in dump.blocks:
        if any(event.name == _INFERENCE and not event.delegated for event in block):
            kinds[frozenset((e.place, e.name) for e in block if not e.name.endswith(_QNN_SUMMARIES))].append(
                block
            )
    trace = Trace(phases=_phases(dump))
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


def _add_inference(trace: Trace, block: Sequence[Event]) -> None:
    own: dict[Place, Counter[str]] = defaultdict(Counter)
    reported: dict[Place, Counter[str]] = defaultdict(Counter)
    for event in block:
        (reported if event.delegated else own)[event.place][event.name] += event.length
    total_us = sum(lengths[_INFERENCE] for lengths in own.values()) / 1000
    in_calls_us = 0.0
    for place, lengths in own.items():
        if _KERNEL_CALL in lengths or _DELEGATE_CALL in lengths:
            kernel, event_name = _innermost(lengths)
            call = trace.calls.setdefault(place, Call(kernel))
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
