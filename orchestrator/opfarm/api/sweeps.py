"""`farm.sweeps` and `farm.schedules`: what `opfarm sweep` does."""

import builtins
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from opfarm.api.bundles import Bundles
from opfarm.api.devices import Devices
from opfarm.api.farm_link import FarmLink
from opfarm.api.jobs import Jobs
from opfarm.api.operations import sweeps
from opfarm.api.operations import sweeps as operations
from opfarm.api.options import PathLike, as_text
from opfarm.errors import DeadlineExceeded, NotFound, SpecError
from opfarm.scheduling.queue import current_user
from opfarm.sweeps.history.queries import History, SeriesInfo
from opfarm.sweeps.plan import Plan
from opfarm.sweeps.report import Finding, Gate, SweepReport, SweepSummary
from opfarm.sweeps.runs.launch import Started
from opfarm.sweeps.schedules.registry import NewSchedule, Schedule, add_schedule

if TYPE_CHECKING:
    from opfarm.sweeps.expansion.file_check import SweepCheck

DEFAULT_FAIL_ABOVE = 0.03
_POLL_S = 1.0
OnProgress = Callable[[SweepSummary], None]


class Sweeps:
    """A sweep is named by its id or the start of it, or by its name, which means the newest that is no gate.

    A sweep file and its models are read on this machine, wherever the farm is.
    """

    def __init__(self, link: FarmLink) -> None:
        self._link = link

    def check(self, path: PathLike, *, labels: Mapping[str, str] = {}) -> "SweepCheck":
        """What a sweep file expands to. Nothing is stored or run."""
        from opfarm.sweeps.expansion.file_check import check_sweep

        return check_sweep(Path(path), Devices(self._link).list(), Bundles(self._link).list(), labels)

    def run(
        self,
        path: PathLike,
        *,
        labels: Mapping[str, str] = {},
        baseline: str | None = None,
        fail_above: float | None = None,
    ) -> SweepReport:
        """`start`, then `wait`."""
        return self.wait(self.start(path, labels=labels, baseline=baseline, fail_above=fail_above).sweep.id)

    def start(
        self,
        path: PathLike,
        *,
        labels: Mapping[str, str] = {},
        baseline: str | None = None,
        fail_above: float | None = None,
    ) -> Started:
        """Start a sweep file, or find the caller's identical sweep that is still running.

        With `baseline` ("LABEL=VALUE") it is a gate, which fails above `fail_above` (0.03 is 3%).
        """
        gate = _gate(baseline, fail_above)
        new = operations.NewSweep(plan=self._plan(path, labels, gate=gate is not None), gate=gate)
        return self._link.call(operations.start_sweep, new)

    def resume(self, sweep: str, path: PathLike | None = None) -> Started:
        """Find an interrupted sweep, to `wait` for. With its file, refuse if the models have changed."""
        plan = None if path is None else self._plan(path, {})
        return self._link.call(operations.resume_sweep, sweep, operations.Resumption(plan=plan))

    def wait(
        self, sweep: str, *, timeout_s: float | None = None, on_progress: OnProgress | None = None
    ) -> SweepReport:
        """Until it has ended. With no farm up, this process runs it. Ctrl-C leaves it to be resumed."""
        whole_id, started = self.show(sweep).id, time.monotonic()

        def still_running(summary: SweepSummary) -> None:
            if on_progress:
                on_progress(summary)
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                message = f"The sweep {whole_id} is still running after {timeout_s:g} s."
                raise DeadlineExceeded(message, "Wait again.")

        if self._link.store is None:
            while (summary := self.show(whole_id)).status == "running":
                still_running(summary)
                time.sleep(_POLL_S)
        else:
            from opfarm.sweeps.runs.progress import follow_sweep

            follow_sweep(self._link.store, whole_id, still_running)
        return self.report(whole_id)

    def cancel(self, sweep: str, *, timeout_s: float | None = 60) -> SweepSummary:
        """Returns once its runners have been stopped. A sweep that has ended stays as it is."""
        cancelled = self._link.call(operations.cancel_sweep, sweep)
        if cancelled.stopping:
            Jobs(self._link).wait_all(cancelled.stopping, timeout_s=timeout_s)
        return cancelled.sweep

    def show(self, sweep: str) -> SweepSummary:
        """How far it is, without its cells."""
        return self._link.call(operations.show_sweep, sweep)

    def list(
        self, *, name: str | None = None, before: str | None = None, limit: int = 50
    ) -> builtins.list[SweepSummary]:
        """Newest first. For the next page, give the last one's id as `before`."""
        return self._link.collect(operations.list_sweeps, limit, name=name, cursor=before)

    def report(self, sweep: str | None = None) -> SweepReport:
        """By default of the newest sweep that is no gate."""
        if sweep is None:
            newest = self._link.collect(operations.list_sweeps, 1, gate=False) or self.list(limit=1)
            if not newest:
                raise NotFound("No sweep has been run yet.", "Start one with `opfarm sweep run FILE`.")
            sweep = newest[0].id
        return self._link.call(operations.sweep_report, sweep)

    def render(self, report: SweepReport, format: str) -> str:
        """As `--format` writes it: `text`, `markdown`, `junit`, `html` or `json`."""
        from opfarm.reports.sweeps.documents import WRITERS

        if format not in WRITERS:
            raise SpecError(f"A sweep's report has no format {format!r}.", f"Use {', '.join(WRITERS)}.")
        return WRITERS[format](report)

    def series(
        self,
        *,
        model: str | None = None,
        device: str | None = None,
        configuration: str | None = None,
        open_only: bool = False,
        after: int | None = None,
        limit: int = 200,
    ) -> builtins.list[SeriesInfo]:
        """The histories, each with its latest point. For the next page, give the last one's id as `after`."""
        wanted = {"model": model, "device": device, "configuration": configuration, "open_only": open_only}
        return self._link.collect(operations.list_series, limit, cursor=str(after or 0), **wanted)

    def history(self, series: int, *, before: int | None = None, limit: int = 60) -> History:
        """The latest points of one history, by the id that `series` gives."""
        return self._link.call(operations.series_history, series, before, limit)

    def accept(
        self,
        series: int | None = None,
        *,
        model: str | None = None,
        device: str | None = None,
        configuration: str | None = None,
        all: bool = False,
    ) -> builtins.list[Finding]:
        """Make the open regressions of the matching histories their baselines, and return them."""
        wanted = {"series": series, "model": model, "device": device, "configuration": configuration}
        return self._link.call(operations.accept_changes, operations.Acceptance.of(**wanted, all=all))

    def accept_finding(self, finding: str) -> Finding:
        """Accept one open finding by its `id`. Refused if it has changed since it was given that id."""
        return self._link.call(operations.accept_finding, finding)

    def undo_accept(self, finding: str) -> Finding:
        """Open an accepted finding again, by its `id`."""
        return self._link.call(operations.undo_acceptance, finding)

    def _plan(self, path: PathLike, labels: Mapping[str, str], *, gate: bool = False) -> Plan:
        from opfarm.sweeps.expansion.planner import plan_sweep

        devices, bundles = Devices(self._link).list(), Bundles(self._link).list()
        return plan_sweep(Path(path), devices, bundles, self._link.files, labels, gate=gate)


def _gate(baseline: str | None, fail_above: float | None) -> Gate | None:
    from opfarm.analysis.comparison.verdicts import check_fraction

    if baseline is None:
        if fail_above is not None:
            raise SpecError("A threshold needs a baseline.", "Add one, such as --baseline branch=main.")
        return None
    label, _, value = baseline.partition("=")
    if not (label and value):
        raise SpecError(f"The baseline {baseline!r} is not LABEL=VALUE.", "Give one such as branch=main.")
    threshold = DEFAULT_FAIL_ABOVE if fail_above is None else fail_above
    check_fraction("fail_above", threshold)
    return Gate(label=label, value=value, fail_above=threshold)


class Schedules:
    def __init__(self, link: FarmLink) -> None:
        self._link = link

    def add(
        self,
        path: PathLike,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        grace_s: float | None = None,
        labels: Mapping[str, str] = {},
    ) -> Schedule:
        """Run a sweep file, which the orchestrator reads afresh at each slot, or change when it runs.

        What is not given comes from the file's `schedule`; else the zone is UTC and the grace six hours.
        """
        from opfarm.api.spec_checks import check_labels

        check_labels(as_text(labels))
        store = self._link.own_store("Scheduling a sweep file")
        # Links stay unresolved: `current` may point to another release tomorrow.
        new = NewSchedule(Path(path).expanduser().absolute(), cron, timezone, grace_s, labels)
        return add_schedule(store, new, current_user())

    def list(self) -> builtins.list[Schedule]:
        """Each with its next slot, and what became of the latest ones."""
        return self._link.collect(sweeps.list_schedules)

    def remove(self, name: str) -> Schedule:
        """A sweep that it started runs on."""
        return self._link.call(sweeps.remove_schedule, name)
