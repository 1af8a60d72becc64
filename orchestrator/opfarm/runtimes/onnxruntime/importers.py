"""The files that one ONNX Runtime session leaves: its profile, QNN's, and `onnxruntime_perf_test`'s."""

from collections.abc import Mapping
from math import isclose
from statistics import fmean

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.generation import join_phases
from opfarm.analysis.latency import summarize_latency
from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.runtimes.onnxruntime import perf_test
from opfarm.runtimes.onnxruntime.collation.breakdown import collate_onnxruntime
from opfarm.runtimes.onnxruntime.collation.names import QNN_DEFAULT_BACKEND, main_backend
from opfarm.runtimes.onnxruntime.decode_profile import find_decode_loop
from opfarm.runtimes.onnxruntime.profile import UNKNOWN_PROVIDER, is_ort_profile, read_ort_profile
from opfarm.runtimes.qnn import viewer_text
from opfarm.runtimes.qnn.profile import ACCELERATOR, QnnProfile, read_qnn_csv
from opfarm.runtimes.qnn.profile_rows import is_qnn_csv
from opfarm.runtimes.qnn.qhas import is_qhas, read_qhas
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Latency, Measurements, RuntimeInfo

PROFILE = "ONNX Runtime profile"
QNN_CSV = "QNN profiling CSV"
VIEWER_TEXT = "qnn-profile-viewer output"
QHAS = "QHAS summary"
PERF_RESULTS = "onnxruntime_perf_test result.csv"
PERF_OUTPUT = "onnxruntime_perf_test output"

_PRINTED_PRECISION = 1e-3


def _load(files: Mapping[str, Source]) -> ImportedProfile:
    if QHAS in files and len(files) > 1 and QNN_CSV not in files:
        raise files[QHAS].error(
            "can only be joined to other files through the QNN CSV of the same session",
            "Add that CSV, or import the summary alone.",
        )
    profile = read_ort_profile(files[PROFILE]) if PROFILE in files else None
    qnn = read_qnn_csv(files[QNN_CSV]) if QNN_CSV in files else None
    qhas = [read_qhas(files[QHAS])] if QHAS in files else []
    if qnn and not qnn.executions:
        if qnn.cut_off:
            raise files[QNN_CSV].error("is cut off before its first inference ends")
        raise files[QNN_CSV].error(
            "holds no whole inference, only loading", "Run the model with profiling on."
        )
    loop = find_decode_loop(files[PROFILE], profile) if profile and len(files) == 1 else None
    if loop:
        phases = loop.phases.items()
        breakdown = join_phases(
            {name: collate_onnxruntime(backend=None, profile=own) for name, own in phases}
        )
        breakdown.warnings += loop.notices
    else:
        breakdown = collate_onnxruntime(backend=None, profile=profile, qnn=qnn, qhas=qhas)
    if qnn and qhas and breakdown.accelerator["qhas"][0]["partition"] is None:
        raise _unrelated(files[QHAS], files[QNN_CSV], "they have no op in common")
    backend = main_backend(breakdown.partitions) if breakdown.partitions else None
    backend = None if backend == UNKNOWN_PROVIDER else backend
    runtime = RuntimeInfo(name="qnn" if _is_qnn_alone(files, qnn) else "onnxruntime", backend=backend)
    runtime.emulated = bool(qnn and qnn.from_emulator)
    measurements = measurements_of(breakdown, runtime)
    measurements.load_us.cold = profile.load_us if profile else None
    if loop and profile:
        measurements.generation = loop.generation
        measurements.first_inference_us = profile.inference_times_us[0]
    measurements.warnings += _caveats(files, breakdown, qnn)
    model_name = _add_perf_test(measurements, files)
    return ImportedProfile(measurements, model_name)


def _load_viewer_text(files: Mapping[str, Source]) -> ImportedProfile:
    printed = viewer_text.read_viewer_text(files[VIEWER_TEXT])
    qnn = printed.profile
    breakdown = collate_onnxruntime(backend=None, qnn=qnn)
    runtime = RuntimeInfo(name="qnn", backend=main_backend(breakdown.partitions), emulated=qnn.from_emulator)
    measurements = measurements_of(breakdown, runtime)
    measurements.first_inference_us = None
    if measurements.latency_us:
        least = min(printed.minimums_us, default=None)
        measurements.latency_us = Latency(mean=measurements.latency_us.mean, min=least, profiled=True)
    measurements.warnings += _caveats(files, breakdown, qnn)
    return ImportedProfile(measurements)


def _is_qnn_alone(files: Mapping[str, Source], qnn: QnnProfile | None) -> bool:
    """qnn-profile-viewer's files may come from any program that calls QNN."""
    return files.keys() <= {QNN_CSV, QHAS} and (qnn is None or qnn.from_viewer)


def _caveats(files: Mapping[str, Source], breakdown: Breakdown, qnn: QnnProfile | None) -> list[Notice]:
    notices = []
    if files.keys() <= {QNN_CSV, QHAS, VIEWER_TEXT}:
        message = "Only QNN's partitions are covered: an op on the CPU is in neither the ops nor the latency."
        notices.append(Notice(code="accelerator_only", message=message))
    shows_htp = QHAS in files or (qnn and ACCELERATOR in qnn.executions[0].totals)
    if not shows_htp and any(part.backend == QNN_DEFAULT_BACKEND for part in breakdown.partitions):
        message = (
            f"The files do not say which QNN backend ran. {QNN_DEFAULT_BACKEND}, the default, is assumed."
        )
        notices.append(Notice(code="backend_assumed", message=message))
    return notices


def _add_perf_test(measurements: Measurements, files: Mapping[str, Source]) -> str | None:
    """Its times replace the profiler's. Returns the model's name, where it gives one."""
    profiled = bool(files.keys() & {PROFILE, QNN_CSV})
    if not profiled and files.keys() & {PERF_OUTPUT, PERF_RESULTS}:
        measurements.level.delivered = None
    latency = _add_summary(measurements, files[PERF_OUTPUT], profiled) if PERF_OUTPUT in files else None
    model_name = None
    if source := files.get(PERF_RESULTS):
        results = perf_test.read_results(source)
        measurements.warnings += _run_notices(source, results.runs, results.cut_off)
        if latency and not results.cut_off and not _agree(latency, results.times_us):
            raise _unrelated(source, files[PERF_OUTPUT], "their counts or averages differ")
        latency = summarize_latency([results.times_us], profiled=profiled)
        measurements.peak_memory_bytes = results.peak_bytes or measurements.peak_memory_bytes
        model_name = results.model.strip(".") or None
    if latency:
        _check_count(measurements, latency, files)
        measurements.latency_us = latency
    return model_name


def _add_summary(measurements: Measurements, source: Source, profiled: bool) -> Latency:
    summary = perf_test.read_summary(source)
    figure = summary.figures.get
    measurements.warnings += _run_notices(source, summary.runs, summary.cut_off)
    measurements.load_us.cold = figure("load_us") or measurements.load_us.cold
    # It prints whole milliseconds here, so a profile's figure is better, and 0 says nothing.
    measurements.first_inference_us = measurements.first_inference_us or figure("first_us") or None
    measurements.peak_memory_bytes = int(figure("peak_bytes", 0)) or None
    return Latency(
        median=figure("median_us"),
        mean=figure("mean_us"),
        min=figure("min_us"),
        p90=figure("p90_us"),
        p99=figure("p99_us"),
        count=int(summary.figures["count"]),
        profiled=profiled,
    )


def _agree(summary: Latency, times_us: list[float]) -> bool:
    return summary.count == len(times_us) and isclose(
        summary.mean or 0, fmean(times_us), rel_tol=_PRINTED_PRECISION
    )


def _check_count(measurements: Measurements, latency: Latency, files: Mapping[str, Source]) -> None:
    """A profile of the same run holds each timed inference and one for warm-up."""
    incomplete = any(notice.code in ("profile_cut_off", "profile_capped") for notice in measurements.warnings)
    own = measurements.latency_us
    if own and own.count and not incomplete and own.count - 1 != latency.count:
        raise _unrelated(
            files.get(PERF_RESULTS) or files[PERF_OUTPUT],
            files.get(PROFILE) or files[QNN_CSV],
            f"one timed {latency.count} inferences after a warm-up, and the other holds {own.count}",
        )


def _run_notices(source: Source, runs: int, cut_off: bool) -> list[Notice]:
    notices = [source.cut_off_notice("the lines that are whole")] if cut_off else []
    if runs > 1:
        message = f"{source.name} holds {runs} sessions. The result is the last one."
        notices.append(Notice(code="several_sessions", message=message))
    return notices


def _unrelated(one: Source, other: Source, why: str) -> SpecError:
    return one.error(f"and {other.name} are not from the same session: {why}", "Import each alone.")


FORMATS = (
    Format("onnxruntime-profile", PROFILE, is_ort_profile, _load),
    Format("qnn-csv", QNN_CSV, is_qnn_csv, _load),
    Format("qhas", QHAS, is_qhas, _load),
    Format(
        "qnn-viewer-text",
        VIEWER_TEXT,
        lambda source: source.holds(viewer_text.SIGN),
        _load_viewer_text,
        weakness=1,
    ),
    Format("perf-test-csv", PERF_RESULTS, perf_test.is_results, _load, weakness=2),
    Format("perf-test-log", PERF_OUTPUT, perf_test.is_summary, _load, weakness=2),
)
