"""`farm.tune`: runs the trials that the search asks for, on one device and within a budget."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from opfarm.analysis.comparison.table import SideRow
from opfarm.api.comparisons import JobFailed
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import Jobs, OnUpdate
from opfarm.api.operations.devices import show_device
from opfarm.api.operations.jobs import cancel_job
from opfarm.api.options import PathLike, RunOptions, split_run_options
from opfarm.api.side_runs import run_sides
from opfarm.comparing.grid import PlannedSide, SideGroup
from opfarm.comparing.tuning_report import TriedSetting, Tuning, judge, measured_flags, tried_settings
from opfarm.comparing.tuning_search import PAIRS, Fault, NextTrial, SearchEnd, TrialRow, next_step
from opfarm.comparing.tuning_space import DeviceSpace, Settings, every_setting
from opfarm.comparing.variation import with_value
from opfarm.errors import DeviceError, OpfarmError, RuntimeFailure, SpecError
from opfarm.runtimes.tuning import tunables_of
from opfarm.scheduling.request import RunRequest, checked_options
from opfarm.scheduling.waiting import Update
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Result

OnTrial = Callable[[TriedSetting], None]

DEFAULT_BUDGET_S = 300.0
_CONFIRMING_S, _CONFIRMING_PAIRS = 10, 12
"""The confirmation may take the longer of these two."""
_IN_ROUNDS = 0.7
"""The share of a job's time that its rounds may take, since it also starts and ends."""
_REFUSED = {
    "sustained_s": "--sustained",
    "layers": "--layers",
    "idempotency_key": "--idempotency-key",
}


class Tuner:
    """One search."""

    _default: SideRow
    """From its first run, and later from the confirmation."""

    def __init__(
        self, link: FarmLink, model: PathLike, options: RunOptions, on_update: OnUpdate | None
    ) -> None:
        if refused := [flag for name, flag in _REFUSED.items() if options.get(name)]:
            raise SpecError(
                f"{refused[0]} is for one job, and tuning runs many short ones.",
                "Leave it out, and give it to `opfarm run` with the settings that are found.",
            )
        request, self._queueing = split_run_options(model, None, RunOptions(level="off") | options)
        self._request = replace(request, **checked_options(request))
        self._budget_s = DEFAULT_BUDGET_S if self._request.budget_s is None else self._request.budget_s
        self._link, self._on_update = link, on_update
        self._measured: list[tuple[TrialRow, SideRow]] = []

    def run(self, on_trial: OnTrial | None) -> Tuning:
        self._default, job = self._run_default()
        device = self._link.call(show_device, job.device.name if job.device else "")
        if device.facts is None:
            raise DeviceError(f"The facts of {device.name} are not read.", "Run `opfarm device check` on it.")
        self._queueing["device"] = device.name  # A selector might choose another for the next job.
        space = DeviceSpace(
            tunables_of(job.runtime.name), device.facts, self._request, job.runtime.backend or ""
        )
        while isinstance(step := next_step(space, self._rows(), self._budget_s), NextTrial):
            self._measured.append(self._run_trial(step))
            if on_trial:
                so_far = tried_settings(self._default, self._measured, SearchEnd({}, False), "no_gain")
                on_trial(next(each for each in so_far if each.settings == step.trial.settings))
        return self._report(space, step, job)

    def _rows(self) -> list[TrialRow]:
        return [row for row, _ in self._measured]

    def _run_default(self) -> tuple[SideRow, Result]:
        """It picks the device, and brings it the files. That may take minutes, and is outside the budget."""
        (row,) = self._run_sides([{}], replace(self._request, rounds=1), self._on_update)
        job = Jobs(self._link).show(row.job or "")
        if job.status != "succeeded":
            raise JobFailed(job)
        if job.runtime.emulated:
            raise SpecError(
                f"{job.model.name} ran on an emulator, whose times cannot rank settings.",
                "Name a real device with --device.",
            )
        if job.wrong_outputs:
            raise RuntimeFailure(
                f"The outputs of {job.model.name} are wrong with the default settings, so they cannot vouch "
                "for any others.",
                f"See `opfarm job show {job.id}`. Give real inputs with --input, or add --no-check-outputs.",
            )
        return row, job

    def _run_trial(self, step: NextTrial) -> tuple[TrialRow, SideRow]:
        trial = step.trial
        if trial.stage == "confirm":
            wanted_s = max(_CONFIRMING_S, _CONFIRMING_PAIRS * step.pair_s)
            request = replace(self._request, budget_s=min(wanted_s, _IN_ROUNDS * step.limit_s))
        else:
            request = replace(self._request, rounds=PAIRS[trial.stage])
        with closing(_TrialClock(self._link, step.limit_s, self._on_update)) as clock:
            against, side = self._run_sides([trial.against, trial.settings], request, clock.see)
        fault = None if clock.rang and side.error else _fault(side)
        if trial.stage == "confirm" and side.ratio and not fault:
            self._default = against
        return TrialRow(trial, clock.spent_s, None if fault else side.ratio, fault), side

    def _run_sides(
        self, sides: list[Settings], request: RunRequest, on_update: OnUpdate | None
    ) -> list[SideRow]:
        planned = [PlannedSide({**settings}, _with_settings(request, settings)) for settings in sides]
        return run_sides(self._link, [SideGroup({}, planned, self._queueing)], on_update=on_update)

    def _report(self, space: DeviceSpace, end: SearchEnd, first: Result) -> Tuning:
        confirmations = (
            side for row, side in self._measured if row.trial.stage == "confirm" and not row.fault
        )
        confirmation = next(confirmations, None)
        verdict, headline = judge(end, confirmation)
        won = confirmation if verdict == "faster" else None
        best = end.finalist if won else {}
        job = Jobs(self._link).show(won.job) if won and won.job else first
        warnings = list(job.warnings)
        if not end.complete:
            message = f"Not every trial fitted into {self._budget_s:g} s. A larger --budget may find more."
            warnings.append(Notice(code="budget_spent", message=message))
        if not self._request.check_outputs or (won and won.similarity is None):
            message = "The outputs were not compared, so a setting may be fast because it computes wrongly."
            warnings.append(Notice(code="outputs_not_compared", message=message))
        return Tuning(
            verdict=verdict,
            headline=headline,
            best=dict(best),
            ratio=won.ratio if won and won.ratio else 1,
            ci95=won.ci95 if won else None,
            flags=measured_flags(_with_settings(self._request, best)),
            code=space.tunables.code(job.runtime, job.dims),
            cpus=space.cpus(best),
            model=job.model,
            device=self._queueing["device"],
            runtime=job.runtime,
            job=confirmation.job if confirmation else None,
            spent_s=sum(row.cost_s for row in self._rows()),
            complete=end.complete,
            offered=len(every_setting(space)),
            tried=tried_settings(self._default, self._measured, end, verdict),
            warnings=warnings,
        )


def _with_settings(request: RunRequest, settings: Settings) -> RunRequest:
    for key, value in settings.items():
        request = with_value(request, key, value)
    return request


def _fault(side: SideRow) -> Fault | None:
    if side.error:
        return "failed"
    if side.emulated:
        return "emulated"
    return "wrong_outputs" if side.wrong_outputs or side.outputs_differ else None


class _TrialClock:
    """Cancels a trial's job when its time is up. It stands still while the job waits for the device."""

    def __init__(self, link: FarmLink, limit_s: float, on_update: OnUpdate | None) -> None:
        self._link, self._limit_s, self._on_update = link, limit_s, on_update
        self._since: float | None = time.monotonic()
        self._timer: threading.Timer | None = None
        self.spent_s = 0.0
        self.rang = False

    def see(self, update: Update) -> None:
        self.close()
        if not update.waiting:
            self._since = time.monotonic()
            if update.activity is not None:
                self._timer = threading.Timer(self._limit_s - self.spent_s, self._ring, [update.job])
                self._timer.start()
        if self._on_update:
            self._on_update(update)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._since is not None:
            self.spent_s += time.monotonic() - self._since
        self._timer = self._since = None

    def _ring(self, job: str) -> None:
        self.rang = True
        with suppress(OpfarmError):  # Whoever waits for the job meets the same fault, and reports it.
            self._link.call(cancel_job, job)
