"""Runs groups of sides. Each side after a group's first is one job, interleaved with that first side.

So two models are loaded at a time however many sides there are, and a side can fail only its own job.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from opfarm.analysis.comparison.model import DEFAULT_MARGIN
from opfarm.analysis.comparison.rows import rows_of
from opfarm.analysis.comparison.table import Limits, SideOutcome, SideRow
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import Jobs, OnUpdate, submit_spec
from opfarm.api.operations.jobs import cancel_job
from opfarm.comparing.grid import SideGroup
from opfarm.comparing.pairing import pair_files
from opfarm.errors import InfrastructureError, OpfarmError
from opfarm.scheduling.request import build_spec
from opfarm_protocol.result import JobError, Result
from opfarm_protocol.spec import JobSpec

_Cell = tuple[int, int]
"""The index of a group, and of a side in it."""
_Ended = Mapping[_Cell, Result | OpfarmError]


def run_sides(
    link: FarmLink,
    groups: Sequence[SideGroup],
    *,
    margin: float = DEFAULT_MARGIN,
    fail_above: float | None = None,
    min_similarity: float | None = None,
    on_update: OnUpdate | None = None,
) -> list[SideRow]:
    """One row for each side. A side's error is raised only if no side at all can be queued."""

    def run(cells: Sequence[_Cell], *, paired: bool) -> _Ended:
        return _run_cells(link, groups, cells, on_update, paired=paired)

    later = [(at, side) for at, group in enumerate(groups) for side in range(1, len(group.sides))]
    pairs = run(later, paired=True)
    # Where no pair got through, the first side may be to blame, and running it alone tells.
    sound = {at for (at, _), job in pairs.items() if _succeeded(job) or _cancelled(job)}
    alone = {**run([(at, 0) for at in range(len(groups)) if at not in sound], paired=False)}
    broken = {at for (at, _), job in alone.items() if not (_succeeded(job) or _cancelled(job))}
    alone |= run([cell for cell in later if cell[0] in broken], paired=False)
    refusals = [job for job in alone.values() if isinstance(job, OpfarmError)]
    if refusals and len(refusals) == len(groups) + len(later):
        raise refusals[0]
    outcomes = [(group.across, _outcomes(at, group, pairs, alone)) for at, group in enumerate(groups)]
    return rows_of(outcomes, Limits(margin, fail_above, min_similarity))


def _run_cells(
    link: FarmLink,
    groups: Sequence[SideGroup],
    cells: Sequence[_Cell],
    on_update: OnUpdate | None,
    *,
    paired: bool,
) -> _Ended:
    """All are queued before any is waited for, so devices work in parallel."""
    refused: dict[_Cell, OpfarmError] = {}
    queued: dict[_Cell, str] = {}
    try:
        for cell in cells:
            group = groups[cell[0]]
            try:
                spec = _spec(link, group, cell[1], paired=paired)
                queued[cell] = submit_spec(link, spec, _queueing(group, f"{cell} {paired}"))[0].id
            except InfrastructureError:
                raise
            except OpfarmError as error:
                refused[cell] = error
        ended = Jobs(link).wait_all(list(queued.values()), on_update=on_update, cancel_on_interrupt=True)
    except (KeyboardInterrupt, SystemExit, InfrastructureError):
        for job in reversed(queued.values()):
            with suppress(OpfarmError):
                link.call(cancel_job, job)
        raise
    every: _Ended = {**refused, **dict(zip(queued, ended, strict=True))}
    return {cell: every[cell] for cell in cells}


def _spec(link: FarmLink, group: SideGroup, side: int, *, paired: bool) -> JobSpec:
    request = group.sides[side].request
    if paired:
        return pair_files(group.sides[0].request, request, {}, link.files)
    return build_spec(request, link.files)


def _queueing(group: SideGroup, place: str) -> dict[str, Any]:
    """An idempotency key stands for the whole table, so each job gets its own from it."""
    if key := group.queueing.get("idempotency_key"):
        return group.queueing | {"idempotency_key": hashlib.sha256(f"{key!r} {place}".encode()).hexdigest()}
    return group.queueing


def _outcomes(at: int, group: SideGroup, pairs: _Ended, alone: _Ended) -> list[SideOutcome]:
    outcomes = []
    for number, side in enumerate(group.sides):
        if (at, number) in alone:
            outcomes.append(SideOutcome(side.label, _shown(alone[at, number])))
        elif number == 0:
            jobs = [job for cell, job in pairs.items() if cell[0] == at]
            job = next(filter(_succeeded, jobs), None) or next(filter(_cancelled, jobs))
            outcomes.append(SideOutcome(side.label, _shown(job), role="baseline"))
        elif isinstance(job := pairs[at, number], Result) and _succeeded(job) and (first := job.baseline):
            outcomes.append(SideOutcome(side.label, job, first.measurements, first.compared_outputs))
        else:
            outcomes.append(SideOutcome(side.label, _shown(job)))
    return outcomes


def _shown(job: Result | OpfarmError) -> Result | JobError:
    return job if isinstance(job, Result) else JobError(kind=job.kind, message=job.message, hint=job.hint)


def _succeeded(job: Result | OpfarmError) -> bool:
    return isinstance(job, Result) and job.status == "succeeded"


def _cancelled(job: Result | OpfarmError) -> bool:
    return isinstance(job, Result) and job.status == "cancelled"
