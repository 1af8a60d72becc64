"""`--vary KEY=A,B`: requests that differ in those keys alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from opfarm.errors import SpecError
from opfarm.scheduling.request import RunRequest, checked_option
from opfarm_protocol.options import JOB_OPTIONS, VARYING

Value = str | int | None
Variation = Mapping[str, Sequence[Value]]
"""Each side's value, by key. None or an empty one leaves the key unset on that side."""

_SINGLE = {each.key: each for each in JOB_OPTIONS.values() if each.measured and not each.domain.most_pairs}
_TABLES = {"dim": "dims", "option": "options"}
_NAMED = {"--vary": list(VARYING), "--across": ["device", "model", *_SINGLE]}
_REFUSED = {
    "device": "Interleaved rounds share one device. Use --across device=A,B, or compare two jobs.",
    "model": "Name both files: `opfarm compare A.onnx B.onnx`.",
    "dim": "Name it: dim.batch=1,8.",
    "option": "Name it: option.KEY=A,B.",
    **{key: f"Interleaved sides share it. Use --across {key}=A,B." for key in _SINGLE if key not in VARYING},
}
_MISSPELT = 0.8


def vary(a: RunRequest, b: RunRequest, variation: Variation) -> tuple[RunRequest, RunRequest]:
    for key, values in variation.items():
        if isinstance(values, str) or len(values) != 2:
            raise SpecError(f"--vary needs two values of {key}, one for each side.", f"Write {key}=A,B.")
        check_key(key)
        a, b = with_value(a, key, values[0]), with_value(b, key, values[1])
    return a, b


def keys_of(flag: str) -> str:
    return f"{flag} takes {', '.join(_NAMED[flag])}, dim.NAME and option.KEY."


def check_key(key: str, flag: str = "--vary") -> None:
    """Any other key is an option of the runtime, which knows its own."""
    head, dot, rest = key.partition(".")
    if key in _NAMED[flag] or (head in _TABLES and rest):
        return
    if head in _REFUSED:
        raise SpecError(f"Cannot vary {key!r}.", _REFUSED[head])
    if close := get_close_matches(head.lower(), list(_TABLES) if dot else _NAMED[flag], 1, _MISSPELT):
        raise SpecError(f"Cannot vary {key!r}.", f"Did you mean {close[0] + dot + rest!r}? {keys_of(flag)}")


def typed_value(key: str, value: Value) -> Any:
    """As the option's own type, so that `"4"` threads are 4. None for an empty one."""
    if value in (None, ""):
        return None
    if option := _SINGLE.get(key):
        return checked_option(option.name, str(value))
    table, name = _entry(key)
    return checked_option(table, {name: str(value)})[name]


def with_value(request: RunRequest, key: str, value: Value) -> RunRequest:
    typed = typed_value(key, value)
    if option := _SINGLE.get(key):
        taken = getattr(request, option.name) not in (None, option.default)
        change = {option.name: checked_option(option.name, typed)}
    else:
        table, name = _entry(key)
        given = getattr(request, table)
        taken = name in given
        change = {table: given if typed is None else {**given, name: typed}}
    if taken:
        raise SpecError(f"{key} is both set and varied.", "Give it only once, in --vary or --across.")
    return replace(request, **change)


def _entry(key: str) -> tuple[str, str]:
    head, _, rest = key.partition(".")
    return (_TABLES[head], rest) if head in _TABLES else ("options", key)
