"""`--vary KEY=A,B`: two requests that differ in those keys alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from opfarm.errors import SpecError
from opfarm.scheduling.request import RunRequest, checked_option
from opfarm_protocol.options import VARYING

Value = str | int | None
Variation = Mapping[str, Sequence[Value]]
"""A's value and B's, by key. None or an empty one leaves the key unset on that side."""

_TABLES = {"dim": "dims", "option": "options"}
KEYS = f"--vary takes {', '.join(VARYING)}, dim.NAME and option.KEY."
_REFUSED = {
    "device": "Interleaved rounds share one device. Run the model on each, then compare the two jobs.",
    "model": "Name both files: `opfarm compare A.onnx B.onnx`.",
    "dim": "Name it: dim.batch=1,8.",
    "option": "Name it: option.KEY=A,B.",
}
_MISSPELT = 0.8


def vary(a: RunRequest, b: RunRequest, variation: Variation) -> tuple[RunRequest, RunRequest]:
    for key, values in variation.items():
        if isinstance(values, str) or len(values) != 2:
            raise SpecError(f"--vary needs two values of {key}, one for each side.", f"Write {key}=A,B.")
        _check_key(key)
        a, b = _with(a, key, values[0]), _with(b, key, values[1])
    return a, b


def _check_key(key: str) -> None:
    """Any other key is an option of the runtime, which knows its own."""
    head, dot, rest = key.partition(".")
    if key in VARYING or (head in _TABLES and rest):
        return
    if head in _REFUSED:
        raise SpecError(f"Cannot vary {key!r}.", _REFUSED[head])
    if close := get_close_matches(head.lower(), list(_TABLES if dot else VARYING), n=1, cutoff=_MISSPELT):
        raise SpecError(f"Cannot vary {key!r}.", f"Did you mean {close[0] + dot + rest!r}? {KEYS}")


def _with(request: RunRequest, key: str, value: Value) -> RunRequest:
    head, _, rest = key.partition(".")
    text = None if value in (None, "") else str(value)
    change: dict[str, Any]
    if option := VARYING.get(key):
        taken = getattr(request, option.name) not in (None, option.default)
        change = {option.name: checked_option(option.name, text)}
    else:
        table, name = (_TABLES[head], rest) if head in _TABLES else ("options", key)
        given = getattr(request, table)
        taken = name in given
        change = {table: given if text is None else {**given, **checked_option(table, {name: text})}}
    if taken:
        raise SpecError(f"{key} is both set and varied.", "Give it only in --vary.")
    return replace(request, **change)
