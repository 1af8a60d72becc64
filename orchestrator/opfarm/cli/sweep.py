"""`opfarm sweep`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opfarm.cli import completion
from opfarm.cli.compare import _parse_percent as parse_percent
from opfarm.cli.output import EXIT_INTERRUPTED, EXIT_UNDECIDED, EXIT_USAGE, json_option, note, open_farm, show
from opfarm.cli.parameters import label_option, stacked
from opfarm.cli.schedule import schedule
from opfarm.cli.sweep_history import accept, history

if TYPE_CHECKING:
    from opfarm.api.farm import Farm
    from opfarm.sweeps.report import SweepReport, SweepSummary
    from opfarm.sweeps.runs.launch import Started

_FORMATS = {".txt": "text", ".md": "markdown", ".xml": "junit", ".html": "html", ".json": "json"}

report_options = stacked(
    click.option(
        "--format",
        "form",
        type=click.Choice(list(_FORMATS.values())),
        help="Of the file, or with no file of stdout. Default: by the file's suffix.",
    ),
    click.option(
        "-o",
        "--output",
        "files",
        type=click.Path(dir_okay=False, path_type=Path),
        multiple=True,
        help=f"Write the report to a file too ({', '.join(_FORMATS)}). May be repeated.",
    ),
    json_option,
)


class ReportOutput:
    """Made before a sweep starts, so that a wrong path does not show only after hours."""

    def __init__(self, form: str | None, files: Sequence[Path], as_json: bool) -> None:
        self._files = {file: form or _format_of(file) for file in files}
        self._printed = None if files else form
        self._as_json = as_json
        if as_json and self._printed not in (None, "json"):
            raise click.UsageError(
                f"--json and --format {form} both want stdout. Give one of them a file: -o."
            )
        for file in files:
            if not os.access(file if file.exists() else file.parent, os.W_OK):
                raise click.UsageError(f"Cannot write {file}. Check that its folder is there, and yours.")

    def deliver(self, report: "SweepReport") -> None:
        """And exit with the sweep's own code."""
        from opfarm.reports.sweeps.documents import WRITERS
        from opfarm.reports.terminal.sweeps import render_report

        for file, form in self._files.items():
            file.write_text(WRITERS[form](report), encoding="utf-8")
            note(f"Wrote {file}.")
        if self._printed:
            click.echo(WRITERS[self._printed](report).encode(), nl=False)
        else:
            show(report, self._as_json, lambda: render_report(report))
        unfinished = EXIT_UNDECIDED if report.gate else 0
        click.get_current_context().exit(unfinished if report.exit_code is None else report.exit_code)


def _format_of(file: Path) -> str:
    if file.suffix.lower() not in _FORMATS:
        raise click.UsageError(f"Cannot tell the format of {file}. Use {', '.join(_FORMATS)}, or --format.")
    return _FORMATS[file.suffix.lower()]


@click.group(commands=[schedule, history, accept])
def sweep() -> None:
    """Run many models on many devices, and learn what got worse.

    SWEEP is an id, the start of one, or a sweep's name, which means its newest run.

    \b
    Example:
      opfarm sweep run nightly.yaml --label commit=4f2a91c
    """


@sweep.command()
@click.argument("file", type=click.Path())
@label_option
@json_option
def check(file: str, labels: dict[str, str], as_json: bool) -> None:
    """Show what a sweep file would run, and every error in it by line. Runs and stores nothing.

    \b
    Example:
      opfarm sweep check nightly.yaml
    """
    from opfarm.reports.terminal.sweeps import render_check

    checked = open_farm().sweeps.check(file, labels=labels)
    show(checked, as_json, lambda: render_check(checked))
    if not checked.ok:
        click.get_current_context().exit(EXIT_USAGE)


@sweep.command()
@click.argument("file", type=click.Path(), required=False)
@label_option
@click.option("--baseline", metavar="LABEL=VALUE", help="Be a gate against the sweep with this label.")
@click.option("--fail-above", metavar="PERCENT", callback=parse_percent, help="A gate's limit. Default: 3%.")
@click.option("--resume", metavar="SWEEP", help="Finish this interrupted sweep.")
@click.option("--detach", is_flag=True, help="Leave it to the farm, and return at once.")
@report_options
def run(
    file: str | None,
    resume: str | None,
    detach: bool,
    form: str | None,
    files: Sequence[Path],
    as_json: bool,
    **options: Any,
) -> None:
    """Run a sweep file, wait, and report. After Ctrl-C, the same command resumes it.

    Exits 3 if something got worse or broke a budget, 1 if a cell failed or is missing, and 4 if a gate or
    a budget could not be decided.

    \b
    Example:
      opfarm sweep run nightly.yaml --baseline branch=main --fail-above 3% -o report.md -o junit.xml
    """
    output = ReportOutput(form, files, as_json)
    if detach and (options["baseline"] is not None or form or files):
        raise click.UsageError(
            "--detach waits for no result, so it can neither be a gate nor write a report."
        )
    farm = open_farm()
    started = _start(farm, file, resume, options)
    if detach:
        _show_detached(farm, started.sweep, as_json)
    else:
        output.deliver(_follow(farm, started.sweep, as_json))


@sweep.command("list")
@click.option("--name", metavar="NAME", help="Only the sweeps of this name.")
@click.option("--before", metavar="SWEEP", help="Only those older than this one.")
@click.option(
    "--limit", type=click.IntRange(1), default=50, show_default=True, metavar="N", help="At most this many."
)
@json_option
def list_(as_json: bool, **filters: Any) -> None:
    """List sweeps, newest first.

    \b
    Example:
      opfarm sweep list --name nightly
    """
    from opfarm.reports.terminal.sweeps import render_sweeps

    sweeps = open_farm().sweeps.list(**filters)
    show(sweeps, as_json, lambda: render_sweeps(sweeps))


@sweep.command()
@click.argument("wanted", metavar="[SWEEP]", required=False, shell_complete=completion.sweeps)
@report_options
def report(wanted: str | None, form: str | None, files: Sequence[Path], as_json: bool) -> None:
    """Show a sweep's report, and exit as `sweep run` does. Default: the newest that is no gate.

    \b
    Example:
      opfarm sweep report nightly --format markdown
    """
    ReportOutput(form, files, as_json).deliver(open_farm().sweeps.report(wanted))


@sweep.command()
@click.argument("wanted", metavar="SWEEP", shell_complete=completion.sweeps)
@json_option
def cancel(wanted: str, as_json: bool) -> None:
    """Stop a sweep and its jobs.

    \b
    Example:
      opfarm sweep cancel 3f2a
    """
    from opfarm.reports.terminal.sweeps import render_sweeps

    cancelled = open_farm().sweeps.cancel(wanted)
    show(cancelled, as_json, lambda: render_sweeps([cancelled]))
    if cancelled.status != "cancelled":
        note(f"The sweep {cancelled.id} had already {cancelled.status}.")


def _start(farm: "Farm", file: str | None, resume: str | None, options: dict[str, Any]) -> "Started":
    if resume is not None:
        if any(value not in (None, {}) for value in options.values()):
            raise click.UsageError("A resumed sweep keeps its labels, baseline and limit. Leave them out.")
        started = farm.sweeps.resume(resume, file)
    elif file is None:
        raise click.UsageError("Give a sweep file, or --resume SWEEP.")
    else:
        started = farm.sweeps.start(file, **options)
    for stale in started.superseded:
        note(f"The interrupted sweep {stale} had other files or labels, so it is cancelled, not resumed.")
    note(f"{'Resuming the sweep' if started.resumed else 'Sweep'} {started.sweep.id}.")
    return started


def _show_detached(farm: "Farm", started: "SweepSummary", as_json: bool) -> None:
    from opfarm.reports.terminal.sweeps import render_sweeps

    show(started, as_json, lambda: render_sweeps([started]))
    if not farm.status().up:
        resume = f"opfarm sweep run --resume {started.id}"
        note(f"Warning: no farm is running, so this waits for `opfarm up` or `{resume}`.")


def _follow(farm: "Farm", started: "SweepSummary", as_json: bool) -> "SweepReport":
    said = [""]

    def say(progress: "SweepSummary") -> None:
        if progress.headline != said[0]:
            said[0] = progress.headline
            note(f"{progress.headline}.")

    try:
        return farm.sweeps.wait(started.id, on_progress=say)
    except KeyboardInterrupt:
        if started.gate:  # Its CI job was cancelled, and nobody else wants the answer.
            farm.sweeps.cancel(started.id)
            note("Interrupted, so the gate is cancelled.")
        else:
            note(f"Interrupted. The same command resumes it, and `opfarm sweep cancel {started.id}` ends it.")
        if as_json:
            show(farm.sweeps.report(started.id), as_json, str)
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None
