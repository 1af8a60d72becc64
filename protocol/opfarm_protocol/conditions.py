"""The state of a device around its rounds. What could not be read is null."""

from typing import Literal

from opfarm_protocol.base import Message

Flag = Literal["throttled", "drifting", "warming", "partner", "hot", "low_battery", "busy"]

SPOILING_FLAGS: frozenset[Flag] = frozenset({"throttled", "drifting", "warming", "partner"})
"""These have a round run again. The others say what it waited for in vain."""


class Reading(Message):
    time_s: float | None = None
    """Since the first reading of the attempt."""
    temperature_c: float | None = None
    """Of the hottest sensor on the chip."""
    clock_khz: int | None = None
    """Of the fastest CPU cluster that the runner may use."""
    throttled: bool | None = None


class RoundInfo(Message):
    """One timed round. In a comparison, the two sides' rounds of one number are a pair."""

    number: int
    median_us: float | None = None
    ratio: float | None = None
    """Its time over the baseline's, worked out turn by turn. Null for a whole round, and for the baseline."""
    turns: int | None = None
    """How many turns it took. Null for a whole round."""
    counted: bool = True
    """Its samples are in `latency_us`."""
    flags: list[Flag] = []
    warmup: int | None = None
    """How many inferences came between the first and the timed ones."""
    drift: float | None = None
    """The median of the last third of its samples over that of the first third."""
    waited_s: float = 0
    temperature_c: float | None = None
    """The highest reading."""
    clock_khz: int | None = None
    """The median reading."""
    throttled: bool | None = None
    battery_percent: float | None = None
    idle_load: float | None = None
    """The share of all CPUs, from 0 to 1, that was busy with other work just before it."""
    screen_on: bool | None = None
    """Just before it, on Android."""
    ran_on_cpus: list[int] | None = None
    """Where the runner's own thread was at the end of each timed inference."""


class ClockCeiling(Message):
    """The top clock that a group of CPUs was allowed."""

    cpus: list[int]
    ceiling_khz: int
    """The median over the counted rounds."""
    max_khz: int | None = None
    """The chip's own maximum."""
    capped: bool = False
    """The ceiling lay below that maximum, and not only because the clocks were held."""


class Method(Message):
    """How the rounds were run."""

    stopped: Literal["rounds", "precision", "budget"]
    """What ended them: the number asked for, a tight interval, or the time budget."""
    interleaving: Literal["turns", "rounds"] | None = None
    """Whether the sides of a comparison took turns within each round, or ran whole rounds one by one."""
    cpus: list[int] | None = None
    """Null when the runner was not pinned."""
    clocks_held: Literal["cpufreq", "fixed-performance"] | None = None
    ceilings: list[ClockCeiling] = []
    """Of all the device's CPUs, also those that a pinned runner did not use."""


class SustainedPoint(Reading):
    """A slice of a sustained run. `time_s` is its end, counted from the start of that run."""

    median_us: float
