"""What an interval of B / A allows one to say."""

import math
from collections.abc import Sequence

from opfarm.analysis.comparison.model import Comparison, GateVerdict, SimilarityGate, Verdict
from opfarm.errors import SpecError
from opfarm_protocol.result import OutputCheck

Interval = tuple[float, float]
_FAR = 2
_ROUNDING = 1e-12


def verdict_of(ci95: Interval | None, margin: float) -> Verdict:
    """A difference that is certain but lies within the margin is no change."""
    if ci95 is None:
        return "too_noisy"
    low, high = ci95
    if low >= 1 - margin and high <= 1 + margin:
        return "no_change"
    return "slower" if low > 1 else "faster" if high < 1 else "too_noisy"


def gate_verdict(ci95: Interval | None, fail_above: float) -> GateVerdict:
    """It decides only when the whole interval lies on one side of the limit."""
    if ci95 is None:
        return "too_noisy"
    low, high = ci95
    return "slower" if low > 1 + fail_above else "passed" if high <= 1 + fail_above else "too_noisy"


def lowest_cosine(outputs: Sequence[OutputCheck]) -> float | None:
    return min((check.similarity for check in outputs if check.similarity is not None), default=None)


def similarity_gate(outputs: Sequence[OutputCheck], least: float) -> SimilarityGate:
    """It passes only if every output was compared."""
    gate = SimilarityGate(min_similarity=least, verdict="passed")
    lowest = lowest_cosine(outputs)
    if lowest is not None and lowest < least - _ROUNDING:
        gate.verdict = "outputs_differ"
    elif lowest is None or any(check.similarity is None for check in outputs):
        gate.verdict = "not_compared"
    return gate


def outputs_sentence(made: Comparison) -> str:
    """What a headline ends with. Empty unless the outputs differ."""
    if not any(check.wrong for check in made.outputs):
        return ""
    if any(check.verdict == "non_finite" for check in made.outputs):
        return " B's outputs differ from A's: they hold NaN or infinity."
    cosines = [check.cosine for check in made.outputs if check.wrong and check.cosine is not None]
    return f" B's outputs differ from A's{f' (cosine {min(cosines):.3f})' if cosines else ''}."


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise SpecError(f"{name} cannot be {value!r}.", "Give a fraction from 0 to below 1: 0.03 is 3%.")


def headline_of(verdict: Verdict, ratio: float | None, ci95: Interval | None, margin: float) -> str:
    if ratio is None:
        return "No verdict: the two have no latency figure in common."
    times = f"{{:,.{_digits(ratio)}f}}".format
    if ci95 is None:
        return f"Too noisy to say: B takes {times(ratio)}× as long as A, but an interval needs three rounds."
    figures = f"{times(ratio)}× as long as A (95% interval {times(ci95[0])} to {times(ci95[1])})"
    # Nobody reads 4000% as 41 times.
    by = f" by {abs(ratio - 1):.1%}" if 1 / _FAR < ratio < _FAR else ""
    return {
        "slower": f"B is slower{by}: it takes {figures}.",
        "faster": f"B is faster{by}: it takes {figures}.",
        "no_change": f"No change beyond ±{100 * margin:g}%: B takes {figures}.",
        "too_noisy": f"Too noisy to say: B takes {figures}.",
    }[verdict]


def _digits(ratio: float) -> int:
    """Three significant ones, and near 1 enough to show a tenth of a percent."""
    return 3 if 1 <= ratio < _FAR else max(0, 2 - math.floor(math.log10(ratio)))
