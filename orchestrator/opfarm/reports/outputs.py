"""What the terminal and the pages say of one output."""

from typing import TYPE_CHECKING

from opfarm.analysis.outputs import reference_words
from opfarm.reports.text import counted
from opfarm_protocol.result import OutputCheck

if TYPE_CHECKING:
    from opfarm.analysis.comparison.model import SimilarityGate


def output_verdict(check: OutputCheck, against: str | None = None) -> str:
    against = against or reference_words(check)
    return {
        "match": f"matches {against}",
        "mismatch": f"differs from {against}",
        "non_finite": "holds NaN or infinity",
        "not_compared": "not compared",
    }[check.verdict]


def similarity_sentence(gate: "SimilarityGate") -> str:
    return {
        "passed": f"Gate passed: every output has a cosine of at least {gate.min_similarity:g} to A's.",
        "outputs_differ": f"Gate failed: an output has a cosine below {gate.min_similarity:g} to A's.",
        "not_compared": "Gate undecided: not every output of B could be compared with A's.",
    }[gate.verdict]


def output_figures(check: OutputCheck) -> list[str]:
    forms = (
        ("max error {:.3g}", check.max_error),
        ("cosine {:.4f}", check.cosine),
        ("PSNR {:.1f} dB", check.psnr_db),
        ("top-1 agreement {:.0%}", check.top1_agreement),
    )
    phrases = [form.format(value) for form, value in forms if value is not None]
    if samples := check.samples:
        phrases.append(f"wrong on {samples.wrong} of {counted(samples.count, 'sample')}")
        if samples.mean_cosine is not None:
            phrases.append(f"mean cosine {samples.mean_cosine:.4f}")
        if samples.wrong or samples.mean_cosine is not None:
            phrases.append(f"the worst is {samples.worst}")
    return phrases
