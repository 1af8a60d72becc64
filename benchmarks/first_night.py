"""How often a 5% step that comes with a new model file is reported on its first night. Real runs.

    python -m benchmarks.first_night [--quick]

Each trial is a history of its own, on this machine: a night of a chain of 20 equal layers, then a night of
one of 21. A third night brings a new file with the same 21 layers, which must not be reported. Every job has
one thread and a budget of 5 s. No trial is run again or left out.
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

TRIALS, QUICK_TRIALS = 100, 2
LAYERS = 20
_RUN = "{runner: native, threads: 1, level: 'off', budget: 5s, max_wait: 0s}"


def run(quick: bool) -> list[Row]:
    count = QUICK_TRIALS if quick else TRIALS
    with tempfile.TemporaryDirectory() as folder, Farm(Path(folder, "home")) as farm:
        first, heavier, same = zip(*(_trial(farm, Path(folder), n) for n in range(count)), strict=True)
    found, false = (sum(map(_is_reported, nights)) for nights in (heavier, same))
    return [
        Row(
            "A 5% step that comes with a new model file is reported on its first night",
            rate(found, count),
            "at least 90%",
            found / count >= 0.9,
            f"{count} trials, on a model of {median(r.cells[0].latency_us or 0 for r in first):.0f} µs",
        ),
        Row("A new model file with the same work is reported", rate(false, count), detail=f"{count} trials"),
    ]


def _trial(farm: Farm, folder: Path, number: int) -> list[SweepReport]:
    sweep, reports = folder / "nightly.yaml", []
    sweep.write_text(f"models: {{name: chain{number}, file: chain.onnx}}\nrun: {_RUN}\n")
    for night, layers in enumerate((LAYERS, LAYERS + 1, LAYERS + 1)):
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
