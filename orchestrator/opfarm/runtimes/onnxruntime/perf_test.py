"""What `onnxruntime_perf_test` prints, and the result.csv that it appends to."""

import re
from dataclasses import dataclass, field

from opfarm.formats.source import Source
from opfarm.formats.spreadsheet import DELIMITERS, IntegerColumn, split_cells

MAX_RUNS = 5_000_000

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?"
_MICROSECONDS = {"s": 1e6, "sec": 1e6, "ms": 1e3}
_LABELS = {
    "Session creation time cost": "load_us",
    "First inference time cost": "first_us",
    "Average inference time cost": "mean_us",
    "Average inference time cost total": "mean_us",
    "Average time cost": "mean_us",
    "Total iterations": "count",
    "Min Latency": "min_us",
    "P50 Latency": "median_us",
    "P90 Latency": "p90_us",
    "P99 Latency": "p99_us",
    "Total inference requests": "count",
    "Peak working set size": "peak_bytes",
}
_FIGURE = re.compile(rf"({'|'.join(_LABELS)})(: +|:| is )(.*)")
_VALUE = re.compile(rf"({_NUMBER})(?: *(sec|s|ms|bytes))?(?![\w.,])")
_SUMMARY_MARK = re.compile(r"Total inference requests:\s*[0-9]|Total iterations:[0-9]+\s+Average time cost:")
_SECONDS = re.compile(_NUMBER.replace(r"\.", "[.,]"))
_STATISTICS_LINE = re.compile(r'"?(?:Min|Max|P[0-9]+) Latency')
_TITLE_LINES = 20


@dataclass
class PerfTestSummary:
    figures: dict[str, float] = field(default_factory=dict)
    """Under the names in `_LABELS`."""
    runs: int = 0
    """How many runs of the program the file holds. The figures are the last one's."""
    cut_off: bool = False


@dataclass
class Results:
    model: str = ""
    times_us: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    runs: int = 0
    cut_off: bool = False


def is_summary(source: Source) -> bool:
    return source.holds(_SUMMARY_MARK)


def read_summary(source: Source) -> PerfTestSummary:
    summary = PerfTestSummary()
    prints_memory = True
    for number, line in enumerate(source.lines(), 1):
        if not (figure := _FIGURE.search(line.replace("\u00a0", " "))):
            continue
        key, value = _LABELS[figure[1]], _VALUE.match(figure[3])
        if key == "peak_bytes" and figure[2] == ":" and "bytes" not in figure[3]:
            continue  # The statistics repeat it, without a unit.
        if key == "count":
            prints_memory = figure[2] != ":"  # Old versions print neither that space nor the memory.
        if (
            not value
            or key.endswith("_us") != (value[2] in _MICROSECONDS)
            or (key == "peak_bytes" and not value[2])
        ):
            if not source.ends_mid_line:
                raise source.error(f"cannot be read at line {number}: {line[:120]!r}")
            summary.cut_off = True
            break
        if key == "load_us" or (key == "count" and key in summary.figures):
            summary.figures = {}
        summary.runs += key == "count"
        summary.figures[key] = round(float(value[1]) * _MICROSECONDS.get(value[2], 1), 6)
    if not {"mean_us", "count"} <= summary.figures.keys():
        raise source.error("ends before the average inference time of its last run")
    summary.cut_off |= prints_memory and "peak_bytes" not in summary.figures
    summary.cut_off |= "p99_us" not in summary.figures and bool(
        {"min_us", "median_us"} & set(summary.figures)
    )
    return summary


def is_results(source: Source) -> bool:
    return _delimiter_of(source) is not None


def read_results(source: Source) -> Results:
    """A row is: model, seconds, peak memory, CPU use, and the inference's number, from 0."""
    delimiter = _delimiter_of(source) or ","
    results = Results()
    integers = IntegerColumn()
    for number, line in enumerate(source.lines(), 1):
        cells = [cell.strip() for cell in split_cells(line, delimiter)]
        if not cells or _STATISTICS_LINE.match(line) or not (results.runs or _is_first_row(cells)):
            continue
        try:
            _add_row(results, cells, integers)
        except ValueError as error:
            if source.ends_mid_line:
                results.cut_off = True
                break
            raise source.error(
                f"cannot be read at line {number}: {error}",
                "Give the file as onnxruntime_perf_test wrote it.",
            ) from error
    return results


def _add_row(results: Results, cells: list[str], integers: IntegerColumn) -> None:
    if len(cells) < 5 or not _SECONDS.fullmatch(cells[-4]):
        raise ValueError("it is not a model, seconds, memory, CPU use and a number")
    model, seconds = ",".join(cells[:-4]), float(cells[-4].replace(",", "."))
    try:
        position = integers.read(cells[-1])
    except ValueError as error:
        raise ValueError(f"{cells[-1][:40]!r} {error}") from error
    if not seconds:
        raise ValueError("its time was rounded to 0")
    if position == 0:
        results.model, results.times_us, results.runs = model, [], results.runs + 1
        results.peak_bytes = _peak_of(cells[-3], integers)
    if position != len(results.times_us) or model != results.model:
        raise ValueError("rows before it are missing or out of order")
    if position >= MAX_RUNS:
        raise ValueError(f"it is past the limit of {MAX_RUNS:,} inferences")
    results.times_us.append(round(seconds * 1e6, 6))


def _peak_of(cell: str, integers: IntegerColumn) -> int | None:
    try:
        return integers.read(cell) or None
    except ValueError:
        return None  # Rounded by a spreadsheet. The times are still good.


def _delimiter_of(source: Source) -> str | None:
    """There is no header, so the first row must have the right shape and be numbered 0."""
    lines = [line for line in source.opening.split("\n", 200)[:200] if line.strip(DELIMITERS + " ")]
    for line in lines[:_TITLE_LINES]:
        for delimiter in DELIMITERS:
            if _is_first_row([cell.strip() for cell in split_cells(line, delimiter)]):
                return delimiter
    return None


def _is_first_row(cells: list[str]) -> bool:
    if len(cells) < 5 or _SECONDS.fullmatch(cells[-5]) or not re.fullmatch(r"0(?:[.,]0+)?", cells[-1]):
        return False
    seconds, memory, usage = cells[-4:-1]
    return bool(
        _SECONDS.fullmatch(seconds)
        and re.fullmatch(r"[0-9][0-9eE+.,'\s]{5,}", memory)
        and _SECONDS.fullmatch(usage)
    )
