"""A table of sides as words and figures, which the terminal, HTML and Markdown each dress."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from opfarm.analysis.comparison.table import Label, SideRow, SideTable
from opfarm.reports.markdown import escaped, markdown_table
from opfarm.reports.summary import Verdict, metric_cells, metric_headers, other_metrics
from opfarm.reports.text import counted
from opfarm.sweeps.sentences import Tone
from opfarm.units import format_us
from opfarm_protocol.base import Notice
from opfarm_protocol.metrics import METRICS, Metric

BEST = "★"
_WORDS = {
    "slower": "slower",
    "faster": "faster",
    "no_change": "no change",
    "too_noisy": "too noisy",
    "not_compared": "no ratio",
}
_TONES: dict[str | None, Tone] = {"slower": "bad", "faster": "good", "too_noisy": "warn"}
_GATES = {"passed": "", "slower": "too slow", "outputs_differ": "too unlike"}
_NAMED_AT_MOST = 3


@dataclass(frozen=True)
class SideColumn:
    title: str
    text: Callable[[SideRow], str | None]
    number: Callable[[SideRow], float | None] | None = None
    """By which a column of figures sorts."""

    @property
    def header(self) -> str:
        return f">{self.title}" if self.number else self.title


def key_columns(table: SideTable) -> list[SideColumn]:
    keys = dict.fromkeys(key for row in table.rows for key in row.across | row.side)
    return [SideColumn(key, partial(_value_of, key)) for key in keys]


def columns_of(table: SideTable) -> list[SideColumn]:
    """Only those that some row fills."""
    figures = [
        SideColumn("latency", _latency, lambda row: row.latency_us),
        SideColumn("ratio", _ratio, lambda row: row.ratio),
        SideColumn("verdict", verdict_words),
        SideColumn("gate", _gate),
        *(_metric_column(at, metric) for at, metric in enumerate(other_metrics())),
        SideColumn("best", lambda row: BEST * row.best),
        SideColumn("job", lambda row: row.job),
    ]
    if all(row.first for row in table.rows):
        figures = [column for column in figures if column.title not in ("ratio", "best")]
    keys = key_columns(table)
    own = [column for column in figures if all(column.title != key.title for key in keys)]
    return [column for column in (*keys, *own) if any(map(column.text, table.rows))]


def label_words(label: Label) -> str:
    return ", ".join(
        _shown(v) if k in ("model", "device", "side") else f"{k}={_shown(v)}" for k, v in label.items()
    )


def row_name(row: SideRow) -> str:
    return label_words(row.across | row.side)


def verdict_words(row: SideRow) -> str:
    words = ["failed" if row.error else _WORDS.get(row.verdict or "")]
    words += ["wrong outputs" * row.wrong_outputs, "outputs differ" * row.outputs_differ]
    return ", ".join(filter(None, words))


def row_tone(row: SideRow) -> Tone:
    return "bad" if row.error or row.wrong_outputs or row.outputs_differ else _TONES.get(row.verdict, "plain")


def cause_of(row: SideRow) -> str:
    return " ".join(filter(None, (row.error.message, row.error.hint))) if row.error else ""


def failures(table: SideTable) -> list[tuple[str, str]]:
    """Who failed, and why, with each cause once."""
    causes = dict.fromkeys(cause_of(row) for row in table.rows if row.error)
    return [(_names([row for row in table.rows if cause_of(row) == cause]), cause) for cause in causes]


def table_verdict(table: SideTable) -> Verdict:
    rows = table.rows
    tally = Counter(_WORDS[row.verdict] for row in rows if row.verdict)
    counts = ", ".join(f"{count} {words}" for words, count in tally.most_common())
    firsts = {label_words(row.side) for row in rows if row.first}
    against = firsts.pop() if len(firsts) == 1 else "the first"
    sentences = [
        f"Against {against}: {counts}." if tally else f"{counted(len(rows), 'side')}, with no ratio."
    ]
    troubles = {
        "failed": sum(bool(row.error) for row in rows),
        "gave wrong outputs": sum(row.wrong_outputs for row in rows),
        "gave other outputs than the first": sum(row.outputs_differ for row in rows),
    }
    sentences += [f"{counted(count, 'side')} {what}." for what, count in troubles.items() if count]
    gates = Counter(_gate(row).split(":")[0] for row in rows)
    detail = ""
    if outcome := next((word for word in ("failed", "undecided") if gates[word]), None):
        detail = f"Gate {outcome} for {counted(gates[outcome], 'side')}."
    elif gates["passed"]:
        detail = f"Gate passed for {counted(gates['passed'], 'side')}."
    bad = gates["failed"] or any(troubles.values())
    return Verdict("bad" if bad else "warn" if gates["undecided"] else "plain", " ".join(sentences), detail)


def footnotes(table: SideTable) -> Iterator[str]:
    rows = table.rows
    if any(row.best for row in rows) and not all(row.first for row in rows):
        yield f"{BEST} No other side beats it in latency, memory and similarity together."
    if (ratios := sum(bool(row.ci95) for row in rows)) > 1:
        yield f"The intervals of the {ratios} ratios are widened, so that all hold together at 95%."
    if table.interleaved and ratios:
        yield "A ratio comes from interleaved rounds, so it need not be that of the two latencies."
    if any(row.emulated for row in rows):
        yield "An emulator's times say nothing of hardware. They get no ratio to it, and are never best."
    if not table.interleaved:
        yield "These jobs ran at different times. The intervals cannot see whether the device drifted."
    if any(row.verdict == "too_noisy" for row in rows) and table.interleaved:
        yield "More rounds narrow an interval: raise --budget, lower --precision, or set --rounds."


def table_warnings(table: SideTable) -> Iterator[Notice]:
    """Each kind once, in the words of the first row that has it."""
    for code in dict.fromkeys(notice.code for row in table.rows for notice in row.warnings):
        rows = [row for row in table.rows if any(notice.code == code for notice in row.warnings)]
        message = next(notice.message for notice in rows[0].warnings if notice.code == code)
        also = f" The same warning stands for {_names(rows[1:])}." if rows[1:] else ""
        yield Notice(code=code, message=f"{row_name(rows[0])}: {message}{also}")


def table_markdown(table: SideTable) -> str:
    columns, verdict = [*columns_of(table), SideColumn("cause", cause_of)], table_verdict(table)
    cells = [[column.text(row) or "" for column in columns] for row in table.rows]
    notes = [*footnotes(table), *(f"Warning: {notice.message}" for notice in table_warnings(table))]
    lines = [f"**{escaped(f'{verdict.sentence} {verdict.detail}')}**", ""]
    lines += markdown_table([column.header for column in columns], cells)
    return "\n".join([*lines, "", *(f"- {escaped(note)}" for note in notes), ""])


def _names(rows: Sequence[SideRow]) -> str:
    more = len(rows) - _NAMED_AT_MOST
    return "; ".join(map(row_name, rows[:_NAMED_AT_MOST])) + f"; and {more} more" * (more > 0)


def _shown(value: object) -> str:
    return "default" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _value_of(key: str, row: SideRow) -> str:
    return _shown((row.across | row.side).get(key, ""))


def _latency(row: SideRow) -> str | None:
    """The interval's longer reach stands for both."""
    if not row.latency_us:
        return None
    reach = max((abs(end / row.latency_us - 1) for end in row.latency_ci95 or ()), default=None)
    within = "" if reach is None else f" ±{reach:.{1 if reach < 0.1 else 0}%}"
    return format_us(row.latency_us) + within + " (emulated)" * row.emulated


def _ratio(row: SideRow) -> str | None:
    if row.ratio is None or row.first:
        return "1" if row.ratio else None
    return _times(row.ratio) + "×" + (f" ({'–'.join(map(_times, row.ci95))})" if row.ci95 else "")


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def _gate(row: SideRow) -> str:
    verdicts: Sequence[str] = [gate.verdict for gate in (row.gate, row.similarity_gate) if gate]
    if missed := [_GATES[verdict] for verdict in verdicts if _GATES.get(verdict)]:
        return f"failed: {', '.join(missed)}"
    return "" if not verdicts else "passed" if set(verdicts) == {"passed"} else "undecided"


def _metric_column(at: int, metric: Metric) -> SideColumn:
    title = "fallbacks" if metric is METRICS["fallback"] else metric_headers()[at].lstrip(">")
    return SideColumn(title, lambda row: metric_cells(row)[at], lambda row: row.value(metric))
