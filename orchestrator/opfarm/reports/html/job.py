"""What the page of one job shows."""

from typing import Any

from opfarm.reports.html import charts
from opfarm.reports.html.partitions import backend_looks, strip
from opfarm.reports.html.tables import op_table
from opfarm.reports.summary import OpGroup, costliest_fallbacks, job_figures, job_verdict, op_types
from opfarm_protocol.result import Result

_BARS = 9


def job_view(result: Result) -> dict[str, Any]:
    types = op_types(result, _BARS)
    return {
        "result": result,
        "verdict": job_verdict(result),
        "figures": job_figures(result),
        "segments": strip(result),
        "types": types,
        "looks": [_look(group, result) for group in types],
        "fallbacks": costliest_fallbacks(result),
        "rounds": charts.rounds_of(result),
        "rounds_chart": charts.rounds_chart(result),
        "sustained_chart": charts.sustained_chart(result),
        "conditions_chart": charts.conditions_chart(result.conditions),
        "op_table": op_table(result),
    }


def _look(group: OpGroup, result: Result) -> str:
    fallen = {(one.partition, one.name) for one in result.fallbacks}
    if group.backend and any((op.partition, op.name) in fallen for op in group.ops):
        return "fallback"
    return backend_looks(result).get(group.backend, "rest")
