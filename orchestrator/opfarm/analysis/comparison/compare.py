"""Compares B with A: the ratio of their latencies, a verdict, and why."""

from collections.abc import Sequence
from statistics import median
from typing import get_args

from opfarm.analysis.comparison.caveats import caveats_of
from opfarm.analysis.comparison.model import DEFAULT_MARGIN, Comparison, OpChange, Side, Statistic
from opfarm.analysis.comparison.ops import backend_changes, culprits_of, op_changes, type_changes
from opfarm.analysis.comparison.settings import Run, differences_of, names_of
from opfarm.analysis.comparison.verdicts import (
    check_fraction,
    headline_of,
    lowest_cosine,
    outputs_sentence,
    verdict_of,
)
from opfarm.analysis.generation import by_phase, in_phase, parting_notice, parting_token
from opfarm.analysis.latency import Ratio, ratio_in_turns, ratio_interval
from opfarm.errors import SpecError
from opfarm_protocol.metrics import read_metrics
from opfarm_protocol.result import Baseline, Latency, Measurements, OutputCheck, Result
from opfarm_protocol.spec import JobSpec

_NO_RATIO = "No ratio: only one side ran on an emulator, whose times are not hardware's."


def compare_results(
    a: Result,
    b: Result,
    margin: float = DEFAULT_MARGIN,
    specs: tuple[JobSpec | None, JobSpec | None] = (None, None),
    outputs: Sequence[OutputCheck] = (),
) -> Comparison:
    """Two jobs that ran apart, so their rounds are not pairs."""
    return _compare(_own_run(a, specs[0]), _own_run(b, specs[1]), margin, outputs, interleaved=False)


def compare_interleaved(
    result: Result, margin: float = DEFAULT_MARGIN, spec: JobSpec | None = None
) -> Comparison:
    """A is the job's baseline, and B the job's own spec."""
    own = _own_run(result, spec)
    if result.baseline is None:
        raise SpecError(
            f"The job {result.id} ran one model alone, so it holds no comparison.",
            "Name a second job or a model file to compare it with.",
        )
    return _compare(
        Run(result.baseline, result, spec.baseline if spec else None),
        own,
        margin,
        result.baseline.compared_outputs,
        interleaved=True,
    )


def _own_run(result: Result, spec: JobSpec | None) -> Run:
    if result.status != "succeeded":
        state = {"failed": "failed", "cancelled": "was cancelled"}.get(result.status)
        raise SpecError(
            f"The job {result.id} {state or f'is still {result.status}'}, so it has nothing to compare.",
            f"See `opfarm job {'show' if state else 'wait'} {result.id}`.",
        )
    what = Baseline(model=result.model, dims=result.dims, inputs=result.inputs, measurements=result)
    return Run(what, result, spec)


def _compare(
    a: Run, b: Run, margin: float, outputs: Sequence[OutputCheck], *, interleaved: bool
) -> Comparison:
    check_fraction("The margin", margin)
    old, new = a.what.measurements, b.what.measurements
    comparable = old.runtime.emulated == new.runtime.emulated
    statistic = _common_statistic(old.latency_us, new.latency_us)
    differences = differences_of(a, b)
    names = names_of(a, b, differences)
    # The side that runs first pays alone for cold caches, so only warm loads are like for like.
    warm = bool(old.load_us.warm and new.load_us.warm)
    sides = _side(a, names[0], statistic, warm=warm), _side(b, names[1], statistic, warm=warm)
    ratio = _ratio(*sides, paired=interleaved) if comparable else None
    value, ci95 = (ratio.value, ratio.ci95) if ratio else (None, None)
    verdict = verdict_of(ci95, margin) if comparable else "not_compared"
    changes = changes_by_phase(old, new) if comparable else []
    of_latency = [change for change in changes if change.phase != "prefill"]
    # Without an interval the ops are still the best clue; within one that holds 1, they would explain noise.
    differs = verdict in ("slower", "faster") or (ci95 is None and abs((value or 1) - 1) > margin)
    made = Comparison(
        verdict=verdict,
        headline=headline_of(verdict, value, ci95, margin) if comparable else _NO_RATIO,
        outputs=list(outputs),
        similarity=lowest_cosine(outputs),
        ratio=value,
        ci95=ci95,
        margin=margin,
        statistic=statistic,
        interleaved=interleaved,
        emulated=comparable and new.runtime.emulated,
        a=sides[0],
        b=sides[1],
        culprits=culprits_of(of_latency, slower=(value or 1) > 1) if differs else [],
        backend_changes=backend_changes(changes),
        ops=changes,
        op_types=type_changes(of_latency),
        differences=differences,
        warnings=[],
    )
    made.warnings = caveats_of(made, old, new)
    if made.emulated:
        made.headline += " Both were emulated."
    if ratio and old.generation and new.generation:
        made.headline += " The ratio is that of one decode step."
    made.headline += outputs_sentence(made)
    if a.spec and b.spec and [i.file for i in a.spec.inputs] == [i.file for i in b.spec.inputs]:
        made.tokens_part_at = parting_token(old.generation, new.generation)
        made.warnings += parting_notice(old, new)
    return made


def changes_by_phase(a: Measurements, b: Measurements) -> list[OpChange]:
    """An op of a language model is matched only within its phase."""
    phases = [phase for phase in by_phase(a) | by_phase(b) if phase]
    if not phases:
        return op_changes(a, b)
    changes = [
        change.model_copy(update={"phase": phase, "summary": f"{phase}: {change.summary}"})
        for phase in phases
        for change in op_changes(in_phase(a, phase), in_phase(b, phase))
    ]
    return sorted(changes, key=lambda change: -abs(change.delta_us or 0))


def _common_statistic(a: Latency | None, b: Latency | None) -> Statistic | None:
    return next((name for name in get_args(Statistic) if getattr(a, name, 0) and getattr(b, name, 0)), None)


def _ratio(a: Side, b: Side, *, paired: bool) -> Ratio | None:
    if not a.latency_us or not b.latency_us:
        return None
    if paired and (in_turns := ratio_in_turns(b.rounds)):
        return in_turns
    paired = paired and len(a.round_medians_us) == len(b.round_medians_us)
    of_rounds = ratio_interval(a.round_medians_us, b.round_medians_us, paired=paired)
    return of_rounds or Ratio(b.latency_us / a.latency_us, None)


def _side(run: Run, name: str, statistic: Statistic | None, *, warm: bool) -> Side:
    measured = run.what.measurements
    latency = measured.latency_us or Latency()
    values = read_metrics(measured) | {"latency_us": getattr(latency, statistic or "median")}
    if measured.ops:
        values["fallback_ops"] = len(measured.fallbacks)
    return Side(
        **values,
        job=run.job.id,
        name=name,
        model=run.what.model,
        device=run.job.device,
        runtime=measured.runtime,
        ci95=latency.ci95,
        round_medians_us=[median(samples) for samples in latency.rounds if samples],
        rounds=measured.rounds,
        profiled=latency.profiled,
        first_inference_us=measured.first_inference_us,
        load_us=measured.load_us.warm if warm else measured.load_us.cold,
    )
