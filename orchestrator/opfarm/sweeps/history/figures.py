"""The little of a job's result that a sweep judges and a history keeps."""

import hashlib
from typing import Any, Literal

from opfarm_protocol.base import Message, Node, Notice
from opfarm_protocol.conditions import Method
from opfarm_protocol.metrics import MetricValues, read_metrics
from opfarm_protocol.result import JobError, LayerCheck, Measurements, OutputCheck, Result
from opfarm_protocol.spec import JobSpec

_NOBODYS_FAULT = ("device", "infrastructure")
_SUSPECTS_KEPT = 3
_NO_BEARING = {
    *("coarse_op_times", "delegated_ops_only", "gpu_timers_missing", "kernels_merged", "op_total_mismatch"),
    *("profile_capped", "profile_cut_off", "qnn_log_missing", "schematic_missing", "viewer_failed"),
    "emulated",
}
"""Warnings about the times of single ops, which a sweep does not show, and one that each figure carries."""


class Environment(Message):
    """Figures are compared only while all of this stays the same."""

    unit: str | None = None
    os_version: str | None = None
    os_build: str | None = None
    runner: str | None = None
    emulated: bool = False
    emulated_soc: str | None = None


class Workload(Message):
    """Digests of what a job was given."""

    model: str
    """With its weights, where those are files of their own."""
    inputs: str
    reference: str
    """With the samples."""
    loop: str
    """The settings that shape a round, and are no part of a history's name."""


class JobFigures(MetricValues):
    status: Literal["measured", "failed", "hole"]
    job: str | None = None
    error: JobError | None = None
    duration_s: float | None = None
    ci95: tuple[float, float] | None = None
    unbounded_error: bool = False
    """An output holds NaN or has another shape, which `output_error` cannot express."""
    wrong_outputs: list[str] | None = None
    fallbacks: list[Node] | None = None
    model_sha256: str | None = None
    bundle: str | None = None
    runtime_version: str | None = None
    options: dict[str, str] = {}
    method: Method | None = None
    environment: Environment = Environment()
    workload: Workload | None = None
    """Rows of release 0.1.0 have none."""
    warnings: list[Notice] = []
    suspect_layers: list[LayerCheck] = []
    outputs: list[OutputCheck] = []
    """With their sketches. A history's points leave them out, since its standing has those that count."""

    def model_post_init(self, context: Any, /) -> None:
        if self.fallbacks is not None:  # Rows of release 0.1.0 hold only the list.
            self.fallback_ops = len(self.fallbacks)


class Readings(Message):
    """A cell's first run, then its reruns."""

    runs: list[JobFigures] = []
    pairs: list[JobFigures] = []
    """The jobs that interleaved it with the last night's files. They are no part of its history."""
    pair_with: JobSpec | None = None
    """Set while its next job is to be such a pair."""

    def add(self, reading: JobFigures) -> None:
        (self.pairs if self.pair_with else self.runs).append(reading)
        self.pair_with = None

    @property
    def measured(self) -> list[JobFigures]:
        """Without a rerun that came after the device changed."""
        measured = [run for run in self.runs if run.status == "measured"]
        return [run for run in measured if run.environment == measured[0].environment]

    @property
    def typical(self) -> JobFigures:
        """The run that stands for the cell: the one of median latency, as a spike is never fast."""
        ranked = sorted(self.measured, key=lambda run: run.latency_us or 0)
        return ranked[(len(ranked) - 1) // 2] if ranked else self.runs[0]

    @property
    def can_rerun(self) -> bool:
        """Whether the last rerun, if there was one, told anything."""
        return len(self.runs) == 1 or self.runs[-1] in self.measured


def workload_of(spec: JobSpec) -> Workload:
    _, _, *judged_by = spec.model_copy(update={"baseline": None}).folders()  # After the model and inputs.
    parts = {
        "model": [file.sha256 for file in spec.model.files],
        "inputs": [(given.shape, given.file.sha256) for given in spec.inputs],
        "reference": [file.sha256 for folder in judged_by for file in folder],
        "loop": [spec.iterations, spec.warmup],
    }
    return Workload(**{name: hashlib.sha256(repr(v).encode()).hexdigest()[:16] for name, v in parts.items()})


def unmeasured(error: JobError, job: str | None = None) -> JobFigures:
    return JobFigures(status="hole" if error.kind in _NOBODYS_FAULT else "failed", error=error, job=job)


def reading_of(result: Result) -> JobFigures:
    if result.status == "succeeded":
        reading = figures_of(result, result.id)
    else:
        cancelled = JobError(kind="infrastructure", message="Its job was cancelled.")
        reading = unmeasured(result.error or cancelled, result.id)
    device = result.device.model_dump() if result.device else {}
    runtime = result.runtime
    reading.environment = Environment(
        **device, runner=runtime.runner, emulated=runtime.emulated, emulated_soc=runtime.emulated_soc
    )
    reading.model_sha256, reading.bundle = result.model.sha256, runtime.bundle
    reading.runtime_version, reading.options = runtime.version, runtime.options
    if result.started_at and result.finished_at:
        reading.duration_s = (result.finished_at - result.started_at).total_seconds()
    return reading


def figures_of(result: Measurements, job: str | None = None) -> JobFigures:
    values, wrong = read_metrics(result), result.wrong_outputs
    fallbacks = [Node(name=op.name, type=op.type) for op in result.fallbacks]
    return JobFigures(
        **values,
        status="measured",
        job=job,
        method=result.method,
        ci95=result.latency_us.ci95 if result.latency_us else None,
        unbounded_error=any(output.verdict == "non_finite" or output.max_error is None for output in wrong),
        wrong_outputs=[output.name for output in wrong] if result.outputs else None,
        fallbacks=None if values["fallback_ops"] is None else fallbacks,
        outputs=result.outputs,
        suspect_layers=sorted(
            (layer for layer in result.layers if layer.suspect), key=lambda one: one.own_db or 0
        )[:_SUSPECTS_KEPT],
        warnings=[notice for notice in result.warnings if notice.code not in _NO_BEARING],
    )
