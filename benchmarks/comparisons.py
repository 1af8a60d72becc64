"""How often `opfarm compare` sees a difference that is not there, and one of 10% that is. Real runs.

    python -m benchmarks.comparisons [--quick]

Each trial is one `farm.compare` on this machine, under the product's own stopping rule and margin:

    opfarm compare A B --runner native --threads 1 --level off --no-check-outputs \\
        --warmup 10 --iterations 30 --budget 10 --max-wait 0

Rounds are shorter than by default, the budget is 10 s for a default of 30, and two farms share the trials at
once. That lets 200 trials end in about twenty minutes, and makes a difference harder to see. No trial is run
again or left out.
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import helper

from benchmarks.rows import Row, main, rate
from opfarm.analysis.comparison.model import Comparison
from opfarm.api.farm import Farm
from opfarm.api.options import RunOptions

TRIALS, QUICK_TRIALS = 100, 4
LAYERS, HEAVIER_LAYERS = 10, 11
OPTIONS = RunOptions(
    runner="native",
    threads=1,
    level="off",
    check_outputs=False,
    warmup=10,
    iterations=30,
    budget_s=10,
    max_wait_s=0,
)
_WIDTH = 128
_FARMS = 2


def run(quick: bool) -> list[Row]:
    with ProcessPoolExecutor(_FARMS) as pool:
        shares = pool.map(_trials, [(QUICK_TRIALS if quick else TRIALS) // _FARMS] * _FARMS)
        same, heavier = zip(*(pair for share in shares for pair in share), strict=True)
    return rows_of(list(same), list(heavier))


def _trials(count: int) -> list[tuple[Comparison, Comparison]]:
    """In turns, so that both kinds meet the same machine."""
    pairs = []
    with tempfile.TemporaryDirectory() as folder, Farm(Path(folder, "home")) as farm:
        model, heavy = (_chain(Path(folder), layers) for layers in (LAYERS, HEAVIER_LAYERS))
        farm.compare(model, heavy, **OPTIONS | RunOptions(rounds=1))  # Builds the runner, pushes the files.
        for done in range(1, count + 1):
            pairs.append((farm.compare(model, model, **OPTIONS), farm.compare(model, heavy, **OPTIONS)))
            print(f"{done}/{count}: {', '.join(made.verdict for made in pairs[-1])}", file=sys.stderr)
    return pairs


def rows_of(same: list[Comparison], heavier: list[Comparison]) -> list[Row]:
    false = sum(made.verdict in ("slower", "faster") for made in same)
    found = sum(made.verdict == "slower" for made in heavier)
    return [
        Row(
            "A model against itself is called slower or faster",
            rate(false, len(same)),
            "at most 5%",
            false / len(same) <= 0.05,
            _detail(same),
        ),
        Row(
            "A model with 10% more work is called slower",
            rate(found, len(heavier)),
            "at least 90%",
            found / len(heavier) >= 0.9,
            _detail(heavier),
        ),
    ]


def _detail(trials: list[Comparison]) -> str:
    verdicts = Counter(made.verdict.replace("_", " ") for made in trials)
    return (
        f"{len(trials)} trials: {', '.join(f'{count} {name}' for name, count in verdicts.most_common())}."
        f" Medians: ratio {median(made.ratio or 0 for made in trials):.3f},"
        f" {median(len(made.a.round_medians_us) for made in trials):g} pairs of rounds,"
        f" A {median(made.a.latency_us or 0 for made in trials):.0f} µs"
    )


def _chain(folder: Path, layers: int) -> Path:
    """Equal layers, so work goes by their number. An orthogonal weight keeps the values from denormals."""
    weight, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH)))
    nodes = [helper.make_node("MatMul", [f"h{n}", "w"], [f"h{n + 1}"], f"layer{n}") for n in range(layers)]
    first, last = (
        helper.make_tensor_value_info(f"h{n}", onnx.TensorProto.FLOAT, [_WIDTH, _WIDTH]) for n in (0, layers)
    )
    weights = [onnx.numpy_helper.from_array(weight.astype(np.float32), "w")]
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    path = folder / f"chain{layers}.onnx"
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), path)
    return path


if __name__ == "__main__":
    sys.exit(main(run))
