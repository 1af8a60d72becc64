"""Figures as a page writes them. What was not measured is a dash, never 0."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

from opfarm.units import format_bytes, format_metric, format_ratio, format_us
from opfarm_protocol.metrics import Metric, MetricValues

UNKNOWN = "–"


def _or_unknown(write: Callable[[Any], str], unknown: str = UNKNOWN) -> Callable[[Any], str]:
    return lambda value: unknown if value is None else write(value)


time = _or_unknown(format_us)
time_change = _or_unknown(lambda us: ("+" if us > 0 else "-" if us < 0 else "") + format_us(abs(us)))
size = _or_unknown(format_bytes)
share = _or_unknown("{:.1%}".format)
change = _or_unknown(format_ratio)
number = _or_unknown("{:,.0f}".format)
celsius = _or_unknown("{:.1f} °C".format, "unknown")
moment = _or_unknown(lambda when: f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC")


def value_of(values: MetricValues, metric: Metric) -> str:
    return UNKNOWN if (value := values.value(metric)) is None else format_metric(metric, value)
