"""What the page of a comparison shows."""

from dataclasses import dataclass
from typing import Any

from opfarm.analysis.comparison.model import Comparison
from opfarm.reports.html.charts import sides_chart
from opfarm.reports.html.tables import change_table
from opfarm.reports.summary import Verdict
from opfarm.sweeps.sentences import Tone

_TONES: dict[str, Tone] = {"slower": "bad", "faster": "good", "no_change": "plain", "too_noisy": "warn"}
_GATE_WORDS = {"passed": "passed", "slower": "failed", "too_noisy": "could not decide"}
_TYPES_SHOWN = 9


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
        "verdict": Verdict(_TONES[comparison.verdict], comparison.headline, _detail(comparison)),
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
    if comparison.culprits:
        first = comparison.culprits[0]
        sentences.append(f"The largest change is in {first.name} ({first.type}): {first.summary}.")
    return " ".join(sentences)
