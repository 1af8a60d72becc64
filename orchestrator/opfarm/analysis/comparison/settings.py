"""What differs between two results apart from their figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import get_args

from opfarm.analysis.comparison.model import Difference, Subject
from opfarm_protocol.conditions import RoundInfo
from opfarm_protocol.options import JOB_OPTIONS
from opfarm_protocol.result import Baseline, DeviceInfo, Result
from opfarm_protocol.spec import JobSpec

_SHORT_HASH = 12
_SAME_TEMPERATURE_C, _SAME_CLOCK = 3, 0.02
_MEASURED = [each for each in JOB_OPTIONS.values() if each.measured and not each.domain.most_pairs]
_NAMING = ("runtime", "backend", "bundle", "threads", "runner", "device", *(each.key for each in _MEASURED))
"""The settings that best tell two sides apart, the most telling first."""


@dataclass(frozen=True)
class Run:
    """One side: what ran, and the job that it ran in."""

    what: Baseline
    job: Result
    spec: JobSpec | None = None
    """An imported job has none."""


def differences_of(a: Run, b: Run) -> list[Difference]:
    old, new = _settings(a), _settings(b)
    keys = sorted(old | new, key=lambda key: get_args(Subject).index(key[0]))
    found = [
        Difference(subject=key[0], name=key[1], a=old.get(key), b=new.get(key))
        for key in keys
        if old.get(key) != new.get(key)
    ]
    return [*found, *_conditions(*(_counted(run) for run in (a, b)))]


def names_of(a: Run, b: Run, differences: Sequence[Difference]) -> tuple[str, str]:
    """What sets each side apart."""
    old, new = a.what.model, b.what.model
    if old.name != new.name:
        return old.name, new.name
    if old.sha256 and new.sha256 and old.sha256 != new.sha256:
        return f"{old.name} ({old.sha256[:_SHORT_HASH]})", f"{new.name} ({new.sha256[:_SHORT_HASH]})"
    telling = [found for name in _NAMING for found in differences if found.name == name]
    telling += [found for found in differences if found.name.startswith(("dim.", "option."))]
    if not telling:
        return old.name, new.name
    first = telling[0]
    return f"{first.name}={first.a or 'default'}", f"{first.name}={first.b or 'default'}"


def _settings(run: Run) -> dict[tuple[Subject, str], str | None]:
    measured, model = run.what.measurements, run.what.model
    runtime, method = measured.runtime, measured.method
    device = run.job.device or DeviceInfo(name="")
    versions = {name: version for name, version in runtime.components.items() if name != runtime.name}
    groups: dict[Subject, Mapping[str, object]] = {
        "model": {"model": model.name, "sha256": model.sha256 and model.sha256[:_SHORT_HASH]},
        "runtime": {"runtime": runtime.name, "backend": runtime.backend, "runner": runtime.runner},
        "bundle": {"bundle": runtime.bundle, "runtime version": runtime.version, **versions},
        "options": {
            "threads": runtime.threads,
            "level": measured.level.delivered,
            **_prefixed("option", runtime.options),
        },
        "inputs": {
            "inputs": ", ".join(f"{given.dtype}{given.shape}" for given in run.what.inputs),
            "inputs from files": ", ".join(given.name for given in run.what.inputs if not given.generated),
            **_prefixed("dim", run.what.dims),
        },
        "device": {"device": device.name, **device.model_dump(include={"unit", "soc", "arch"})},
        "os": {"os": device.os, "os version": device.os_version, "os build": device.os_build},
        "conditions": {
            "pinned to CPUs": method and method.cpus and ", ".join(map(str, method.cpus)),
            "clocks held": method and method.clocks_held,
        },
        "labels": _prefixed("label", run.job.labels),
    }
    # What the result says was in force outranks what was asked for.
    told = {name for values in groups.values() for name in values}
    asked = {each.key: getattr(run.spec, each.name, each.default) for each in _MEASURED}
    groups["options"] = {**groups["options"], **{key: asked[key] for key in asked if key not in told}}
    return {
        (subject, name): None if value in (None, "", []) else str(value)
        for subject, values in groups.items()
        for name, value in values.items()
    }


def _prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def _counted(run: Run) -> list[RoundInfo]:
    return [info for info in run.what.measurements.rounds if info.counted]


def _conditions(a: Sequence[RoundInfo], b: Sequence[RoundInfo]) -> Iterator[Difference]:
    old, new = (_usual([info.temperature_c for info in side]) for side in (a, b))
    if _apart(old, new, _SAME_TEMPERATURE_C):
        yield _condition("temperature", *(None if t is None else f"{t:.0f} °C" for t in (old, new)))
    old, new = (_usual([info.clock_khz for info in side]) for side in (a, b))
    if _apart(old, new, _SAME_CLOCK * (old or 0)):
        yield _condition(
            "CPU clock", *(None if khz is None else f"{khz / 1000:.0f} MHz" for khz in (old, new))
        )
    flagged = [Counter(flag for info in side for flag in info.flags) for side in (a, b)]
    for flag in sorted(flagged[0] | flagged[1]):
        counts = [
            f"{n[flag]} of {len(side)}" if side else None for n, side in zip(flagged, (a, b), strict=True)
        ]
        if counts[0] != counts[1]:
            yield _condition(f"rounds flagged {flag}", *counts)


def _usual(readings: Sequence[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return median(known) if known else None


def _apart(a: float | None, b: float | None, tolerance: float) -> bool:
    return a != b and (a is None or b is None or abs(a - b) >= tolerance)


def _condition(name: str, a: str | None, b: str | None) -> Difference:
    return Difference(subject="conditions", name=name, a=a, b=b)
