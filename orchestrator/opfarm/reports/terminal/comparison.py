"""A comparison at the terminal: the verdict first, then why."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from opfarm.analysis.comparison.model import Comparison, OpChange, Side, TypeChange
from opfarm.reports.outputs import output_figures, output_verdict, similarity_sentence
from opfarm.reports.summary import metric_cells, metric_headers
from opfarm.reports.terminal.console import Cell, joined, plain, prose, remark, table
from opfarm.reports.text import counted, shortened
from opfarm.units import format_us

_ROWS = 8
_STYLES = {
    "slower": "bold red",
    "faster": "bold green",
    "no_change": "bold",
    "too_noisy": "bold yellow",
    "not_compared": "bold",
}
_GATE = {
    "passed": ("Gate passed: B is at most {limit} slower.", "bold green"),
    "slower": ("Gate failed: B is more than {limit} slower.", "bold red"),
    "too_noisy": ("Gate undecided: B may or may not be more than {limit} slower.", "bold yellow"),
    "not_compared": ("Gate undecided: there is no ratio to hold to {limit}.", "bold yellow"),
}


def render_comparison(made: Comparison) -> RenderableType:
    parts: list[RenderableType] = [*map(prose, _verdict(made)), "", _sides(made)]
    if made.outputs:
        parts += ["", plain("Outputs of B", "bold"), *map(prose, _outputs(made))]
    for title, body in _sections(made):
        parts += ["", plain(f"{title} (emulated)" if made.emulated else title, "bold"), body]
    if made.differences:
        rows = [(found.name, found.a or "–", found.b or "–") for found in made.differences]
        parts += ["", plain("What differs", "bold"), prose(table(("", "A", "B"), rows))]
    if made.warnings:
        parts.append("")
    parts += [remark(f"Warning [{notice.code}]", "yellow", notice.message) for notice in made.warnings]
    return Group(*parts)


def _verdict(made: Comparison) -> Iterator[Text]:
    yield plain(
        made.headline, "bold red" if any(check.wrong for check in made.outputs) else _STYLES[made.verdict]
    )
    if gate := made.similarity_gate:
        yield plain(similarity_sentence(gate), "bold green" if gate.verdict == "passed" else "bold red")
    if made.gate:
        sentence, style = _GATE[made.gate.verdict]
        yield plain(sentence.format(limit=f"{100 * made.gate.fail_above:g}%"), style)
    if made.ci95 and (made.verdict == "too_noisy" or (made.gate and made.gate.verdict == "too_noisy")):
        yield plain("More rounds narrow the interval: raise --budget, lower --precision, or set --rounds.")
    if made.interleaved:
        pairs = counted(len(made.b.round_medians_us), "pair")
        where = made.b.device and f"on {made.b.device.name}"
        yield plain(joined(f"{pairs} of interleaved rounds", where, f"job {made.b.job}"), "dim")


def _outputs(made: Comparison) -> Iterator[Text]:
    for check in sorted(made.outputs, key=lambda check: not check.wrong)[:_ROWS]:
        said = f"{shortened(check.name)} {check.dtype}{check.shape} " + output_verdict(check, "A's")
        yield plain(joined(said, *output_figures(check)))


def _sides(made: Comparison) -> RenderableType:
    def row(letter: str, side: Side) -> Sequence[Cell]:
        apart = not made.interleaved
        return (
            letter,
            shortened(side.name) + " (emulated)" * (side.runtime.emulated and not made.emulated),
            side.job if apart else None,
            side.device.name if apart and side.device else None,
            _time(side.latency_us),
            side.ci95 and " to ".join(map(format_us, side.ci95)),
            str(len(side.round_medians_us)) if apart and side.round_medians_us else None,
            _time(side.load_us),
            *metric_cells(side),
        )

    latency = f">{made.statistic or 'latency'}{' (emulated)' * made.emulated}"
    headers = ("", "", "job", "device", latency, ">95% interval", ">rounds", ">load", *metric_headers())
    return table(headers, [row("A", made.a), row("B", made.b)])


def _sections(made: Comparison) -> Iterator[tuple[str, RenderableType]]:
    if made.culprits:
        yield "Ops that account for it", _ops(made.culprits)
    elif made.verdict in ("slower", "faster") and any(change.delta_us for change in made.ops):
        yield "No op stands out. The largest changes", _ops(made.ops[:_ROWS])
    if made.backend_changes:
        yield "Ops that changed backend", _ops(made.backend_changes)
    if others := [op for op in made.ops if op.status != "matched" and op not in made.culprits]:
        yield "Other ops added or removed" if made.culprits else "Ops added or removed", _ops(others)
    if types := [change for change in made.op_types if change.delta_us is not None][:_ROWS]:
        headers = ("type", ">ops", ">A", ">B", ">change", ">cycles")
        yield "By op type, in the profiled pass", table(headers, map(_type_row, types))


def _ops(changes: Sequence[OpChange]) -> RenderableType:
    rows = [
        (shortened(op.name), op.type, op.summary, _delta(op.delta_us, op.estimated), _name_in_a(op))
        for op in changes[:_ROWS]
    ]
    listed = table(("op", "type", "A → B", ">change", "name in A"), rows)
    more = len(changes) - _ROWS
    return Group(listed, plain(f"… and {more:,} more: --json lists all.", "dim")) if more > 0 else listed


def _name_in_a(change: OpChange) -> str | None:
    return shortened(change.a.name) if change.a and change.a.name != change.name else None


def _type_row(change: TypeChange) -> Sequence[Cell]:
    same = change.a_count == change.b_count
    cycles = ["–" if count is None else f"{count:,.0f}" for count in (change.a_cycles, change.b_cycles)]
    return (
        change.type,
        str(change.b_count) if same else f"{change.a_count} → {change.b_count}",
        *(_time(time_us, estimated=change.estimated) for time_us in (change.a_us, change.b_us)),
        _delta(change.delta_us, change.estimated),
        " → ".join(cycles) if change.a_cycles or change.b_cycles else None,
    )


def _time(time_us: float | None, *, estimated: bool = False) -> str | None:
    return None if time_us is None else "≈ " * estimated + format_us(time_us)


def _delta(delta_us: float | None, estimated: bool) -> str | None:
    if delta_us is None:
        return None
    return f"{'≈ ' * estimated}{'-' if delta_us < 0 else '+'}{format_us(abs(delta_us))}"
