"""Lays out a table's cells: the sides, once for each combination of the values of `--across`."""

import glob
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from opfarm.analysis.comparison.table import Label
from opfarm.comparing.variation import Variation, check_key, typed_value, with_value
from opfarm.errors import SpecError
from opfarm.models.description import read_head
from opfarm.scheduling.request import RunRequest, model_file
from opfarm.scheduling.spec_inputs import shown_name

MAX_CELLS = 256

Across = Mapping[str, Sequence[str | float | os.PathLike[str] | None] | str]


@dataclass(frozen=True)
class PlannedSide:
    label: Label
    request: RunRequest


@dataclass(frozen=True)
class SideGroup:
    """Sides that run on one device, and are judged against the first of them."""

    across: Label
    sides: list[PlannedSide]
    queueing: dict[str, Any]
    """The fields of `NewJob` that say how its jobs are queued."""


def plan_groups(
    files: Sequence[Path], vary: Variation, across: Across, request: RunRequest, queueing: dict[str, Any]
) -> list[SideGroup]:
    """Each side is `request` with its own model and values. The last key of `across` changes fastest."""
    if bool(files) == ("model" in across):
        raise SpecError(
            "The models are named twice." if files else "No model is named.",
            "Name the files as arguments, or in --across model='models/*.onnx'.",
        )
    if "device" in across and "device" in queueing:
        raise SpecError("device is both set and varied.", "Give it only in --across.")
    count = _side_count(files, vary)
    axes = {key: _axis(key, values) for key, values in across.items()}
    if twice := next((key for key in vary if key in axes), None):
        raise SpecError(f"{twice} is in both --vary and --across.", "Give it only in one of them.")
    check_size(count * math.prod(map(len, axes.values())))
    if count > 1 and (request.sustained_s or "sustained" in axes):
        raise SpecError(
            "A sustained run cannot be interleaved with another.",
            "Name one model and no --vary, and give what differs to --across.",
        )
    models = [*files, *axes.get("model", ())]
    for model in models:
        read_head(model_file(model))
    names = _names(models)
    groups = []
    for combination in product(*axes.values()):
        place = dict(zip(axes, combination, strict=True))
        shared = replace(request, model=place.get("model") or files[0])
        for key in (key for key in place if key not in ("model", "device")):
            shared = with_value(shared, key, place[key])
        groups.append(
            SideGroup(
                {key: names[value] if key == "model" else value for key, value in place.items()},
                [_side(number, shared, files, names, vary) for number in range(count)],
                queueing | ({"device": place["device"]} if "device" in place else {}),
            )
        )
    return groups


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise SpecError(
            f"That makes {cells:,} cells, and a table has at most {MAX_CELLS}.",
            "Give fewer values, or use a sweep.",
        )


def _natural_order(text: str) -> list[str | int]:
    """`seq16` comes before `seq128`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))]


def _side_count(files: Sequence[Path], vary: Variation) -> int:
    count = len(files) if len(files) > 1 else max([1, *map(len, vary.values())])
    for key, values in vary.items():
        check_key(key)
        if isinstance(values, str) or len(values) != max(2, count):
            raise SpecError(
                f"--vary needs {max(2, count)} values of {key}, one for each side.",
                "To try every combination of two keys, give one of them to --across.",
            )
    return count


def _side(
    number: int, request: RunRequest, files: Sequence[Path], names: Mapping[Path, str], vary: Variation
) -> PlannedSide:
    request = replace(request, model=files[number]) if len(files) > 1 else request
    label: Label = {"model": names[request.model]} if len(files) > 1 or not vary else {}
    for key, values in vary.items():
        request, label[key] = with_value(request, key, values[number]), typed_value(key, values[number])
    return PlannedSide(label, request)


def _axis(key: str, given: Sequence[object] | str) -> list[Any]:
    """Each value once: numbers in their order, and anything else as it was given."""
    check_key(key, "--across")
    texts = ["" if one is None else str(one) for one in ([given] if isinstance(given, str) else given)]
    if not any(texts) or (key in ("model", "device") and not all(texts)):
        raise SpecError(f"--across lacks a value of {key}.", f"Write {key}=A,B.")
    if key == "model":
        return list(dict.fromkeys(path for text in texts for path in _matches(text)))
    if key == "device":
        return list(dict.fromkeys(texts))
    values = list(dict.fromkeys(typed_value(key, text) for text in texts))
    if all(re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?)?", text) for text in texts):
        values.sort(key=lambda value: -math.inf if value is None else float(value))
    return values


def _matches(pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern) or glob.escape(pattern) == pattern:
        return [Path(pattern)]
    found = [name for name in glob.glob(pattern, recursive=True) if model_file(Path(name)).is_file()]
    if not found:
        raise SpecError(f"No file matches {pattern!r}.", f"A relative pattern starts from {Path.cwd()}.")
    return [Path(name) for name in sorted(found, key=_natural_order)]


def _names(models: Sequence[Path]) -> dict[Path, str]:
    """A file's name, with its folder where another file has that name too."""
    uses = Counter(path.name for path in set(models))
    return {
        path: shown_name(path) if uses[path.name] == 1 else os.fsencode(path).decode(errors="replace")
        for path in models
    }
