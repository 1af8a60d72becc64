"""The round trips that a device waits for: how much longer more rounds, or jobs, take over a slower link."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.overhead import ITERATIONS
from benchmarks.rig import Rig, rig, side_by_side
from benchmarks.rows import Row, main
from tests import networks
from tests.lab.relay import Relay

_ADDED_S = 0.1
_FEW, _MANY = 2, 12


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        cables = lab.add_sensed_links()
        lab.up()
        # Its warm-up takes the whole 150 ms, so a round outlasts a round trip, as a real model's does.
        model = networks.classifier(lab.folder / "wide.onnx", batch=64, width=1024)
        tiny = networks.classifier(lab.folder / "tiny.onnx")
        rows = []
        for device, cable in cables.items():
            given = partial(_queue_s, lab, tiny, device, 0)
            chosen = partial(_queue_s, lab, model, device, None)
            for what, work, most in (
                ("round", partial(given, 1), 1),
                ("queued job of two rounds whose counts are given", partial(given, rounds=2), 3),
                ("queued job of two rounds whose warm-up is left open", partial(chosen, rounds=2), 3),
            ):
                trips = _round_trips(cable, work, 1 if quick else 3)
                name = f"Round trips that the device waits for, per {what}, over {device}"
                rows.append(Row(name, f"{trips:.2f}", f"≤ {most}", trips <= most))
        return rows


def _queue_s(lab: Rig, model: Path, device: str, warmup: int | None, jobs: int, rounds: int) -> float:
    """Behind one more job, which logs in."""
    submit = partial(lab.farm.submit, model, device=device, runner="native", level="off", threads=1)
    queued = [submit(warmup=warmup, iterations=ITERATIONS, rounds=count) for count in (1, *[rounds] * jobs)]
    first, *_, last = results = lab.farm.jobs.wait_all(queued)
    assert all(result.status == "succeeded" for result in results)
    return (last.finished_at - first.finished_at).total_seconds()


def _round_trips(cable: Relay, work: Callable[[int], float], trials: int) -> float:
    def more_s(round_trip_s: float) -> float:
        cable.round_trip_s = round_trip_s
        return work(_MANY) - work(_FEW)

    taken = side_by_side(trials, {"near": partial(more_s, 0), "far": partial(more_s, _ADDED_S)})
    return (taken["far"] - taken["near"]) / _ADDED_S / (_MANY - _FEW)


if __name__ == "__main__":
    sys.exit(main(run))
