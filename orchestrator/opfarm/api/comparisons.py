"""`farm.compare`: what `opfarm compare` does."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from opfarm.analysis.comparison.model import DEFAULT_MARGIN, Comparison
from opfarm.analysis.comparison.table import Label, Limits, SideOutcome, SideRow, SideTable
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import Jobs, OnUpdate, id_of, submit_spec
from opfarm.api.operations.comparisons import check_limits, compare_jobs
from opfarm.api.operations.jobs import job_spec
from opfarm.api.options import PathLike, RunOptions, local_path, split_run_options
from opfarm.errors import RuntimeFailure, SpecError
from opfarm_protocol.result import Result
from opfarm_protocol.spec import JobSpec

if TYPE_CHECKING:
    from opfarm.comparing.grid import Across
    from opfarm.comparing.variation import Variation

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

    @overload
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
    ) -> Comparison: ...

    @overload
    def __call__(self, *sides: Comparand, across: "Across", **rest: Any) -> SideTable: ...

    @overload
    def __call__(
        self, a: Comparand, b: Comparand, c: Comparand, /, *more: Comparand, **rest: Any
    ) -> SideTable: ...

    def __call__(  # type: ignore[misc]
        self,
        a: Comparand | None = None,
        b: Comparand | None = None,
        *more: Comparand,
        vary: Mapping[str, Sequence[str | int | None]] = {},
        across: Mapping[str, Sequence[Any]] = {},
        margin: float = DEFAULT_MARGIN,
        fail_above: float | None = None,
        min_similarity: float | None = None,
        on_update: OnUpdate | None = None,
        **options: Unpack[RunOptions],
    ) -> Comparison | SideTable:
        """B against A. With a model file among them, both run in interleaved rounds; Ctrl-C cancels that.

        `margin` and `fail_above` are fractions. A job that has not ended is waited for. With more than two
        sides, or with `across`, this is `table`.

        >>> farm.compare("old.onnx", "new.onnx", device="rb3").verdict  # doctest: +SKIP
        >>> farm.compare("model.onnx", vary={"threads": (1, 4)}).ratio  # doctest: +SKIP
        """
        if a is None or makes_a_table(2 + len(more), vary, across):
            sides = (side for side in (a, b, *more) if side is not None)
            return self.table(
                *sides,
                vary=vary,
                across=across,
                margin=margin,
                fail_above=fail_above,
                min_similarity=min_similarity,
                on_update=on_update,
                **options,
            )
        check_limits(margin, fail_above, min_similarity)
        named = [a] if b is None else [a, b]
        jobs = [job for job in map(_as_job, named) if job is not None]
        runs = len(jobs) < len(named)
        if runs:
            jobs = [job.id for job in submit_spec(self._link, *self._pair(a, b, vary, options))]
        else:
            _check_unused(["vary"] if vary else list(options))
        if on_update and not runs and all(self._jobs.show(job).finished_at for job in jobs):
            on_update = None  # An old job's log is no progress.
        ended = self._jobs.wait_all(list(dict.fromkeys(jobs)), on_update=on_update, cancel_on_interrupt=runs)
        if failed := next((result for result in ended if result.status != "succeeded"), None):
            raise JobFailed(failed)
        baseline = jobs[0] if len(jobs) > 1 else None
        return self._link.call(compare_jobs, jobs[-1], baseline, margin, fail_above, min_similarity)

    def table(
        self,
        *sides: Comparand,
        vary: Mapping[str, Sequence[str | int | None]] = {},
        across: Mapping[str, Sequence[Any]] = {},
        margin: float = DEFAULT_MARGIN,
        fail_above: float | None = None,
        min_similarity: float | None = None,
        on_update: OnUpdate | None = None,
        **options: Unpack[RunOptions],
    ) -> SideTable:
        """Any number of sides against the first, once for each combination of the values of `across`.

        A side that fails is a row with an `error`. Ctrl-C cancels all that run.

        >>> farm.compare.table("fp32.onnx", "int8.onnx", across={"threads": (1, 4)}).rows  # doctest: +SKIP
        """
        from opfarm.api.side_runs import run_sides
        from opfarm.comparing.grid import check_size, plan_groups

        check_limits(margin, fail_above, min_similarity)
        jobs = [job for job in map(_as_job, sides) if job is not None]
        files = [local_path(side) for side in sides if not isinstance(side, Result) and _as_job(side) is None]
        if jobs and files:
            raise SpecError(
                f"{jobs[0]!r} is not a file, and a table's sides are either all model files or all jobs.",
                "Name that job's model file, or compare it with one file at a time.",
            )
        if jobs:
            _check_unused(["vary"] if vary else ["across"] if across else list(options))
            check_size(len(jobs))
            rows = self._stored_rows(jobs, Limits(margin, fail_above, min_similarity))
            return SideTable(margin=margin, interleaved=False, rows=rows)
        groups = plan_groups(files, vary, across, *split_run_options("", None, options))
        if len(groups[0].sides) == 1 and (fail_above is not None or min_similarity is not None):
            raise SpecError(
                "A gate judges a side against the first, and there is only one side.",
                "Name a second model file, or say what to vary: --vary threads=1,4.",
            )
        rows = run_sides(
            self._link,
            groups,
            margin=margin,
            fail_above=fail_above,
            min_similarity=min_similarity,
            on_update=on_update,
        )
        return SideTable(margin=margin, interleaved=True, rows=rows)

    def _stored_rows(self, jobs: Sequence[str], limits: Limits) -> list[SideRow]:
        from opfarm.analysis.comparison.rows import rows_of

        first, *others = self._jobs.wait_all(jobs)
        outcomes = [SideOutcome({"job": first.id, "model": first.model.name}, first)]
        for job in others:
            sound = first.status == job.status == "succeeded"
            outputs = self._link.call(compare_jobs, job.id, first.id).outputs if sound else []
            label: Label = {"job": job.id, "model": job.model.name}
            outcomes.append(SideOutcome(label, job, first if sound else None, outputs))
        return rows_of([({}, outcomes)], limits)

    def _pair(
        self,
        a: Comparand,
        b: Comparand | None,
        vary: "Variation",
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


def makes_a_table(named: int, vary: "Variation", across: "Across") -> bool:
    counts = (len(values) for values in vary.values() if not isinstance(values, str))
    return bool(across) or max([named, *counts]) > 2


def _check_unused(given: Sequence[str]) -> None:
    if given:
        raise SpecError(
            f"Stored jobs are compared as they ran, so {', '.join(given)} cannot apply.",
            "Leave that out, or name a model file to run.",
        )


def _as_job(side: Comparand) -> str | None:
    """A word is a job's id, unless it names a file or a model's folder, or looks like a path."""
    if isinstance(side, Result):
        return id_of(side)
    if not (isinstance(side, str) and side.isalnum()) or os.path.isfile(side):
        return None
    if os.path.isdir(side):
        from opfarm.scheduling.request import model_file

        return None if model_file(local_path(side)).is_file() else side
    return side
