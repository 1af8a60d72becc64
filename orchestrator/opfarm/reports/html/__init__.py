"""Reports as one HTML file each, which opens offline and makes no request."""

from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.comparison.table import SideTable
from opfarm.reports.html.pages import comparison_view, job_view
from opfarm.reports.html.rendering import one_file
from opfarm.reports.html.side_table import side_table_view
from opfarm.reports.html.sweep import sweep_view
from opfarm.sweeps.report import SweepReport
from opfarm_protocol.result import Result


def job_page(result: Result) -> str:
    return one_file("job.html", job_view(result))


def comparison_page(comparison: Comparison) -> str:
    return one_file("comparison.html", comparison_view(comparison))


def side_table_page(table: SideTable) -> str:
    return one_file("side_table.html", side_table_view(table))


def sweep_page(report: SweepReport) -> str:
    return one_file("sweep.html", sweep_view(report))
