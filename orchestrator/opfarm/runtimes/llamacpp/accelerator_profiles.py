"""The op times that llama.cpp's Hexagon backend logs, and the kernel times that its OpenCL backend writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opfarm.formats.source import Source
from opfarm.formats.spreadsheet import DELIMITERS, split_cells

HEXAGON_MARK = re.compile(r"ggml-hex: \S+ profile-op ")
OPENCL_MARK = re.compile(r'(?i)op name"?\s*[,;\t][ "]*kernel name')
MAX_EVENTS = 2_000_000

# Releases part the fields with `|` or with ` : `, and the oldest call the figures op-usec and op-cycles.
_HEXAGON_OP = re.compile(r"profile-op ([\w+]+)(?:\|| ?: )(.*)")
_HEXAGON_COST = re.compile(r"usec (\d{1,15}) (?:op-)?cycles (\d{1,20})")


@dataclass(frozen=True)
class AcceleratorEvent:
    name: str
    """Of the tensor that it computes."""
    kind: str
    """Hexagon's op, such as `RMS_NORM+MUL` for two that were fused, or OpenCL's kernel."""
    time_us: float
    cycles: int | None = None
    weight: str | None = None
    shape: tuple[int, ...] = ()
    """Of its output, with the innermost dimension first."""


def hexagon_event(line: str) -> AcceleratorEvent | None:
    """None for any other line, and for OPBATCH, which is the total of the ops around it."""
    if not (HEXAGON_MARK.search(line) and (op := _HEXAGON_OP.search(line))) or op[1] == "OPBATCH":
        return None
    if not (cost := _HEXAGON_COST.search(op[2])):
        return None
    names, dimensions, *_ = *re.split(r"\|| : ", op[2]), ""
    sources, _, outputs = names.rpartition(" -> ")
    first_source = sources.split(" x ")[0]
    shape = re.search(r"-> (\d{1,12}(?::\d{1,12})*)", dimensions)
    return AcceleratorEvent(
        name=outputs.split(" x ")[0].strip(),
        kind=op[1],
        time_us=float(cost[1]),
        cycles=int(cost[2]),
        weight=first_source if first_source.endswith(".weight") else None,
        shape=tuple(map(int, shape[1].split(":"))) if shape else (),
    )


def read_hexagon(source: Source) -> list[AcceleratorEvent]:
    events: list[AcceleratorEvent] = []
    for line in source.lines():
        if event := hexagon_event(line):
            events.append(event)
            _check_count(source, events)
    return events


def read_opencl(source: Source) -> list[AcceleratorEvent]:
    """A last row that was cut before its time is left out."""
    events: list[AcceleratorEvent] = []
    for number, columns, cells in _opencl_rows(source):
        duration = next((name for name in ("exec duration (ms)", "duration (ms)") if name in columns), None)
        if duration is None:
            raise source.error("has no column `exec duration (ms)`")
        if len(cells) < len(columns) and source.ends_mid_line:
            break
        # A tensor's name may hold a comma, and nothing is quoted.
        extra = max(0, len(cells) - len(columns))
        row = dict(zip(columns, [",".join(cells[: extra + 1]), *cells[extra + 1 :]], strict=False))
        if not row.get("kernel name"):  # A total that somebody added.
            continue
        if not re.fullmatch(r"\d{1,12}([.,]\d+)?([eE][-+]\d\d?)?", time_ms := row.get(duration, "")):
            raise source.error(f"has {time_ms[:40]!r} for a time in line {number}")
        shape = tuple(map(int, re.findall(r"\d{1,12}", row.get("output size", ""))))
        time_us = float(time_ms.replace(",", ".")) * 1000
        events.append(AcceleratorEvent(row["op name"], row["kernel name"], time_us, shape=shape))
        _check_count(source, events)
    return events


def _opencl_rows(source: Source) -> Iterator[tuple[int, list[str], list[str]]]:
    columns: list[str] = []
    delimiter = ","
    for number, line in enumerate(source.lines(), 1):
        if OPENCL_MARK.search(line):
            delimiter = max(DELIMITERS, key=line.count)
            columns = [cell.strip().lower() for cell in split_cells(line, delimiter)]
        elif columns and len(cells := split_cells(line, delimiter)) > 1:
            if not {"op name", "kernel name"} <= set(columns):
                raise source.error("lacks the column `op name` or `kernel name`")
            yield number, columns, [cell.strip() for cell in cells]


def _check_count(source: Source, events: list[AcceleratorEvent]) -> None:
    if len(events) > MAX_EVENTS:
        raise source.error(f"has more than the limit of {MAX_EVENTS:,} ops", "Profile fewer tokens.")
