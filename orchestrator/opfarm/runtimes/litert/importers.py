"""Imports the output of LiteRT's (TensorFlow Lite's) `benchmark_model`, and collates its tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opfarm.analysis.breakdown import Breakdown, partition_of
from opfarm.formats.source import MIB, Source
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.runtimes.litert.benchmark_info import BENCHMARK_INFO
from opfarm.runtimes.litert.benchmark_model import (
    SIGN,
    Benchmark,
    BenchmarkRow,
    BenchmarkTable,
    read_benchmark,
)
from opfarm.runtimes.litert.collation import (
    CPU,
    UNKNOWN_DELEGATE,
    XNNPACK,
    Group,
    Ran,
    breakdown_of,
    group_entries,
    is_xnnpack_kernel,
    op_of,
)
from opfarm.runtimes.litert.delegation import ON_CPU, DelegateUse
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Latency, Op, Phase, RuntimeInfo

_KERNEL = "Delegate/"
NAME = "benchmark_model output"

_SUMMARY_MEANS = ("Inference (avg)", "Inference", "no stats")


def collate_benchmark(benchmark: Benchmark, runs_summed: int) -> tuple[Breakdown, str | None]:
    """Also returns the backend that ran, if known. The tables count the calls of `runs_summed` runs."""
    timed = [table for table in benchmark.tables if not table.at_load]
    outer = list(_entries([table for table in timed if not table.in_delegate], runs_summed))
    inner = list(_entries([table for table in timed if table.in_delegate], runs_summed))
    groups = group_entries(outer)
    uses = benchmark.delegation.uses()
    requested = _requested(uses, groups)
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
    backend = _backend_in_tables(groups, requested) if groups else _backend_in_log(uses)
    if not groups and backend in ON_CPU and any(use.extent == "none" for use in uses):
        breakdown.partitions.append(partition_of(str(backend), "builtin", [], opaque=True))
    breakdown.warnings += _delegate_warnings(uses, breakdown, backend)
    breakdown.warnings += _merged_kernel_warnings(breakdown)
    return breakdown, backend


def _is_op(row: BenchmarkRow) -> bool:
    """The runtime's own events are named like `AllocateTensors/0`."""
    return not row.name.startswith(f"{row.type}/")


def _entries(tables: Sequence[BenchmarkTable], runs_summed: int) -> Iterator[Ran]:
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


def _requested(uses: Sequence[DelegateUse], groups: Sequence[Group]) -> str:
    """The tables may know the kind of a delegate that the log calls only external."""
    if uses and uses[0].backend != UNKNOWN_DELEGATE:
        return uses[0].backend
    accelerators = (group.backend for group in groups if group.backend not in ON_CPU)
    return next(accelerators, uses[0].backend if uses else CPU)


def _backend_in_tables(groups: Sequence[Group], requested: str) -> str:
    used = [group.backend for group in groups]
    return requested if requested in used else next((each for each in used if each not in ON_CPU), CPU)


def _backend_in_log(uses: Sequence[DelegateUse]) -> str | None:
    """A switch such as `Use gpu: [1]` proves nothing: the tool goes on without a delegate that it lacks."""
    for use in uses:
        if use.ran or (use.extent == "asked" and use.backend in ON_CPU):
            return use.backend
        if use.extent == "asked":
            return None
    return CPU


def _delegate_warnings(
    uses: Sequence[DelegateUse], breakdown: Breakdown, backend: str | None
) -> Iterator[Notice]:
    if breakdown.fallbacks:
        return
    for use in uses:
        if use.extent == "none" and (use.backend not in ON_CPU or backend in ON_CPU):
            whose = "the CPU's" if backend in ON_CPU else f"{backend}'s" if backend else "not its own"
            message = f"The {use.name} delegate took none of the model, so these times are {whose}."
            yield Notice(code="cpu_fallback", message=message)
        elif use.extent == "part" and use.backend == backend and not breakdown.ops:
            pieces = f", in {use.kernels} delegate kernel{'s' * (use.kernels > 1)}" if use.kernels else ""
            message = (
                f"The {use.name} delegate took only part of the model{pieces}, and the rest ran on the CPU. "
                "Run benchmark_model with --enable_op_profiling=true to see which ops."
            )
            yield Notice(code="cpu_fallback", message=message)
        elif use.extent == "asked" and backend is None and use.backend not in ON_CPU:
            message = (
                f"The {use.name} delegate was asked for, but the log does not say that it was applied. "
                "These times may be the CPU's."
            )
            yield Notice(code="placement_unproven", message=message)


def _merged_kernel_warnings(breakdown: Breakdown) -> Iterator[Notice]:
    if any("kernel" in op.details and "calls" in op.details for op in breakdown.ops):
        yield Notice(
            code="kernels_merged",
            message="benchmark_model merges kernels that have the same name and number in different "
            "partitions. An op with `calls` may be several, and a later partition may then be missing.",
        )


def _load(sources: Mapping[str, Source]) -> ImportedProfile:
    source = sources[NAME]
    benchmark = read_benchmark(source)
    settings = benchmark.settings
    breakdown, backend = collate_benchmark(benchmark, _runs_summed(source, benchmark))
    threads = int(settings["threads"]) if "threads" in settings else None
    measurements = measurements_of(breakdown, RuntimeInfo(name="litert", backend=backend, threads=threads))
    measurements.latency_us = latency = _latency(benchmark)
    if not (latency or breakdown.ops):
        raise source.error(
            "holds no timed runs and no op times",
            "It is cut off, or benchmark_model failed: see how the file ends.",
        )
    measurements.first_inference_us = _first_inference_us(benchmark)
    if "init_ms" in settings:
        measurements.load_us.cold = round(float(settings["init_ms"]) * 1000, 3)
    if "peak_mb" in settings:
        measurements.peak_memory_bytes = round(float(settings["peak_mb"]) * MIB)
    if latency and latency.profiled:
        message = "benchmark_model timed these runs with op profiling on, so latency includes its cost."
        measurements.warnings.append(Notice(code="profiled_latency", message=message))
    if _is_cut_off(benchmark):
        kept = f"{len(breakdown.ops)} ops, and so do its shares" if breakdown.ops else "latency, but no op"
        measurements.warnings.append(source.cut_off_notice(kept))
    return ImportedProfile(measurements, re.split(r"[/\\]", settings.get("model", ""))[-1] or None)


def _runs_summed(source: Source, benchmark: Benchmark) -> int:
    if not benchmark.calls_are_totals:
        return 1
    runs = int(sum(run.get("count", 0) for run in benchmark.runs))
    first = next(row for table in benchmark.tables for row in table.rows)
    if not runs or first.calls % runs:
        raise source.error(
            "sums its op times over a number of runs that it does not state",
            "Import the whole of benchmark_model's output, with its `count=` lines.",
        )
    return runs


def _latency(benchmark: Benchmark) -> Latency | None:
    """Only aggregates are printed. Where every run took the same time, only `curr` is."""
    profiled = "profiling" in benchmark.settings or bool(benchmark.tables)
    runs = benchmark.runs
    timed = runs[-1] if len(runs) == 2 or (runs and benchmark.summary) else {}
    same = None if "first" in timed else timed.get("curr")
    stated = (benchmark.summary.get(name) for name in _SUMMARY_MEANS)
    mean = timed.get("avg") or same or next(filter(None, stated), None)
    if mean is None:
        return None
    count = int(timed["count"]) if "count" in timed else None
    median, least = timed.get("median", same), timed.get("min", same)
    return Latency(mean=mean, median=median, min=least, count=count, profiled=profiled)


def _first_inference_us(benchmark: Benchmark) -> float | None:
    started = (run.get("first", run.get("curr")) for run in benchmark.runs if len(benchmark.runs) == 2)
    return next(filter(None, [*started, benchmark.summary.get("First inference")]), None)


def _is_cut_off(benchmark: Benchmark) -> bool:
    timed = [table for table in benchmark.tables if not table.at_load]
    expected = "profiling" in benchmark.settings or bool(benchmark.tables)
    return not all(table.whole for table in timed) or (expected and not timed)


FORMATS = (
    Format("benchmark-model-log", NAME, lambda source: source.holds(SIGN), _load, weakness=1),
    BENCHMARK_INFO,
)
