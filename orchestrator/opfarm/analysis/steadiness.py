"""Whether latency held still within a round, and how it moved over a sustained run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opfarm.analysis.conditions import merge_readings
from opfarm.analysis.latency import percentiles
from opfarm_protocol.conditions import Reading, SustainedPoint

MIN_SAMPLES = 9
_TOLERANCE = 1.10


@dataclass(frozen=True)
class Drift:
    ratio: float
    """The median of the last third over that of the first."""
    flag: Literal["warming", "drifting"] | None


def drift_of(times: Sequence[float]) -> Drift | None:
    """Scatter is not drift: the ends must also lie clear of each other, with the middle between them."""
    if len(times) < MIN_SAMPLES or not 0 < min(times) < max(times):
        return None
    first, middle, last = (percentiles(third, [20, 50, 80]) for third in np.array_split(times, 3))
    ratio = float(last[1] / first[1])
    fast, slow = (first, last) if ratio > 1 else (last, first)
    moved = slow[1] > fast[1] * _TOLERANCE and slow[0] > fast[2]
    one_way = fast[1] / _TOLERANCE <= middle[1] <= slow[1] * _TOLERANCE
    return Drift(ratio, None if not (moved and one_way) else "drifting" if ratio > 1 else "warming")


def slice_run(
    times_us: Sequence[float], readings: Sequence[Reading], span_s: tuple[float, float], slices: int
) -> list[SustainedPoint]:
    """Cuts one process's inferences into equal stretches of time, which together fill `span_s`.

    A sample has no timestamp, so the times before it give its place. `readings` end where `span_s` does.
    """
    start_s, end_s = span_s
    ends = np.cumsum(times_us)
    if not len(ends) or ends[-1] <= 0:
        return []
    timed = [(r.time_s, r) for r in readings if r.time_s is not None]
    waiting = [(time_s - timed[-1][0] + end_s, reading) for time_s, reading in timed]
    cuts = np.searchsorted(ends, np.linspace(0, ends[-1], slices + 1)[1:], side="right")
    points, begun = [], 0
    for cut in sorted(set(map(int, cuts)) - {0}):
        time_s = start_s + (end_s - start_s) * float(ends[cut - 1] / ends[-1])
        due = [reading for at_s, reading in waiting if at_s <= time_s or cut == len(ends)]
        waiting = waiting[len(due) :]
        conditions = merge_readings(due).model_dump() | {"time_s": round(time_s, 2)}
        points.append(SustainedPoint(median_us=float(np.median(times_us[begun:cut])), **conditions))
        begun = cut
    return points
