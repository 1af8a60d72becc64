"""What the pages of a job and of a comparison show."""

from dataclasses import dataclass
from typing import Any

from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.generation import by_phase
from opfarm.reports.html import charts
from opfarm.reports.html.charts import sides_chart
from opfarm.reports.html.layers import layers_view
from opfarm.reports.html.partitions import backend_looks, strip
from opfarm.reports.html.tables import change_table, op_table
from opfarm.reports.outputs import output_figures, output_verdict, similarity_sentence
from opfarm.reports.summary import OpGroup, Verdict, costliest_fallbacks, job_figures, job_verdict, op_types
from opfarm.sweeps.sentences import Tone
from opfarm_protocol.result import Result

_BARS = 9
_TONES: dict[str, Tone] = {
    "slower": "bad",
    "faster": "good",
    "no_change": "plain",
    "too_noisy": "warn",
    "not_compared": "plain",
}
_GATE_WORDS = {
    "passed": "passed",
    "slower": "failed",
    "too_noisy": "could not decide",
    "not_compared": "has no ratio to judge",
}
_TYPES_SHOWN = 9


def job_view(result: Result) -> dict[str, Any]:
    return {
        "result": result,
        "verdict": job_verdict(result),
        "figures": job_figures(result),
        "layers": layers_view(result),
        "output_phrases": [[output_verdict(one), *output_figures(one)] for one in result.outputs],
        "by_phase": {phase: _breakdown_view(own) for phase, own in by_phase(result).items()},
        "rounds": charts.rounds_of(result),
        "rounds_chart": charts.rounds_chart(result),
        "sustained_chart": charts.sustained_chart(result),
        "conditions_chart": charts.conditions_chart(result.conditions),
        "op_table": op_table(result),
    }


def _breakdown_view(result: Result) -> dict[str, Any]:
    types = op_types(result, _BARS)
    return {
        "segments": strip(result),
        "types": types,
        "looks": [_look(group, result) for group in types],
        "fallbacks": costliest_fallbacks(result),
    }


def _look(group: OpGroup, result: Result) -> str:
    fallen = {(one.partition, one.name) for one in result.fallbacks}
    if group.backend and any((op.partition, op.name) in fallen for op in group.ops):
        return "fallback"
    return backend_looks(result).get(group.backend, "rest")


@dataclass(frozen=True)
class Scale:
    """Places a ratio on a line that has no change in its middle."""

    reach: float

    def percent(self, ratio: float) -> float:
        return round(50 + 46 * (ratio - 1) / self.reach, 2)


def comparison_view(comparison: Comparison) -> dict[str, Any]:
    ratios = [comparison.ratio or 1, *(comparison.ci95 or ())]
    types = sorted(comparison.op_types, key=lambda one: -abs(one.delta_us or 0))[:_TYPES_SHOWN]
    return {
        "comparison": comparison,
        "verdict": Verdict(
            "bad" if any(one.wrong for one in comparison.outputs) else _TONES[comparison.verdict],
            comparison.headline,
            _detail(comparison),
        ),
        "output_phrases": [[output_verdict(one, "A's"), *output_figures(one)] for one in comparison.outputs],
        "scale": Scale(max(0.01, comparison.margin * 2, *(abs(ratio - 1) for ratio in ratios))),
        "sides_chart": sides_chart(comparison),
        "types": types,
        "largest_us": max((abs(one.delta_us or 0) for one in types), default=0) or 1,
        "op_table": change_table(comparison.ops),
    }


def _detail(comparison: Comparison) -> str:
    sentences = []
    if gate := comparison.gate:
        sentences.append(f"The gate at {gate.fail_above:+.1%} {_GATE_WORDS[gate.verdict]}.")
    if comparison.similarity_gate:
        sentences.append(similarity_sentence(comparison.similarity_gate))
    if comparison.culprits:
        first = comparison.culprits[0]
        sentences.append(f"The largest change is in {first.name} ({first.type}): {first.summary}.")
    return " ".join(sentences)
