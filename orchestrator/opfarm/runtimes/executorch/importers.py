"""ExecuTorch's ETDump, and XNNPACK's log."""

from collections.abc import Mapping

from opfarm.analysis.breakdown import Breakdown
from opfarm.formats.source import Source
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.runtimes.executorch.collation import collate_executorch, collate_xnnpack_log, main_backend
from opfarm.runtimes.executorch.etdump import is_etdump, read_etdump
from opfarm.runtimes.executorch.observer import OBSERVER
from opfarm.runtimes.executorch.xnnpack_log import MARK, read_xnnpack_log
from opfarm_protocol.base import Notice
from opfarm_protocol.result import RuntimeInfo


def _load_etdump(sources: Mapping[str, Source]) -> ImportedProfile:
    (source,) = sources.values()
    dump = read_etdump(source)
    breakdown = collate_executorch(None, dump)
    if not breakdown.inference_times_us:
        raise source.error(
            "is an ETDump with no whole inference in it",
            "Build ExecuTorch with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON, and write the dump after a run.",
        )
    if dump.cut_off:
        breakdown.warnings.append(source.cut_off_notice(f"{len(breakdown.inference_times_us)} inferences"))
    backend = main_backend(p.backend for p in breakdown.partitions) if breakdown.partitions else None
    runtime = RuntimeInfo(name="executorch", backend=backend, emulated=_from_emulator(breakdown))
    return ImportedProfile(measurements_of(breakdown, runtime))


def _from_emulator(breakdown: Breakdown) -> bool:
    """A real HTP is called over RPC, and uses HVX threads."""
    return any(
        counters.get("Number of HVX threads used (count)") == 0 and "RPC (execute) time (us)" not in counters
        for counters in breakdown.accelerator.get("qnn", [])
    )


def _load_log(sources: Mapping[str, Source]) -> ImportedProfile:
    (source,) = sources.values()
    log = read_xnnpack_log(source)
    breakdown = collate_xnnpack_log(log)
    message = "XNNPACK's log holds only its own ops, so the result has no latency and no undelegated ops."
    breakdown.warnings.append(Notice(code="delegated_ops_only", message=message))
    if log.incomplete:
        breakdown.warnings.append(
            source.cut_off_notice(f"the {len(log.inferences)} inferences that are whole")
        )
    if log.processes > 1:
        message = f"{source.name} holds the lines of {log.processes} processes. The result covers the last."
        breakdown.warnings.append(Notice(code="mixed_inferences", message=message))
    return ImportedProfile(measurements_of(breakdown, RuntimeInfo(name="executorch", backend="xnnpack")))


FORMATS = (
    Format("etdump", "ETDump", lambda source: is_etdump(source.head), _load_etdump),
    Format("xnnpack-log", "XNNPACK profiling log", lambda source: source.holds(MARK), _load_log),
    OBSERVER,
)
