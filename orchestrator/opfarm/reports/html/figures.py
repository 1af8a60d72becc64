"""Figures as a page writes them. What was not measured is a dash, never 0."""

from datetime import UTC, datetime

from opfarm.units import format_bytes, format_ratio, format_us

UNKNOWN = "–"


def time(time_us: float | None) -> str:
    return UNKNOWN if time_us is None else format_us(time_us)


def time_change(delta_us: float | None) -> str:
    if delta_us is None:
        return UNKNOWN
    return ("+" if delta_us > 0 else "-" if delta_us < 0 else "") + format_us(abs(delta_us))


def size(size_bytes: float | None) -> str:
    return UNKNOWN if size_bytes is None else format_bytes(size_bytes)


def share(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def change(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else format_ratio(ratio)


def number(count: float | None) -> str:
    return UNKNOWN if count is None else f"{count:,.0f}"


def celsius(temperature_c: float | None) -> str:
    return "unknown" if temperature_c is None else f"{temperature_c:.1f} °C"


def moment(when: datetime | None) -> str:
    return UNKNOWN if when is None else f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
