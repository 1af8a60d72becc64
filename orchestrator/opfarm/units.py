"""Times, sizes and ratios, as people read them, and sums of those that are known."""

from collections.abc import Iterable

from opfarm_protocol.metrics import Metric

_TIME_UNITS = (("s", 1e6), ("ms", 1e3), ("µs", 1.0))
_SIZE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))
_PLAIN_FORMATS = {"count": "{:,.0f}", "per_s": "{:,.2f}/s", "fraction": "{:.6g}", "number": "{:.3g}"}


def format_metric(metric: Metric, value: float) -> str:
    scaled = {"us": format_us, "bytes": format_bytes}.get(metric.unit)
    return scaled(value) if scaled else _PLAIN_FORMATS[metric.unit].format(value)


def format_us(time_us: float) -> str:
    return _scaled(time_us, _TIME_UNITS)


def format_bytes(size_bytes: float) -> str:
    return f"{size_bytes:.0f} B" if size_bytes < 1000 else _scaled(size_bytes, _SIZE_UNITS)


def format_ratio(ratio: float) -> str:
    """A change in percent, or from double on as a factor: nobody reads +4000% as 41 times."""
    return f"{ratio - 1:+.1%}" if round(ratio, 3) < 2 else f"{ratio:,.{1 if ratio < 10 else 0}f}×"


def total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> str:
    """Three significant digits, in the largest unit that leaves a digit before the point."""
    unit, size = next(((unit, size) for unit, size in units if value >= size * 0.9995), units[-1])
    scaled = value / size
    decimals = 0 if scaled >= 99.95 else 1 if scaled >= 9.995 else 2
    return f"{scaled:.{decimals}f} {unit}"
