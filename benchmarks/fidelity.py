"""Whether opfarm disturbs what it measures: its median beside a bare C loop's, on the same library."""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.rig import in_turns, rig
from benchmarks.rows import Row, main
from opfarm.analysis.latency import ratio_interval
from tests import networks

_ROWS, _COLUMNS = 1024, 256
"""The weights fit a core's own cache. In a shared one, a virtual machine's neighbours would be timed."""
_WARMUP, _ITERATIONS = 20, 1000
"""Over a second, so that conditions are sampled beside the runner."""
_RUNNERS = ("native", "python")
_TURNS, _MOST_TURNS, _WIDEST_INTERVAL = 60, 240, 0.02
"""A noisy machine needs more turns to show 2%. Only the intervals' width ends the run, never their place."""


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        board = lab.add_sensed_board("board")
        model = networks.classifier(lab.folder / "model.onnx", batch=_ROWS, width=_COLUMNS)
        source = Path(__file__).with_name("bare_loop.c")
        subprocess.run(["gcc", "-std=gnu11", "-O2", "-o", lab.folder / "bare", source, "-ldl"], check=True)
        board.shell("cat > bare && chmod +x bare", (lab.folder / "bare").read_bytes())
        lab.up()

        def reported(runner: Any) -> float:
            options: dict[str, Any] = {
                "rounds": 1,
                "warmup": _WARMUP,
                "iterations": _ITERATIONS,
                "threads": 1,
            }
            result = lab.farm.run(model, device="board", runner=runner, level="off", **options)
            assert result.latency_us and result.latency_us.median and result.conditions
            return result.latency_us.median

        def bare() -> float:
            files = " ".join(
                f".opfarm/cache/*/{n}" for n in ("lib/libonnxruntime.so", "model.onnx", "input-0.bin")
            )
            times = board.shell(
                f"ORT_DISABLE_TELEMETRY=1 ./bare {files} {_ROWS} {_COLUMNS} {_WARMUP} {_ITERATIONS}"
            )
            return statistics.median(map(int, times.split())) / 1000

        ways = {"native": partial(reported, "native"), "bare": bare, "python": partial(reported, "python")}
        times_us = in_turns(6 if quick else _TURNS, ways)
        while not quick and len(times_us["bare"]) < _MOST_TURNS and not _precise(times_us):
            times_us = {way: times_us[way] + more for way, more in in_turns(_TURNS, ways).items()}
    return [_row(runner, times_us) for runner in _RUNNERS]


def _excess(runner: str, times_us: dict[str, list[float]]) -> tuple[float, float, float]:
    """The share by which the runner's median passes the bare loop's, and the ends of its interval."""
    ratio = ratio_interval(times_us["bare"], times_us[runner])
    assert ratio and ratio.ci95
    return ratio.value - 1, ratio.ci95[0] - 1, ratio.ci95[1] - 1


def _precise(times_us: dict[str, list[float]]) -> bool:
    excesses = (_excess(runner, times_us) for runner in _RUNNERS)
    return all(high - low <= _WIDEST_INTERVAL for _, low, high in excesses)


def _row(runner: str, times_us: dict[str, list[float]]) -> Row:
    excess, low, high = _excess(runner, times_us)
    bare_us = times_us["bare"]
    model_ms = statistics.median(bare_us) / 1000
    detail = f"95% interval {low:+.1%} to {high:+.1%}, {len(bare_us)} turns of a {model_ms:.2f} ms model"
    name = f"Reported median against a bare C loop, {runner} runner"
    return Row(name, f"{excess:+.1%}", "within 2%", abs(excess) <= 0.02, detail)


if __name__ == "__main__":
    sys.exit(main(run))
