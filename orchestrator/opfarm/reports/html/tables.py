"""Long tables, sent as data: report.js sorts and searches every row, and draws one page of them."""

import json
import math
from collections.abc import Sequence
from typing import Any

from opfarm.analysis.comparison.model import OpChange, OpSide
from opfarm.reports.html import figures
from opfarm.reports.text import printable
from opfarm_protocol.result import Measurements, Op

Cell = str | tuple[str, float | None]
"""Text, or a figure with the value by which it sorts."""

_SHAPES_SHOWN = 3
_ON_A_PHONE = ("phase", "op", "ran on", "time", "share", "change")
"""The other columns are among an op's details there."""


def op_table(measurements: Measurements) -> dict[str, Any]:
    fallen = {(one.partition, one.name): one for one in measurements.fallbacks}
    # With all on the CPU, a partition's number only counts nodes.
    parted = any(op.backend != "cpu" for op in measurements.ops)
    rows = []
    for order, op in enumerate(measurements.ops, 1):
        fallback = fallen.get((op.partition, op.name))
        cells: list[Cell] = [
            (str(order), order),
            op.phase or "",
            op.name,
            op.type,
            f"▲ {op.backend} fallback" if fallback else op.backend,
            (figures.number(op.partition), op.partition) if parted else "",
            _shapes(op),
            (
                "fused" if op.details.get("fused") and op.time_us is None else figures.time(op.time_us),
                op.time_us,
            ),
            (figures.number(op.cycles), op.cycles),
            (figures.share(op.share), op.share),
        ]
        details = op.details | ({"why it fell back": fallback.reason} if fallback and fallback.reason else {})
        rows.append(_row(cells, details, alert=fallback is not None))
    titles = ["#", "phase", "op", "type", "ran on", "partition", "shapes", "time", "cycles", "share"]
    return _table(titles, rows, sorted_by="share")


def change_table(changes: Sequence[OpChange]) -> dict[str, Any]:
    rows = []
    for order, change in enumerate(changes, 1):
        backends = list(dict.fromkeys(side.backend for side in (change.a, change.b) if side))
        cells: list[Cell] = [
            (str(order), order),
            change.phase or "",
            change.name,
            change.type,
            "" if change.status == "matched" else change.status,
            " → ".join(backends),
            _cost(change.a),
            _cost(change.b),
            ("≈ " * change.estimated + figures.time_change(change.delta_us), change.delta_us),
        ]
        details = {"summary": change.summary, "matched by": change.matched_by}
        details["name in A"] = change.a.name if change.a and change.a.name != change.name else None
        rows.append(_row(cells, details, alert=len(backends) > 1))
    return _table(["#", "phase", "op", "type", "status", "ran on", "A", "B", "change"], rows, sorted_by=None)


def _table(titles: Sequence[str], rows: list[dict[str, Any]], *, sorted_by: str | None) -> dict[str, Any]:
    """Leaves out the columns that no row fills."""
    filled = [
        i
        for i in range(len(titles))
        if any(_text(row["cells"][i]) not in ("", figures.UNKNOWN) for row in rows)
    ]
    columns = [
        {
            "title": titles[i],
            "numeric": not isinstance(rows[0]["cells"][i], str),
            "minor": titles[i] not in _ON_A_PHONE,
        }
        for i in filled
    ]
    for row in rows:
        row["cells"] = [row["cells"][i] for i in filled]
    return {"columns": columns, "rows": rows, "sortedBy": sorted_by}


def _row(cells: Sequence[Cell], details: dict[str, Any], *, alert: bool) -> dict[str, Any]:
    return {
        "cells": [printable(cell) if isinstance(cell, str) else _finite(*cell) for cell in cells],
        "details": [
            [printable(key), printable(_detail(value))] for key, value in details.items() if value is not None
        ],
        "alert": alert,
    }


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]


def _finite(text: str, value: float | None) -> Cell:
    return text, value if value is not None and math.isfinite(value) else None


def _cost(side: OpSide | None) -> Cell:
    if side is None:
        return figures.UNKNOWN, None
    if side.time_us is None and side.cycles is not None:
        return f"{figures.number(side.cycles)} cycles", side.estimated_us
    return figures.time(side.time_us), side.time_us


def _shapes(op: Op) -> str:
    sides = []
    for key in ("inputs", "outputs"):
        tensors = op.details.get(key)
        shapes = [_shape(one) for one in tensors if _is_tensor(one)] if isinstance(tensors, list) else []
        sides.append(", ".join(shapes[:_SHAPES_SHOWN]) + (", …" if len(shapes) > _SHAPES_SHOWN else ""))
    return " → ".join(sides) if any(sides) else ""


def _is_tensor(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("shape"), list)


def _shape(tensor: dict[str, Any]) -> str:
    return "×".join(map(str, tensor["shape"])) or "scalar"


def _detail(value: Any) -> str:
    if isinstance(value, list) and value and all(map(_is_tensor, value)):
        return "\n".join(
            " ".join([*(str(v) for k, v in one.items() if k != "shape"), _shape(one)]) for one in value
        )
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
