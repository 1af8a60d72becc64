"""opfarm and another program generate at the same time on one core, so that they share its noise."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

from benchmarks.rows import Row
from opfarm import Result
from opfarm.analysis.latency import ratio_interval
from opfarm.analysis.steadiness import MIN_SAMPLES

T = TypeVar("T")
MOST_REPETITIONS = MIN_SAMPLES - 1
"""Too few to show a drift, so that the round is not run again and the job ends with it."""


def at_once(ours: Callable[[], Result], theirs: Callable[[], T]) -> tuple[Result, T]:
    """Theirs needs a session of its own, as the runner has, for Linux to give them equal shares."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(theirs)
            result = ours()
    finally:
        os.sched_setaffinity(0, cores)
    return result, other.result()


def outlasting(repetitions: int) -> int:
    """How many the other program needs, so that ours never runs alone."""
    return repetitions * 7 // 4


def rate_ratios(
    result: Result, phase: str, their_moments: Sequence[float], their_times_ns: Sequence[int]
) -> list[float]:
    """Each of our rates against theirs of that moment. The first and last of either may have run alone."""
    assert len(result.rounds) == 1
    spool = next(Path(each.path) for each in result.artifacts if each.name == "round-1/records.jsonl")
    records = map(json.loads, spool.read_text().splitlines())
    made = [one for one in records if (one["kind"], one.get("phase")) == ("generation", "timed")]
    moments = middles(result.finished_at.timestamp(), [one["prefill_ns"] + one["decode_ns"] for one in made])
    return [
        float(np.interp(moment, their_moments, their_times_ns)) / one[f"{phase}_ns"]
        for moment, one in zip(moments[1:-1], made[1:-1], strict=True)
        if their_moments[1] <= moment <= their_moments[-2]
    ]


def rate_row(
    name: str, ratios_by_pair: Sequence[Sequence[float]], target: str, meets: Callable[[float], bool]
) -> Row:
    if not all(ratios_by_pair):
        return Row(name, "not measured", target, detail="The model is too quick for their runs to overlap.")
    pairs = len(ratios_by_pair)
    ratio = ratio_interval([1] * pairs, [median(ratios) for ratios in ratios_by_pair])
    measured = f"{ratio.value:.3f}× ({ratio.ci95[0]:.3f}–{ratio.ci95[1]:.3f})"
    return Row(name, measured, target, meets(ratio.value), f"{pairs} pairs of processes")


def middles(ended: float, times_ns: Sequence[int]) -> list[float]:
    """When each of some back-to-back repetitions was half done."""
    times_s = np.array(times_ns) / 1e9
    return list(ended - times_s.sum() + times_s.cumsum() - times_s / 2)
