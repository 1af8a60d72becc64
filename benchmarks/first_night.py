"""How often a 5% step that comes with a new model file is reported on its first night. Real runs.

    python -m benchmarks.first_night [--quick]

Each trial is a history of its own, on this machine: a short night of a chain of 20 equal layers, then a
night of one of 21, with one thread and a budget of 5 s. In the first trials, a third night brings a new
file with the same 21 layers, which must not be reported. No trial is run again or left out.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx

from benchmarks.comparisons import _chain
from benchmarks.rows import Row, main, rate
from opfarm.api.farm import Farm
from opfarm.sweeps.report import SweepReport

TRIALS, QUICK_TRIALS, THIRD_NIGHTS = 100, 2, 20
LAYERS = 20
_RUN = "{runner: native, threads: 1, level: 'off', budget: %ds, max_wait: 0s}"


def run(quick: bool) -> list[Row]:
    count = QUICK_TRIALS if quick else TRIALS
    with tempfile.TemporaryDirectory() as folder, Farm(Path(folder, "home")) as farm:
        trials = [_trial(farm, Path(folder), number) for number in range(count)]
    first, same = [nights[0] for nights in trials], [nights[2] for nights in trials[:THIRD_NIGHTS]]
    found, false = sum(_is_reported(nights[1]) for nights in trials), sum(map(_is_reported, same))
    return [
        Row(
            "A 5% step that comes with a new model file is reported on its first night",
            rate(found, count),
            "at least 90%",
            found / count >= 0.9,
            f"{count} trials, on a model of {median(r.cells[0].latency_us or 0 for r in first):.0f} µs",
        ),
        Row(
            "A new model file with the same work is reported",
            rate(false, len(same)),
            detail=f"{len(same)} trials",
        ),
    ]


def _trial(farm: Farm, folder: Path, number: int) -> list[SweepReport]:
    sweep, reports = folder / "nightly.yaml", []
    nights = [(LAYERS, 1), *[(LAYERS + 1, 5)] * (2 if number < THIRD_NIGHTS else 1)]
    for night, (layers, budget_s) in enumerate(nights):
        sweep.write_text(f"models: {{name: chain{number}, file: chain.onnx}}\nrun: {_RUN % budget_s}\n")
        model = onnx.load(_chain(folder, layers))
        model.model_version = night
        onnx.save(model, folder / "chain.onnx")
        reports.append(farm.sweeps.run(sweep))
        print(f"Trial {number + 1}, night {night + 1}: {reports[-1].headline}", file=sys.stderr)
    return reports


def _is_reported(report: SweepReport) -> bool:
    """A step that is put down to the device has not been found."""
    return any(one.kind == "latency" and one.cause != "device" for one in report.regressions)


if __name__ == "__main__":
    sys.exit(main(run))
