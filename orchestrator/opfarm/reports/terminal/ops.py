"""The tables of a result: fallbacks, op types, ops, phases and overheads."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from opfarm.analysis.breakdown import QDQ
from opfarm.reports.summary import OpGroup, costliest_fallbacks, op_types
from opfarm.reports.terminal.console import Cell, fields, joined, plain, remark, table
from opfarm.reports.text import counted, shortened
from opfarm.units import format_bytes, format_us
from opfarm_protocol.result import Fallback, Op, Phase, Result

_BAR_CELLS = 16
_PARTITIONS_SHOWN = 12
_PATH_OPS_SHOWN = 5
_LOAD_STEPS_SHOWN = 8
_SHARED_BY_CYCLES = "For an op with only cycles, the share is its partition's time, split by cycles."
_SLOWED_BY_LOGGING = "compose was measured with verbose logging on, which slows it."
_SLOWED_BY_PROFILING = "execute was measured with the profiler on, apart from the latency above."


def breakdown_sections(result: Result, limit: int | None) -> Iterator[tuple[str, RenderableType]]:
    if result.fallbacks:
        costliest = costliest_fallbacks(result)[:limit]
        title = f"Fell off {result.runtime.backend or 'the accelerator'}"
        yield (
            title + _part(len(costliest), len(result.fallbacks)),
            _noted(_fallbacks(costliest, limit), _conversions(result)),
        )
    measured = sorted((op for op in result.ops if op.share is not None), key=lambda op: -(op.share or 0))
    if measured:
        yield "Time by op type, with the profiler on", _by_type(op_types(result, limit))
        shown = measured[:limit] if limit else [*measured, *(op for op in result.ops if op.share is None)]
        yield f"Costliest ops, {len(shown)} of {len(result.ops)}", _ops(shown, result.ops, limit)
    if timed := {phase.partition for phase in result.phases} - {None}:
        yield "Partitions" + _part(_PARTITIONS_SHOWN, len(timed)), _phases(result)
    if steps := [phase for phase in result.phases if phase.partition is None and phase.name != "load"]:
        yield "Steps, with the profiler on", _steps(steps, limit)
    if result.overheads:
        yield "Overheads in one profiled inference", _overheads(result.overheads)
    if summaries := result.accelerator.get("qhas"):
        yield "HTP analysis (QHAS)", fields(row for summary in summaries for row in _qhas(summary))


def viewer_section(result: Result) -> Iterator[tuple[str, RenderableType]]:
    if (commands := result.accelerator.get("viewer_commands")) and not result.accelerator.get("qhas"):
        lines = [f"opfarm job fetch {result.id} && cd {result.id}", *commands]
        yield "For the trace and the QHAS summary, run with the QAIRT SDK", _unwrapped(lines)


def _part(shown: int, count: int) -> str:
    return f", {shown} of {count}" if shown < count else ""


def _fallbacks(fallbacks: Sequence[Fallback], limit: int | None) -> RenderableType:
    """A reason is a sentence or two, so it stands below the table."""
    rows = [
        [
            plain(_name(f.name, limit), "yellow"),
            f.type,
            f.backend,
            _time(f.time_us),
            _share(f.share),
            "yes" if f.splits_graph else None,
        ]
        for f in fallbacks
    ]
    names: dict[str, list[str]] = defaultdict(list)
    for fallback in fallbacks:
        if fallback.reason:
            names[fallback.reason].append(_name(fallback.name, limit))
    reasons = (remark(f"Why {', '.join(these)} fell back", "dim", reason) for reason, these in names.items())
    return Group(table(["op", "type", "ran on", ">time", ">share", "splits the graph"], rows), *reasons)


def _conversions(result: Result) -> str | bool:
    """Without this, the placement shows more nodes off the accelerator than ops that fell back."""
    backend = result.runtime.backend
    count = sum(
        node.type in QDQ
        for partition in result.partitions
        if partition.backend != backend
        for node in partition.nodes
    )
    return count > 0 and f"Not listed: {counted(count, 'quantize or dequantize node')} outside {backend}."


def _by_type(groups: Sequence[OpGroup]) -> RenderableType:
    bars = [plain("█" * round(group.share * _BAR_CELLS), "cyan") for group in groups]
    rows = [[g.name, g.backend, str(len(g.ops)), *_cost(g), bar] for g, bar in zip(groups, bars, strict=True)]
    by_cycles = any(op.cycles and op.time_us is None for group in groups for op in group.ops)
    made = table(["type", "ran on", ">ops", ">time", ">cycles", ">share", ""], rows)
    return _noted(made, by_cycles and _SHARED_BY_CYCLES)


def _ops(shown: Sequence[Op], ops: Sequence[Op], limit: int | None) -> RenderableType:
    """Some delegates number their ops anew in each partition."""
    names_repeat = len({op.name for op in ops}) < len(ops)
    rows = [
        [
            _name(op.name, limit),
            str(op.partition) if names_repeat and op.partition is not None else None,
            op.type,
            op.backend,
            *_cost(op),
            "fused" if op.details.get("fused") else None,
        ]
        for op in shown
    ]
    return table(["op", ">partition", "type", "ran on", ">time", ">cycles", ">share", ""], rows)


def _cost(of: Op | OpGroup) -> list[Cell]:
    return [_time(of.time_us), None if of.cycles is None else f"{of.cycles:,.0f}", _share(of.share)]


def _phases(result: Result) -> RenderableType:
    times: dict[int, dict[str, float]] = defaultdict(dict)
    for phase in result.phases:
        if phase.partition is not None and phase.parent is None:
            times[phase.partition][phase.name] = phase.time_us
    names = list(dict.fromkeys(name for phases in times.values() for name in phases))
    rows: list[list[Cell]] = []
    for index, phases in sorted(times.items())[:_PARTITIONS_SHOWN]:
        known = result.partitions[index] if index < len(result.partitions) else None
        about = (
            [known.backend, "opaque" if known.opaque else str(len(known.nodes))] if known else [None, None]
        )
        rows.append([str(index), *about, *(_time(phases.get(name)) for name in names)])
    made = table([">#", "ran on", ">nodes", *(f">{name}" for name in names)], rows)
    verbose = "compose" in names and any(file.name.startswith("explain/") for file in result.artifacts)
    return _noted(made, verbose and _SLOWED_BY_LOGGING, "execute" in names and _SLOWED_BY_PROFILING)


def _noted(body: RenderableType, *notes: str | bool) -> RenderableType:
    return Group(body, *(plain(note, "dim") for note in notes if isinstance(note, str)))


def _steps(steps: Sequence[Phase], limit: int | None) -> RenderableType:
    """A step's time is part of its parent's, so the two are never added."""
    longest = sorted(steps, key=lambda step: -step.time_us)[: _LOAD_STEPS_SHOWN if limit else None]
    rows = [[_name(step.name, limit), step.parent, format_us(step.time_us)] for step in longest]
    return table(["step", "within", ">time"], rows)


def _overheads(overheads: Sequence[Phase]) -> RenderableType:
    totals: dict[str, float] = defaultdict(float)
    for phase in overheads:
        totals[phase.name] += phase.time_us
    made = fields((name, format_us(time_us)) for name, time_us in totals.items())
    return _noted(made, len(totals) > 1 and "They may overlap, so do not add them up.")


def _qhas(summary: dict[str, Any]) -> Iterator[tuple[str, Cell]]:
    def figures(labels: dict[str, str], shown: Callable[[float], str | None]) -> str:
        return joined(
            *(f"{name} {shown(summary[key])}" for name, key in labels.items() if summary.get(key) is not None)
        )

    yield f"Partition {summary['partition'] or 0}", format_us(summary["time_us"])
    yield "Use", figures({"HMX": "hmx_utilization", "HVX": "hvx_utilization"}, _share)
    yield "DRAM", figures({"read": "dram_read_bytes", "written": "dram_write_bytes"}, format_bytes)
    path = summary["dominant_path"][:_PATH_OPS_SHOWN]
    yield "Dominant path", "\n".join(f"{_share(op['share']) or '':>6}  {op['runtime_name']}" for op in path)


def _unwrapped(lines: Sequence[str]) -> Text:
    """A command that is broken across lines cannot be pasted."""
    text = plain("\n".join(line.replace(" --", " \\\n    --") for line in lines))
    text.overflow = "fold"
    return text


def _name(name: str, limit: int | None) -> str:
    """A full list keeps names whole."""
    return shortened(name) if limit else name


def _time(time_us: float | None) -> str | None:
    return None if time_us is None else format_us(time_us)


def _share(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
