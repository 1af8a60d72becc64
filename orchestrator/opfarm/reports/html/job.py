"""What the page of one job shows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opfarm.analysis.comparison.ops import total
from opfarm.reports.html import charts
from opfarm.reports.html.partitions import backend_looks, strip
from opfarm.reports.html.tables import op_table
from opfarm.reports.summary import job_figures, job_verdict
from opfarm_protocol.result import Op, Result

_BARS = 9


@dataclass(frozen=True)
class Bar:
    name: str
    backend: str
    look: str
    count: int
    time_us: float | None
    cycles: float | None
    share: float


def job_view(result: Result) -> dict[str, Any]:
    return {
        "result": result,
        "verdict": job_verdict(result),
        "figures": job_figures(result),
        "segments": strip(result),
        "types": _by_type(result),
        "fallbacks": sorted(result.fallbacks, key=lambda one: (-(one.share or 0), -(one.time_us or 0))),
        "rounds": charts.rounds_of(result),
        "rounds_chart": charts.rounds_chart(result),
        "sustained_chart": charts.sustained_chart(result),
        "conditions_chart": charts.conditions_chart(result.conditions),
        "op_table": op_table(result),
    }


def _by_type(result: Result) -> list[Bar]:
    fallen = {(one.partition, one.name) for one in result.fallbacks}
    looks = backend_looks(result)
    groups: dict[tuple[str, str, str], list[Op]] = defaultdict(list)
    for op in result.ops:
        if op.share is not None:
            look = "fallback" if (op.partition, op.name) in fallen else looks[op.backend]
            groups[op.type, op.backend, look].append(op)
    ranked = sorted(groups, key=lambda key: -sum(op.share or 0 for op in groups[key]))
    if len(ranked) <= _BARS:
        return [_bar(*key, groups[key]) for key in ranked]
    rest = ranked[_BARS - 1 :]
    others = _bar(f"{len(rest)} others", "", "rest", [op for key in rest for op in groups[key]])
    return [*(_bar(*key, groups[key]) for key in ranked[: _BARS - 1]), others]


def _bar(name: str, backend: str, look: str, ops: Sequence[Op]) -> Bar:
    time_us, cycles = total(op.time_us for op in ops), total(op.cycles for op in ops)
    return Bar(name, backend, look, len(ops), time_us, cycles, sum(op.share or 0 for op in ops))
