"""`farm.compare`: what `opfarm compare` does."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from opfarm.analysis.comparison.model import DEFAULT_MARGIN, Comparison
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import Jobs, OnUpdate, id_of, submit_spec
from opfarm.api.operations.comparisons import check_limits, compare_jobs
from opfarm.api.operations.jobs import job_spec
from opfarm.api.options import PathLike, RunOptions, split_run_options
from opfarm.errors import RuntimeFailure, SpecError
from opfarm_protocol.result import Result
from opfarm_protocol.spec import JobSpec

Comparand = Result | PathLike
"""A job, its id, or a model file."""


class JobFailed(RuntimeFailure):
    """A job that a comparison needs failed or was cancelled. `result` says why."""

    def __init__(self, result: Result) -> None:
        error = result.error
        why = f"failed: {error.message}" if error else "was cancelled."
        super().__init__(f"The job {result.id} {why}", error.hint if error else None)
        self.result = result


class Comparisons:
    def __init__(self, link: FarmLink) -> None:
        self._link = link
        self._jobs = Jobs(link)

    def __call__(
        self,
        a: Comparand,
        b: Comparand | None = None,
        *,
        vary: Mapping[str, Sequence[str | int | None]] = {},
        margin: float = DEFAULT_MARGIN,
        fail_above: float | None = None,
        min_similarity: float | None = None,
        on_update: OnUpdate | None = None,
        **options: Unpack[RunOptions],
    ) -> Comparison:
        """B against A. With a model file among them, both run in interleaved rounds; Ctrl-C cancels that.

        `margin` and `fail_above` are fractions. A job that has not ended is waited for.

        >>> farm.compare("old.onnx", "new.onnx", device="rb3").verdict  # doctest: +SKIP
        >>> farm.compare("model.onnx", vary={"threads": (1, 4)}).ratio  # doctest: +SKIP
        """
        check_limits(margin, fail_above, min_similarity)
        named = [a] if b is None else [a, b]
        jobs = [job for job in map(_as_job, named) if job is not None]
        runs = len(jobs) < len(named)
        if runs:
            jobs = [job.id for job in submit_spec(self._link, *self._pair(a, b, vary, options))]
        elif vary or options:
            unused = ", ".join(["vary"] if vary else options)
            raise SpecError(
                f"Stored jobs are compared as they ran, so {unused} cannot apply.",
                "Leave that out, or name a model file to run.",
            )
        if on_update and not runs and all(self._jobs.show(job).finished_at for job in jobs):
            on_update = None  # An old job's log is no progress.
        ended = self._jobs.wait_all(list(dict.fromkeys(jobs)), on_update=on_update, cancel_on_interrupt=runs)
        if failed := next((result for result in ended if result.status != "succeeded"), None):
            raise JobFailed(failed)
        baseline = jobs[0] if len(jobs) > 1 else None
        return self._link.call(compare_jobs, jobs[-1], baseline, margin, fail_above, min_similarity)

    def _pair(
        self,
        a: Comparand,
        b: Comparand | None,
        vary: Mapping[str, Sequence[str | int | None]],
        options: RunOptions,
    ) -> tuple[JobSpec, dict[str, Any]]:
        from opfarm.comparing.pairing import pair_files, pair_with_stored

        if b is None and not vary:
            raise SpecError(
                f"There is nothing to compare {a} with.",
                "Name a second model file or a job, or say what to vary: --vary threads=1,4.",
            )
        sides = [a, a if b is None else b]
        files = [side for side in sides if not isinstance(side, Result) and _as_job(side) is None]
        request, queueing = split_run_options(files[0], None, options)
        job = _as_job(sides[0]) or _as_job(sides[1])
        if job is None:
            other, _ = split_run_options(files[1], None, options)
            return pair_files(request, other, vary, self._link.files), queueing
        if vary:
            raise SpecError(
                "A job runs again as it was, so --vary cannot apply to it.",
                "Give the model file its own options instead, such as --threads 4.",
            )
        stored, device = self._stored_spec(job), self._jobs.show(job).device
        spec = pair_with_stored(stored, request, set(options), self._link.files, stored_is_a=bool(_as_job(a)))
        return spec, {"device": device.name, **queueing} if device else queueing

    def _stored_spec(self, job: str) -> JobSpec:
        spec = self._link.call(job_spec, job)
        needed = (file for files in spec.model_copy(update={"baseline": None}).folders() for file in files)
        if not all(self._link.files.retain(file.sha256) for file in needed):
            raise SpecError(f"The files of the job {job} are no longer kept.", "Name its model file instead.")
        return spec


def _as_job(side: Comparand) -> str | None:
    """A word is a job's id, unless it is a file's name or looks like one."""
    if isinstance(side, Result):
        return id_of(side)
    return side if isinstance(side, str) and side.isalnum() and not os.path.isfile(side) else None
