"""What a format must offer to be imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.latency import summarize_latency
from opfarm.formats.source import Source
from opfarm_protocol.base import Notice
from opfarm_protocol.result import DeviceInfo, LevelInfo, Measurements, RuntimeInfo


@dataclass(frozen=True)
class ImportedProfile:
    measurements: Measurements
    model_name: str | None = None
    """Where the files name no model, `import_profiles` puts the first file's name here."""
    device: DeviceInfo | None = None


@dataclass(frozen=True)
class Format:
    key: str
    """As a `bundle.yaml` names it."""
    name: str
    """As a message would say it: "QNN profiling CSV"."""
    sniff: Callable[[Source], bool]
    """Judges by content alone. The first format that says yes has the file."""
    load: Callable[[Mapping[str, Source]], ImportedProfile]
    """Takes at most one file per format, by the format's name. Formats with one `load` are a family."""
    weakness: int = 0
    """Formats whose marks may also turn up in other files are tried later."""


def measurements_of(breakdown: Breakdown, runtime: RuntimeInfo) -> Measurements:
    """Latency is the profiler's own. A file does not say which inferences were warm-up, so all count."""
    times = breakdown.inference_times_us
    latency = summarize_latency([times], profiled=True)
    warnings = list(breakdown.warnings)
    if latency:
        message = "Latency comes from a profiled pass, so it includes the profiler's own cost."
        warnings.append(Notice(code="profiled_latency", message=message))
    return Measurements(
        runtime=runtime,
        level=LevelInfo(delivered=breakdown.level),
        latency_us=latency,
        first_inference_us=times[0] if times else None,
        ops=breakdown.ops,
        partitions=breakdown.partitions,
        fallbacks=breakdown.fallbacks,
        phases=breakdown.phases,
        overheads=breakdown.possible_overheads(),
        accelerator=breakdown.accelerator,
        warnings=warnings,
    )
