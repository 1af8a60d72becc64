"""Jobs, logs, findings and blocked models at the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult

from opfarm.reports.terminal.console import Cell, joined, plain, table
from opfarm.units import format_us
from opfarm_protocol.result import Result

if TYPE_CHECKING:
    from opfarm.diagnostics.findings import CheckResult
    from opfarm.scheduling.model_blocks import Block
    from opfarm.store.jobs import Event

_STYLES = {"succeeded": "green", "ok": "green", "failed": "red", "running": "cyan", "warning": "yellow"}
_ALARMS = ("cpu_fallback", "output_mismatch", "non_finite_output")
_REMARK_CHARACTERS = 80
_ROOM_FOR_REMARKS = 120


def render_jobs(jobs: Sequence[Result]) -> RenderableType:
    if not jobs:
        return plain("No jobs. `opfarm run MODEL` makes one.")
    return _JobTable([_job_row(job) for job in jobs])


@dataclass(frozen=True)
class _JobTable:
    """In a narrow terminal the remarks go below, where they do not fold every other column."""

    rows: list[list[Cell]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        headers = [">job", ">status", "model", "device", "backend", ">median", ">submitted"]
        if options.max_width >= _ROOM_FOR_REMARKS:
            yield table([*headers, ""], self.rows)
            return
        yield table(headers, (row[:-1] for row in self.rows))
        if remarks := [plain(f"{row[0]}: {row[-1]}") for row in self.rows if row[-1]]:
            yield Group("", *remarks)


def render_logs(events: "Sequence[Event]", runners: Mapping[str, str]) -> RenderableType:
    parts = [plain(f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}  {event.message}") for event in events]
    for name, text in runners.items():
        parts += [plain(f"\n{name}", "bold"), plain(text.rstrip())]
    return Group(*parts)


def render_blocks(blocks: "Sequence[Block]") -> RenderableType:
    if not blocks:
        return plain("No model is blocked.")
    rows = [[b.model, b.sha256[:12], f"{b.at.astimezone():%m-%d %H:%M}", b.cause] for b in blocks]
    return table(["model", ">sha256", ">since", "cause"], rows)


def render_findings(findings: "Sequence[CheckResult]") -> RenderableType:
    rows: list[list[Cell]] = [
        [
            plain(f.status, _STYLES[f.status]),
            f.subject,
            f.check,
            f"{f.message}\n→ {f.hint}" if f.hint else f.message,
        ]
        for f in findings
    ]
    return table([">", "of", "check", "finding"], rows)


def _job_row(job: Result) -> list[Cell]:
    median = job.latency_us.median if job.latency_us else None
    remark = job.error.message if job.error else f"waits for {job.waiting_for}" if job.waiting_for else None
    if remark and len(remark) > _REMARK_CHARACTERS:
        remark = remark[:_REMARK_CHARACTERS] + "…"
    return [
        job.id,
        plain(job.status, _STYLES.get(job.status, "")),
        job.model.name,
        job.device.name if job.device else job.selector,
        job.runtime.backend,
        None if median is None else format_us(median) + (" (emulated)" if job.runtime.emulated else ""),
        f"{job.submitted_at.astimezone():%m-%d %H:%M}",
        remark
        or plain(joined(*(notice.code for notice in job.warnings if notice.code in _ALARMS)), "yellow"),
    ]
