"""Sides, jobs and a sweep's cells as flat records, for a CSV file or a pandas DataFrame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.comparison.rows import table_of
from opfarm.analysis.comparison.table import SideRow, SideTable
from opfarm.errors import SpecError
from opfarm.sweeps.report import CellReport, SweepReport
from opfarm_protocol.metrics import METRICS, MetricValues, read_metrics
from opfarm_protocol.result import Result

if TYPE_CHECKING:
    from pandas import DataFrame

FlatRecord = dict[str, Any]


def to_dataframe(source: SideTable | Comparison | SweepReport | Result | Iterable[Result]) -> "DataFrame":
    """A row for each side of a comparison, each job of a list, or each cell of a sweep. It needs pandas.

    >>> to_dataframe(farm.compare("model.onnx", vary={"threads": (1, 2, 4)}))  # doctest: +SKIP
    """
    records = records_of(source)
    try:
        from pandas import DataFrame
    except ImportError as error:
        raise SpecError(
            "A DataFrame needs pandas, which is not installed.", "Run `pip install pandas`."
        ) from error
    frame = DataFrame(records)
    figures = {"ratio", "fallbacks", *(metric.field for metric in METRICS.values())}
    unmeasured = [n for n in frame if (n in figures or "ci95" in str(n)) and frame[n].isna().all()]
    return frame.astype(dict.fromkeys(unmeasured, float))


def records_of(source: SideTable | Comparison | SweepReport | Result | Iterable[Result]) -> list[FlatRecord]:
    if isinstance(source, SideTable | Comparison):
        return [*map(_of_side, (source if isinstance(source, SideTable) else table_of(source)).rows)]
    if isinstance(source, SweepReport):
        return [*map(_of_cell, source.cells)]
    jobs = [source] if isinstance(source, Result) or not isinstance(source, Iterable) else list(source)
    if stranger := next((type(job) for job in jobs if not isinstance(job, Result)), None):
        raise SpecError(
            f"A {stranger.__name__} does not make rows.",
            "Give what farm.compare, farm.jobs.list or farm.sweeps.report returns.",
        )
    return [*map(_of_job, jobs)]


def _of_side(row: SideRow) -> FlatRecord:
    keys = row.across | row.side
    figures = {
        **_figures(row, row.latency_ci95),
        "ratio": row.ratio,
        **_ends("ci95", row.ci95),
        **row.model_dump(include={"verdict", "best", "first", "outputs_differ", "wrong_outputs", "emulated"}),
        "gate": row.gate and row.gate.verdict,
        "similarity_gate": row.similarity_gate and row.similarity_gate.verdict,
        "device": row.device,
        "job": row.job,
        "error": row.error and row.error.message,
    }
    return keys | figures | keys


def _of_job(job: Result) -> FlatRecord:
    return {
        "job": job.id,
        "status": job.status,
        "model": job.model.name,
        "device": job.device and job.device.name,
        "runtime": job.runtime.name,
        **job.runtime.model_dump(include={"version", "backend", "bundle", "threads", "emulated"}),
        **{f"dim.{name}": size for name, size in job.dims.items()},
        **_figures(MetricValues(**read_metrics(job)), job.latency_us.ci95 if job.latency_us else None),
        "submitted_at": job.submitted_at,
        **{f"label.{key}": value for key, value in job.labels.items()},
        "error": job.error and job.error.message,
    }


def _of_cell(cell: CellReport) -> FlatRecord:
    return {
        **{name: getattr(cell, name) for name in ("model", "device", "configuration", "status", "emulated")},
        **_figures(cell, cell.ci95),
        "ratio": cell.ratio,
        "gate": cell.gate and cell.gate.verdict,
        "findings": "; ".join(finding.summary for finding in cell.findings) or None,
        "job": cell.job,
        "error": cell.error and cell.error.message,
    }


def _figures(values: MetricValues, latency_ci95: tuple[float, float] | None) -> FlatRecord:
    figures = {metric.field: values.value(metric) for metric in METRICS.values()}
    figures["fallbacks"] = figures.pop("fallback_ops")
    return {"latency_us": None, **_ends("latency_ci95", latency_ci95), **figures}


def _ends(name: str, interval: tuple[float, float] | None) -> FlatRecord:
    return dict(zip((f"{name}_low", f"{name}_high"), interval or (None, None), strict=True))
