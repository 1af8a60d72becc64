"""How a job's rounds went, and what a sustained run did to the device."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from rich.console import RenderableType

from opfarm.analysis.ceilings import describe_ceilings, name_cpus, usable_ceilings
from opfarm.reports.generation import format_rate, steps_per_s
from opfarm.reports.terminal.console import Cell, fields, joined, plain, table
from opfarm.reports.text import counted
from opfarm.units import format_us
from opfarm_protocol.conditions import SPOILING_FLAGS, RoundInfo, SustainedPoint
from opfarm_protocol.result import Measurements

_BARS = "▁▂▃▄▅▆▇█"
_CHART_CELLS = 40
_FLATTEST = 0.1
"""A chart spans at least this share of its top value, so that a steady run looks steady."""
_FLAGGED_SHOWN = 6
_INTERLEAVING = {"turns": "in turns with the other side", "rounds": "in whole rounds"}
_STOPPED = {"precision": "until the interval was tight", "budget": "until the time budget was spent"}


def condition_figures(measured: Measurements) -> Iterator[tuple[str, Cell]]:
    method, kept = measured.method, [done for done in measured.rounds if done.counted]
    if method is None or not kept:
        return
    left_out = len(measured.rounds) - len(kept)
    waited_s = sum(done.waited_s for done in measured.rounds)
    busy = sum("busy" in done.flags for done in kept)
    ran_on = sorted({cpu for done in kept for cpu in done.ran_on_cpus or ()})
    how = joined(
        f"{len(kept)}, {_STOPPED.get(method.stopped, 'as asked')}",
        method.interleaving and _INTERLEAVING[method.interleaving],
        left_out and f"{left_out} flagged and left out",
        busy and f"{busy} on a busy device",
        waited_s >= 0.5 and f"waited {waited_s:.0f} s",
        method.cpus and f"on CPU {','.join(map(str, method.cpus))}",
        method.cpus and ran_on and ran_on != sorted(method.cpus) and f"ran on {name_cpus(ran_on)}",
        method.clocks_held and f"clocks held by {method.clocks_held}",
    )
    yield "Rounds", how
    yield "Conditions", _conditions(kept)
    if ceilings := usable_ceilings(method):
        capped = any(ceiling.capped for ceiling in ceilings)
        yield "Clock ceiling", plain(describe_ceilings(ceilings), "yellow" if capped else "")


def flagged_section(measured: Measurements) -> Iterator[tuple[str, RenderableType]]:
    flagged = [done for done in measured.rounds if SPOILING_FLAGS.intersection(done.flags)]
    if shown := flagged[:_FLAGGED_SHOWN]:
        title = "Flagged rounds" + (f", {len(shown)} of {len(flagged)}" if shown != flagged else "")
        headers = [">round", ">median", ">drift", ">temperature", ">clock", "why", ""]
        yield title, table(headers, map(_flagged_row, shown))


def sustained_section(measured: Measurements) -> Iterator[tuple[str, RenderableType]]:
    if points := measured.sustained:
        yield (
            f"Sustained for {points[-1].time_s:.0f} s",
            fields(_sustained(points, generates=bool(measured.generation))),
        )


def _conditions(rounds: Sequence[RoundInfo]) -> str:
    throttled = [done.throttled for done in rounds if done.throttled is not None]
    throttling = f"throttled in {counted(sum(throttled), 'round')}" if any(throttled) else "no throttling"
    loads = [done.idle_load for done in rounds if done.idle_load is not None]
    told = {
        "temperature": _range([done.temperature_c for done in rounds], _celsius),
        "clock": _range([done.clock_khz for done in rounds], _gigahertz),
        "throttling": throttled and throttling,
        "battery": _range([done.battery_percent for done in rounds], "{:.0f}%".format, "battery "),
        "idle load": loads and f"idle load {median(loads):.0%}",
    }
    unknown = ", ".join(name for name, text in told.items() if not text)
    screens = sorted({"on" if done.screen_on else "off" for done in rounds if done.screen_on is not None})
    return joined(
        *told.values(), screens and f"screen {' and '.join(screens)}", unknown and f"unknown: {unknown}"
    )


def _flagged_row(done: RoundInfo) -> list[Cell]:
    return [
        str(done.number),
        format_us(done.median_us) if done.median_us else None,
        f"{done.drift - 1:+.0%}" if done.drift else None,
        _celsius(done.temperature_c) if done.temperature_c else None,
        _gigahertz(done.clock_khz) if done.clock_khz else None,
        plain(", ".join(done.flags).replace("partner", "its partner was flagged"), "yellow"),
        "counted" if done.counted else "left out",
    ]


def _sustained(points: Sequence[SustainedPoint], *, generates: bool) -> Iterator[tuple[str, Cell]]:
    if generates:
        yield "Decode", _chart([steps_per_s(point.median_us) for point in points], format_rate)
    else:
        yield "Latency", _chart([point.median_us for point in points], format_us)
    yield "Temperature", _chart([point.temperature_c for point in points], _celsius)
    yield "Clock", _chart([point.clock_khz for point in points], _gigahertz)
    if first := next((point for point in points if point.throttled), None):
        yield "Throttling", plain(f"first seen at {first.time_s:.0f} s", "yellow")
    else:
        yield "Throttling", "unknown" if all(point.throttled is None for point in points) else "none"


def _chart(values: Sequence[float | None], shown: Callable[[float], str]) -> str:
    cells = min(_CHART_CELLS, len(values))
    slices = (
        values[len(values) * cell // cells : len(values) * (cell + 1) // cells] for cell in range(cells)
    )
    heights = [median(read) if (read := list(filter(None, part))) else None for part in slices]
    known = list(filter(None, heights))
    if not known:
        return "unknown"
    low, span = min(known), max(max(known) - min(known), max(known) * _FLATTEST)
    bars = "".join(_BARS[round((each - low) / span * (len(_BARS) - 1))] if each else " " for each in heights)
    return joined(bars, f"{shown(known[0])} → {shown(known[-1])}, at most {shown(max(known))}")


def _range(values: Sequence[float | None], shown: Callable[[float], str], label: str = "") -> str:
    known = [value for value in values if value is not None]
    return label + " to ".join(dict.fromkeys(map(shown, (min(known), max(known))))) if known else ""


def _celsius(temperature_c: float) -> str:
    return f"{temperature_c:.0f} °C"


def _gigahertz(clock_khz: float) -> str:
    return f"{clock_khz / 1e6:.2f} GHz"
