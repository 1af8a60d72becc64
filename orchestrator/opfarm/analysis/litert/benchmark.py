"""Collates the tables that `benchmark_model` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.litert.collation import (
    CPU,
    UNKNOWN_DELEGATE,
    XNNPACK,
    Group,
    Ran,
    breakdown_of,
    delegate_backend,
    group_entries,
    is_xnnpack_kernel,
    op_of,
)
from opfarm.formats.benchmark_model import Benchmark, Row, Table
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Op, Phase

_KERNEL = "Delegate/"


def collate_benchmark(benchmark: Benchmark, runs_summed: int) -> tuple[Breakdown, str]:
    """Also returns the backend that was asked for. The tables count the calls of `runs_summed` runs."""
    timed = [table for table in benchmark.tables if not table.at_load]
    outer = list(_entries([table for table in timed if not table.in_delegate], runs_summed))
    inner = list(_entries([table for table in timed if table.in_delegate], runs_summed))
    groups = group_entries(outer)
    requested = _requested(benchmark, groups)
    breakdown = breakdown_of(groups, requested, _place_kernels(inner, groups))
    if not breakdown.ops:
        breakdown.level = "off"
    for table in benchmark.tables:
        for row in table.rows:
            phase = Phase(name=row.type, time_us=row.mean_us * row.calls)
            if table.at_load and not table.subgraph:
                breakdown.phases.append(phase)
            elif not (table.at_load or _is_op(row)):
                phase.time_us /= runs_summed
                breakdown.overheads.append(phase)
    breakdown.warnings += _warnings(benchmark, breakdown, requested)
    return breakdown, requested


def _is_op(row: Row) -> bool:
    """The runtime's own events are named like `AllocateTensors/0`."""
    return not row.name.startswith(f"{row.type}/")


def _entries(tables: Sequence[Table], runs_summed: int) -> Iterator[Ran]:
    for table in tables:
        for row in filter(_is_op, table.rows):
            calls = row.calls // runs_summed
            details: dict[str, Any] = {"calls": calls} if calls > 1 else {}
            # Calls are rounded down, so an op that only some runs reach has no time per run.
            time_us = row.mean_us * calls if calls else None
            kernel = next((text for text in (row.name, row.type) if text.startswith(_KERNEL)), None)
            kind = kernel.removeprefix(_KERNEL) if kernel else row.type
            name = "" if kernel or row.name == "[Builtin]" else row.name.removeprefix("[").removesuffix("]")
            name = name or (kind if row.index is None else f"{kind} #{row.index}")
            yield Ran(table.subgraph, row.index, name, kind, time_us, bool(kernel), details)


def _place_kernels(kernels: Sequence[Ran], groups: Sequence[Group]) -> list[Op]:
    """Put the "Delegate internal" rows in their delegate's partition. Returns those that fit several."""
    delegates = [group for group in groups if group.node]
    owners = {
        True: [group for group in delegates if group.backend in (XNNPACK, UNKNOWN_DELEGATE)],
        False: [group for group in delegates if group.backend != XNNPACK],
    }
    unplaced = []
    for kernel in kernels:
        possible = owners[is_xnnpack_kernel(kernel.type)] or delegates
        if len(possible) == 1:
            possible[0].entries.append(kernel)
        elif possible:
            unplaced.append(op_of(kernel, possible[0].backend, None))
    return unplaced


def _requested(benchmark: Benchmark, groups: Sequence[Group]) -> str:
    """XNNPACK is on by default, so it counts only where the log says that it was asked for."""
    named = benchmark.settings.get("delegate") or benchmark.settings.get("switch")
    if named and (backend := delegate_backend(named)) != UNKNOWN_DELEGATE:
        return backend
    return next((group.backend for group in groups if group.backend not in (CPU, XNNPACK, "flex")), CPU)


def _warnings(benchmark: Benchmark, breakdown: Breakdown, requested: str) -> Iterator[Notice]:
    unused = benchmark.settings.get("unused_delegate")
    if unused and not breakdown.fallbacks:
        message = f"The {unused} delegate took none of the model, so these times are not {requested}'s."
        yield Notice(code="cpu_fallback", message=message)
    if any("kernel" in op.details and "calls" in op.details for op in breakdown.ops):
        yield Notice(
            code="kernels_merged",
            message="benchmark_model merges kernels that have the same name and number in different "
            "partitions. An op with `calls` may be several, and a later partition may then be missing.",
        )
