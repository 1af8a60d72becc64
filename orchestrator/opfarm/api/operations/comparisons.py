"""Comparisons of stored jobs. To run two models against each other, submit a spec with a baseline."""

from opfarm.access.tokens import Caller
from opfarm.analysis.comparison.model import DEFAULT_MARGIN, Comparison, RatioGate
from opfarm.analysis.comparison.verdicts import check_fraction, gate_verdict, similarity_gate
from opfarm.api.operations.jobs import show_job
from opfarm.api.operations.operation import operation
from opfarm.errors import SpecError
from opfarm.store.database import Store
from opfarm.store.jobs import find_job
from opfarm_protocol.spec import JobSpec


def check_limits(margin: float, fail_above: float | None, min_similarity: float | None = None) -> None:
    if min_similarity is not None and not -1 <= min_similarity <= 1:
        raise SpecError(
            f"The similarity cannot be {min_similarity!r}.", "Give a cosine up to 1, such as 0.99."
        )
    check_fraction("The margin", margin)
    if fail_above is not None and not 0 <= fail_above < float("inf"):
        raise SpecError(f"The limit cannot be {fail_above!r}.", "Give a fraction from 0: 0.03 is 3%.")


@operation("GET", "/jobs/{job}/comparison", "viewer")
def compare_jobs(
    store: Store,
    caller: Caller,
    job: str,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
    fail_above: float | None = None,
    min_similarity: float | None = None,
) -> Comparison:
    """Against the job `baseline`, or else against the baseline that it was interleaved with."""
    from opfarm.analysis.comparison.compare import compare_interleaved, compare_results
    from opfarm.comparing.stored_outputs import compare_stored

    check_limits(margin, fail_above, min_similarity)
    result = show_job(store, caller, job)
    if baseline is None:
        made = compare_interleaved(result, margin, _spec_of(store, job))
    else:
        earlier, old, new = show_job(store, caller, baseline), _spec_of(store, baseline), _spec_of(store, job)
        outputs = compare_stored((earlier, old), (result, new), store.files) if old and new else []
        made = compare_results(earlier, result, margin, (old, new), outputs)
    if min_similarity is not None:
        made.similarity_gate = similarity_gate(made.outputs, min_similarity)
    if fail_above is not None:
        verdict = made.verdict if made.verdict == "not_compared" else gate_verdict(made.ci95, fail_above)
        made.gate = RatioGate(fail_above=fail_above, verdict=verdict)
    return made


def _spec_of(store: Store, job: str) -> JobSpec | None:
    with store.read() as session:
        stored = find_job(session, job).spec
    return JobSpec.model_validate(stored) if stored else None
