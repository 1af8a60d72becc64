"""Qualcomm AI Hub's profile JSON, in µs. It names no runtime or device, only each layer's compute unit."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Literal

import msgspec

from opfarm.analysis.breakdown import (
    QDQ,
    Breakdown,
    fallback_notice,
    make_names_unique,
    partition_of,
    set_shares,
    spread_over_cycles,
)
from opfarm.analysis.latency import summarize_latency
from opfarm.formats.source import Amount, Source, read_json
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm_protocol.base import Node
from opfarm_protocol.result import Fallback, Latency, LoadTimes, Op, RuntimeInfo

_MARK = re.compile(r'"execution_(?:summary"\s*:\s*\{|detail"\s*:\s*\[)')
PROFILE = "Qualcomm AI Hub profile"

_BACKENDS = {"NPU": "qnn-htp", "GPU": "gpu", "CPU": "cpu"}
"""Most preferred first. The file does not say which library drove a GPU."""
_QUANTIZE_TYPES = (*QDQ, "QUANTIZE", "DEQUANTIZE")


class HubSummary(msgspec.Struct):
    """A metric that was not measured is 0 or null."""

    estimated_inference_time: Amount | None
    estimated_inference_peak_memory: Amount | None = None
    inference_memory_peak_range: tuple[Amount, Amount] | None = None
    first_load_time: Amount | None = None
    warm_load_time: Amount | None = None
    compile_time: Amount | None = None
    all_inference_times: list[Amount] | None = None


class HubLayer(msgspec.Struct):
    name: str
    type: str
    compute_unit: Literal["CPU", "GPU", "NPU", "UNSPECIFIED"]
    execution_time: Amount | None = None
    execution_cycles: Amount | None = None


class HubProfile(msgspec.Struct):
    execution_summary: HubSummary
    execution_detail: list[HubLayer] = []


def is_hub_profile(source: Source) -> bool:
    return bool(_MARK.search(source.opening))


def read_hub_profile(source: Source) -> HubProfile:
    return read_json(source, HubProfile, "an AI Hub profile")


def _load(files: Mapping[str, Source]) -> ImportedProfile:
    profile = read_hub_profile(files[PROFILE])
    summary = profile.execution_summary
    if not (summary.estimated_inference_time or summary.all_inference_times):
        raise files[PROFILE].error("holds no inference time", "Download the profile of a job that succeeded.")
    units = {layer.compute_unit for layer in profile.execution_detail}
    backend = next((name for unit, name in _BACKENDS.items() if unit in units), None)
    breakdown = _breakdown_of(profile.execution_detail, backend)
    measurements = measurements_of(breakdown, RuntimeInfo(name="qualcomm-ai-hub", backend=backend))
    # The headline is the fastest run, and the layers are timed in a pass of their own.
    samples = summarize_latency([summary.all_inference_times or []], profiled=False)
    measurements.latency_us = samples or Latency(min=summary.estimated_inference_time)
    measurements.load_us = LoadTimes(
        cold=summary.first_load_time or None,
        warm=summary.warm_load_time or None,
        compile=summary.compile_time or None,
    )
    _, upper_bound = summary.inference_memory_peak_range or (0, 0)
    measurements.peak_memory_bytes = int(summary.estimated_inference_peak_memory or upper_bound) or None
    return ImportedProfile(measurements)


def _breakdown_of(layers: list[HubLayer], backend: str | None) -> Breakdown:
    breakdown = Breakdown()
    timed = any(layer.execution_time for layer in layers)
    for unit, run in groupby(layers, lambda layer: layer.compute_unit):
        own = _BACKENDS.get(unit, unit.lower())
        ops = [_op_of(layer, own, len(breakdown.partitions), timed) for layer in run]
        breakdown.partitions.append(partition_of(own, unit, (Node(name=op.name, type=op.type) for op in ops)))
        breakdown.ops += ops
    if timed or any(op.cycles for op in breakdown.ops):
        breakdown.level = "detailed"
    make_names_unique(breakdown.ops)
    set_shares(breakdown.ops, None if timed else spread_over_cycles(1, [op.cycles for op in breakdown.ops]))
    if backend not in (None, "cpu"):
        _add_fallbacks(breakdown, str(backend))
    return breakdown


def _op_of(layer: HubLayer, backend: str, partition: int, timed: bool) -> Op:
    fused = layer.execution_cycles == 0 and not layer.execution_time and layer.compute_unit == "NPU"
    return Op(
        name=layer.name,
        type=layer.type,
        backend=backend,
        partition=partition,
        time_us=layer.execution_time if timed and not fused else None,
        cycles=layer.execution_cycles or None,
        details={"fused": True} if fused else {},
    )


def _add_fallbacks(breakdown: Breakdown, backend: str) -> None:
    wanted = [position for position, op in enumerate(breakdown.ops) if op.backend == backend]
    for position, op in enumerate(breakdown.ops):
        between = wanted[0] < position < wanted[-1]
        if op.backend != backend and (between or op.type not in _QUANTIZE_TYPES):
            known = op.model_dump(include={"name", "type", "backend", "partition", "time_us", "share"})
            breakdown.fallbacks.append(Fallback(**known, splits_graph=between))
    if notice := fallback_notice(breakdown.fallbacks, backend):
        breakdown.warnings.append(notice)


FORMAT = Format("aihub", PROFILE, is_hub_profile, _load)
