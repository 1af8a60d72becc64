"""A sweep's report as a document."""

import io
from collections.abc import Callable, Mapping

from rich.console import Console

from opfarm.reports.console import Trimmed
from opfarm.reports.sweeps.junit import sweep_junit
from opfarm.reports.sweeps.markdown import sweep_markdown
from opfarm.reports.sweeps.terminal import render_report
from opfarm.sweeps.report import SweepReport


def _text(report: SweepReport) -> str:
    out = io.StringIO()
    console = Console(file=out, width=200, color_system=None, markup=False, emoji=False)
    console.print(Trimmed(render_report(report)))
    return out.getvalue()


def _html(report: SweepReport) -> str:
    from opfarm.reports.html import sweep_page

    return sweep_page(report)


WRITERS: Mapping[str, Callable[[SweepReport], str]] = {
    "text": _text,
    "markdown": sweep_markdown,
    "junit": sweep_junit,
    "html": _html,
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
}
