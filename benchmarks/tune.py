"""`opfarm tune` against trying every setting, on this machine.

    python -m benchmarks.tune [--quick]

First `tune` runs with its defaults. Then every combination of the settings that it could choose from is
measured as a user would, by `opfarm run` with its defaults. The fastest of many noisy figures is too low, so
the three that seemed fastest are each interleaved with the choice of `tune` on fresh rounds, and the worst
of those ratios is the figure. That judging counts for neither time. `--quick` holds the thread pool's options
fixed. That leaves a third of the settings but the same confirmation, so its time is shown and not judged.
Run nothing else beside it.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.rows import Row, main
from opfarm.api.farm import Farm
from opfarm.comparing.tuning_report import flags_of
from opfarm.comparing.tuning_space import DeviceSpace, Settings, every_setting
from opfarm.runtimes.tuning import tunables_of
from opfarm.scheduling.request import RunRequest

WITHIN, SHARE = 1.03, 1 / 3
_RIVALS, _JUDGING_S = 3, 8
_CHANNELS, _SIZE, _BLOCKS = 3, 128, 6


def run(quick: bool) -> list[Row]:
    held = {"session.intra_op.allow_spinning": "1", "session.dynamic_block_base": "0"} if quick else {}
    with tempfile.TemporaryDirectory() as folder, Farm(Path(folder, "home")) as farm:
        model = convolutions(Path(folder, "model.onnx"))
        first = farm.run(model, rounds=1)  # Neither side pays for fetching the libraries.
        facts = farm.devices.show("local").facts
        assert facts and first.runtime.backend
        request = RunRequest(model, options=held)
        space = DeviceSpace(tunables_of(first.runtime.name), facts, request, first.runtime.backend)
        settings = every_setting(space)

        started = time.perf_counter()
        tuned = farm.tune(model, options=held)
        tuning_s = time.perf_counter() - started
        print(tuned.headline, *tuned.flags, file=sys.stderr)

        started = time.perf_counter()
        medians = [(_median_us(farm, model, each, held), each) for each in settings]
        trying_s = time.perf_counter() - started

        rivals = [each for _, each in sorted(medians, key=lambda pair: pair[0])[: 1 if quick else _RIVALS]]
        ratio, best = max(
            ((_ratio(farm, model, tuned.best, rival, held), rival) for rival in rivals),
            key=lambda pair: pair[0],
        )
    return [
        Row(
            "`tune`'s choice, against the best of every setting",
            f"{ratio:.3f}×",
            f"≤ {WITHIN}×",
            ratio <= WITHIN,
            f"{_name(tuned.best)} ({tuned.ratio:.3f}× the default), against {_name(best)}",
        ),
        Row(
            "`tune`'s time, against trying every setting",
            f"{tuning_s / trying_s:.2f}×",
            f"≤ {SHARE:.2f}×",
            None if quick else tuning_s <= SHARE * trying_s,
            f"{tuning_s:.0f} s for {len(tuned.tried)} settings, against {trying_s:.0f} s for {len(settings)}",
        ),
    ]


def convolutions(path: Path) -> Path:
    """A filter for images. It was chosen because its few channels make the default settings not the best."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for at in range(_BLOCKS):
        values = random.normal(0, 0.03, (_CHANNELS, _CHANNELS, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"w{at}"))
        nodes += [
            helper.make_node("Conv", [f"x{at}", f"w{at}"], [f"c{at}"], pads=[1] * 4),
            helper.make_node("Add", [f"c{at}", f"x{at}"], [f"a{at}"]),
            helper.make_node("Relu", [f"a{at}"], [f"x{at + 1}"]),
        ]
    shape = [1, _CHANNELS, _SIZE, _SIZE]
    given, made = (
        helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, shape) for at in (0, _BLOCKS)
    )
    graph = helper.make_graph(nodes, "convolutions", [given], [made], weights)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def _median_us(farm: Farm, model: Path, settings: Settings, held: dict[str, str]) -> float:
    keywords: dict[str, Any] = {key: value for key, value in settings.items() if "." not in key}
    options = {key.removeprefix("option."): value for key, value in settings.items() if "." in key}
    result = farm.run(model, options=options | held, **keywords)
    median_us = result.latency_us.median if result.latency_us and not result.wrong_outputs else None
    print(f"{_name(settings)}: {median_us} µs", file=sys.stderr)
    return median_us or float("inf")


def _ratio(farm: Farm, model: Path, chosen: Settings, rival: Settings, held: dict[str, str]) -> float:
    if chosen == rival:
        return 1.0
    vary = {key: (rival.get(key), chosen.get(key)) for key in {*chosen, *rival}}
    return farm.compare(model, vary=vary, options=held, level="off", budget_s=_JUDGING_S).ratio or float(
        "inf"
    )


def _name(settings: Settings) -> str:
    return " ".join(flags_of(settings)) or "the default"


if __name__ == "__main__":
    sys.exit(main(run))
