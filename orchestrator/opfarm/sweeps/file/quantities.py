"""Numbers with units, as a sweep file spells them. A number that could mean two things is refused."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

from opfarm.errors import SpecError, suggest

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?"
_TIME_US = {"us": 1, "\u03bcs": 1, "ms": 1000, "s": 10**6}
_DURATION_S = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SIZE_BYTES = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmg", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmg", 1)},
}
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def time_us(text: str) -> float:
    return float(_scaled(text, _TIME_US, "a time with its unit, such as 12ms, 800us or 1.5s"))


def duration_s(text: str) -> float:
    return float(_scaled(text, _DURATION_S, "a duration, such as 30s, 10min or 2h"))


def size_bytes(text: str) -> int:
    return int(_scaled(text, _SIZE_BYTES, "a size with its unit, such as 300MB or 1.5GiB"))


def fraction(text: str) -> float:
    return float(_scaled(text, {"%": 1}, "a percentage, such as 2%") / 100)


def celsius(text: str) -> float:
    return float(_scaled(text, {"": 1, "c": 1, "°c": 1}, "a temperature in Celsius, such as 45"))


def number(text: str) -> float:
    return float(_scaled(text, {"": 1}, "a number from 0, such as 0.01 or 1e-3"))


def whole(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise SpecError(f"{text!r} is not a whole number.", "Write digits alone, such as 10.")
    return int(text)


def count(text: str) -> int:
    if whole(text) < 0:
        raise SpecError(f"{text} is negative.", "Give a whole number from 0.")
    return int(text)


def switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise SpecError(f"{text!r} is neither true nor false.", suggest(text.lower(), ("true", "false")))
    return _SWITCH[text.lower()]


BY_UNIT: Mapping[str, Callable[[str], float]] = {"us": time_us, "bytes": size_bytes, "count": count}
"""A metric in any other unit is written as a plain `number`."""


def _scaled(text: str, units: Mapping[str, int], wanted: str) -> Decimal:
    found = re.fullmatch(rf"({_NUMBER})\s*(\D*)", text.casefold())
    if not found or found[2] not in units:
        hint = "Write a decimal point, and no thousands separator." if "," in text else f"Give {wanted}."
        raise SpecError(f"{text!r} is not {wanted.partition(',')[0]}.", hint)
    return Decimal(found[1]) * units[found[2]]
