"""Imports the output of LiteRT's (TensorFlow Lite's) `benchmark_model`."""

import re
from collections.abc import Mapping

from opfarm.analysis.litert.benchmark import collate_benchmark
from opfarm.formats.benchmark_model import SIGN, Benchmark, read_benchmark
from opfarm.formats.source import MIB, Source
from opfarm.importing.format import Format, Imported, measurements_of
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Latency, RuntimeInfo

NAME = "benchmark_model output"

_SUMMARY_MEANS = ("Inference (avg)", "Inference", "no stats")


def _load(sources: Mapping[str, Source]) -> Imported:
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
    return Imported(measurements, re.split(r"[/\\]", settings.get("model", ""))[-1] or None)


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


FORMATS = (Format("benchmark-model-log", NAME, lambda source: source.holds(SIGN), _load, weakness=1),)
