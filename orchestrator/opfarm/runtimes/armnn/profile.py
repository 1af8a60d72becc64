"""Arm NN's event profile: a tree of events, each with one time per inference, and the layers' details."""

import re
from dataclasses import dataclass, field
from typing import Any

from opfarm.formats.source import Source
from opfarm.runtimes.armnn.placement import parameter, parse_shape
from opfarm.runtimes.armnn.profile_json import JsonBlock, read_documents
from opfarm_protocol.base import Notice

WALL_CLOCK = "Wall clock time"

_NUMBERED = re.compile(r"(.*)_#([0-9]{1,9})", re.DOTALL)
_KERNEL = re.compile(r"\w{0,20}KernelTimer/([0-9]{0,9}): ?(.*)", re.DOTALL)
_GARBAGE = re.compile(r"[^ -~]")
_TENSOR = re.compile(r"(Input|Output|Weights|Bias) [0-9]+")
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3}
_LOAD_EVENTS = {"optimize_measurements": "optimize", "loaded_network_measurements": "load"}
_WITH_PROFILING = "Run ExecuteNetwork with -e and, for details, --output-network-details."


@dataclass(frozen=True)
class ArmnnKernel:
    name: str
    times_us: list[float]


@dataclass(frozen=True)
class ArmnnEvent:
    name: str
    times_us: list[float]
    """By the wall clock, children included."""
    guid: str | None = None
    kernels: list[ArmnnKernel] = field(default_factory=list)
    children: list["ArmnnEvent"] = field(default_factory=list)
    whole: bool = True


@dataclass(frozen=True)
class ArmnnProfile:
    inference: ArmnnEvent
    loading: dict[str, ArmnnEvent]
    """`optimize` and `load`, where the profiler was on for them."""
    details: dict[str, dict[str, Any]]
    """By the layer's GUID. Only some layers have them."""
    warnings: list[Notice]


def read_armnn_profile(source: Source) -> ArmnnProfile:
    """Of several profiles, the last: old releases print all inferences so far after each one."""
    profile, whole, networks, cut = None, False, 0, False
    for document in read_documents(source):
        cut = not document.whole
        if (found := _profile(source, document)) and (document.whole or not whole):
            networks += not (profile and _continues(profile.inference, found.inference))
            profile, whole = found, document.whole
    if profile is None:
        if cut:
            raise source.error("is cut off before the first inference of its Arm NN profile")
        raise source.error("holds an Arm NN profile with no inference in it", _WITH_PROFILING)
    if cut:
        kept = "the last whole profile in it" if whole else "the layers before the cut, and so do its shares"
        profile.warnings.append(source.cut_off_notice(kept))
    if networks > 1:
        message = f"{source.name} holds {networks} separate Arm NN profiles. The result covers only the last."
        profile.warnings.append(Notice(code="several_profiles", message=message))
    return profile


def _continues(earlier: ArmnnEvent, later: ArmnnEvent) -> bool:
    return later.times_us[: len(earlier.times_us)] == earlier.times_us


def _profile(source: Source, document: JsonBlock) -> ArmnnProfile | None:
    events = {name: _event(source, name, block) for name, block in _in_order(document) if name != "Graph"}
    inference = events.get("inference_measurements")
    if inference is None or not inference.times_us:
        return None
    loading = {phase: events[name] for name, phase in _LOAD_EVENTS.items() if name in events}
    layers = [layer for _, layer in (document.block("Graph") or JsonBlock()).blocks()]
    details = {guid: _details(layer) for layer in layers if (guid := layer.text("GUID"))}
    return ArmnnProfile(inference, loading, details, [])


def _in_order(block: JsonBlock) -> list[tuple[str, JsonBlock]]:
    """Names without their `_#N`, ordered by it, since a JSON tool may have sorted the keys."""
    numbered = [(_NUMBERED.fullmatch(key), key, child) for key, child in block.blocks() if key != "raw"]
    if all(found for found, _, _ in numbered):
        numbered.sort(key=lambda item: int(item[0][2]) if item[0] else 0)
    return [(found[1] if found else key, child) for found, key, child in numbered]


def _event(source: Source, name: str, block: JsonBlock) -> ArmnnEvent:
    measured: list[tuple[str, list[float]]] = []
    children = []
    for key, child in _in_order(block):
        if child.text("type") == "Measurement" or _KERNEL.fullmatch(key) or key.startswith(WALL_CLOCK):
            measured.append((key, _times_us(source, key, child)))
        else:
            children.append(_event(source, key, child))
    measured.sort(key=lambda item: _slot(item[0]))
    if block.whole:
        measured = _realigned(measured)
    # In the oldest releases an event holds its own times.
    times = dict(measured).get(WALL_CLOCK) or _times_us(source, name, block)
    kernels = [
        ArmnnKernel("unreadable" if _GARBAGE.search(found[2]) else found[2], kernel_times)
        for key, kernel_times in measured
        if kernel_times and (found := _KERNEL.fullmatch(key))
    ]
    return ArmnnEvent(name, times, block.text("GUID"), kernels, children, block.whole)


def _slot(key: str) -> tuple[int, int, str]:
    """Where Arm NN puts a measurement: kernels by number, the wall clock, then its `(Start)` and `(Stop)`."""
    kernel = _KERNEL.fullmatch(key)
    return (0, int(kernel[1] or 0), "") if kernel else (1, 0, key)


def _times_us(source: Source, name: str, block: JsonBlock) -> list[float]:
    raw, unit = block.block("raw"), block.text("unit")
    if raw is None or not raw.whole or (unit is None and not block.whole):
        return []
    if unit not in _MICROSECONDS:
        raise source.error(f"gives {name[:80]!r} in the unknown unit {unit!r}")
    if raw.entries or not all(0 <= time < 1e18 for time in raw.numbers):
        raise source.error(f"gives {name[:80]!r} a value that is not a time")
    return [time * _MICROSECONDS[unit] for time in raw.numbers]


def _realigned(measured: list[tuple[str, list[float]]]) -> list[tuple[str, list[float]]]:
    """Undo what old releases do when a layer's first kernels run only once, to prepare its weights.

    They file later inferences' measurements from the first slot on, so that each lands too early by the
    number of such kernels, and a timestamp lands in the wall clock. The last slots then stay one value long.
    """
    lengths = [len(times) for _, times in measured]
    shift = lengths.count(1)
    if not 0 < shift < len(lengths) or lengths[-shift:] != [1] * shift:
        return measured
    later: list[list[float]] = [[]] * shift + [times[1:] for _, times in measured[:-shift]]
    return [(name, times[:1] + rest) for (name, times), rest in zip(measured, later, strict=True)]


def _details(layer: JsonBlock) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for key, value in layer.entries:
        if isinstance(value, str):
            if key not in ("Name", "GUID"):
                details.update([parameter(key, value)])
        elif role := _TENSOR.fullmatch(key):
            tensor = {"shape": parse_shape(value.text("Shape") or ""), "dtype": value.text("DataType")}
            if role[1] in ("Weights", "Bias"):
                details[role[1].lower()] = tensor
            else:
                details.setdefault(f"{role[1].lower()}s", []).append(tensor)
    return details
