"""The share of a device's time in which a runner runs, with a queue of jobs and the default checks on."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.rig import Rig, rig
from benchmarks.rows import Row, main
from opfarm import Result
from tests import networks

# `max_wait_s` is as by default for an idle device, which the rig turns off.
_JOB: dict[str, Any] = {"runner": "native", "threads": 1, "rounds": 5, "max_wait_s": 3}
_LEAST_SHARES = {0: 0.93, 0.02: 0.88}
"""By round trip."""


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        cables = lab.add_sensed_links()
        lab.up()
        model = networks.classifier(lab.folder / "wide.onnx", batch=64, width=1024)
        rows = []
        for device, cable in cables.items():
            lab.farm.run(model, device=device, rounds=1, runner="native")
            for cable.round_trip_s, least in _LEAST_SHARES.items():
                share, detail = _queue(lab, model, {**_JOB, "device": device}, 2 if quick else 8)
                link = f"a {cable.round_trip_s * 1e3:.0f} ms round trip" if cable.round_trip_s else "loopback"
                name = f"Busy share with jobs of five rounds and a profiled pass, over {device}, {link}"
                rows.append(Row(name, f"{share:.1%}", f"≥ {least:.0%}", share >= least, detail))
        return rows


def _queue(lab: Rig, model: Path, options: dict[str, Any], count: int) -> tuple[float, str]:
    """The share of the time in which a runner ran. A profiled pass counts only its load and inferences."""
    first, *rest = lab.farm.jobs.wait_all([lab.farm.submit(model, **options) for _ in range(count + 1)])
    ends_s = [max(_times_s("".join(_of_each_round(result, "conditions")))) for result in (first, rest[-1])]
    span_s = ends_s[1] - ends_s[0]
    timed = [_runner_s(text) for result in rest for text in _of_each_round(result, "conditions")]
    profiled = [_model_s(text) for result in rest for text in _of_each_round(result, "profile/records.jsonl")]
    busy_s, rounds = sum(timed) + sum(profiled), len(timed) + len(profiled)
    model_s = sum(_model_s(text) for result in rest for text in _of_each_round(result, "records.jsonl"))
    detail = (
        f"{count} jobs of {busy_s / count:.2f} s in {rounds} rounds, "
        f"{(span_s - busy_s) / rounds * 1e3:.0f} ms from one runner to the next; "
        f"loading and inference alone are {model_s / span_s:.1%}"
    )
    return busy_s / span_s, detail


def _of_each_round(result: Result, name: str) -> list[str]:
    return [Path(found.path or "").read_text() for found in result.artifacts if found.name.endswith(name)]


def _times_s(conditions: str) -> list[float]:
    """The device notes its uptime just before the runner starts, and just after it has ended."""
    return [float(line.split()[1]) for line in conditions.splitlines() if line.startswith("at ")]


def _runner_s(conditions: str) -> float:
    return max(_times_s(conditions)) - min(_times_s(conditions))


def _model_s(spool: str) -> float:
    records = map(json.loads, spool.splitlines())
    return float(sum(record.get("time_ns", 0) + sum(record.get("times_ns", [])) for record in records)) / 1e9


if __name__ == "__main__":
    sys.exit(main(run))
