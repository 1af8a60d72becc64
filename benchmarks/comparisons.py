"""How often `opfarm compare` gets the verdict right in 5 s, and whether taking turns moves a median.

    python -m benchmarks.comparisons [--quick] [--trials N] [--rows same heavier alone] [--machine idle busy]

Each trial is one real `farm.compare` on this machine, under the product's own stopping rule and margin:

    opfarm compare A B --runner native --threads 1 --level off --no-check-outputs --budget 5 --max-wait 0

The model takes about 1 ms. The busy machine has a neighbour for each core, which multiplies matrices and
rests, each for 20 to 400 ms at random. No trial is run again or left out. Run nothing else beside it.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import helper

from benchmarks.rows import Row, markdown_table, rate
from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.latency import ratio_interval
from opfarm.api.farm import Farm
from opfarm.api.options import RunOptions

TRIALS, QUICK_TRIALS = 100, 4
ROWS, MACHINES = ("same", "heavier", "alone"), ("idle", "busy")
LAYERS, HEAVIER_LAYERS = 20, 21
OPTIONS = RunOptions(runner="native", threads=1, level="off", check_outputs=False, max_wait_s=0)
BUDGET_S = 5
_WIDTH = 128
_SPELL_S = (0.02, 0.4)


def run(
    quick: bool, trials: int | None = None, rows: Sequence[str] = ROWS, machines: Sequence[str] = MACHINES
) -> list[Row]:
    trials = trials or (QUICK_TRIALS if quick else TRIALS)
    found = []
    with tempfile.TemporaryDirectory() as folder, Farm(Path(folder, "home")) as farm:
        model, heavy = (_chain(Path(folder), layers) for layers in (LAYERS, HEAVIER_LAYERS))
        farm.compare(model, heavy, **OPTIONS | RunOptions(rounds=1))  # Builds the runner, pushes the files.
        for machine in machines:
            with _neighbours(os.cpu_count() or 1 if machine == "busy" else 0):
                if "same" in rows:
                    found += _same_rows(_trials(farm, model, model, trials), machine)
                if "heavier" in rows:
                    found.append(_heavier_row(_trials(farm, model, heavy, trials), machine))
        if "alone" in rows:
            found += [row for threads in (1, 2) for row in _alone_rows(farm, model, threads, trials)]
    return found


def _trials(farm: Farm, a: Path, b: Path, count: int) -> list[Comparison]:
    made = []
    for done in range(1, count + 1):
        made.append(farm.compare(a, b, **OPTIONS | RunOptions(budget_s=BUDGET_S)))
        print(f"{done}/{count}: {made[-1].headline}", file=sys.stderr)
    return made


def _same_rows(trials: list[Comparison], machine: str) -> list[Row]:
    count, name = len(trials), f"A model against itself, {machine},"
    same = sum(made.verdict == "no_change" for made in trials)
    false = sum(made.verdict in ("slower", "faster") for made in trials)
    return [
        Row(
            f"{name} is called unchanged",
            rate(same, count),
            "at least 90%",
            same / count >= 0.9,
            _detail(trials),
        ),
        Row(f"{name} is called slower or faster", rate(false, count), "at most 5%", false / count <= 0.05),
    ]


def _heavier_row(trials: list[Comparison], machine: str) -> Row:
    slower, count = sum(made.verdict == "slower" for made in trials), len(trials)
    name = f"A model with 5% more work, {machine}, is called slower"
    return Row(name, rate(slower, count), "at least 90%", slower / count >= 0.9, _detail(trials))


def _alone_rows(farm: Farm, model: Path, threads: int, trials: int) -> Iterator[Row]:
    """A trial is one round alone and one in turns, back to back, so that both meet the same machine."""
    options = OPTIONS | RunOptions(threads=threads, rounds=1)
    alone, together = [], []
    for _ in range(trials):
        latency = farm.run(model, **options).latency_us
        assert latency and latency.median
        alone.append(latency.median)
        together.append(farm.compare(model, model, **options))
    for letter, sides in (("A", [made.a for made in together]), ("B", [made.b for made in together])):
        ratio = ratio_interval(alone, [side.latency_us or 0 for side in sides])
        assert ratio
        interval = f" ({ratio.ci95[0] - 1:+.1%} to {ratio.ci95[1] - 1:+.1%})" if ratio.ci95 else ""
        yield Row(
            f"Side {letter}'s median against the model alone, with --threads {threads}",
            f"{ratio.value - 1:+.1%}{interval}",
            "within 2%",
            abs(ratio.value - 1) <= 0.02,
            f"{trials} trials. Median alone: {median(alone):.0f} µs",
        )


def _detail(trials: list[Comparison]) -> str:
    verdicts = Counter(made.verdict.replace("_", " ") for made in trials)
    return (
        f"{len(trials)} trials: {', '.join(f'{count} {name}' for name, count in verdicts.most_common())}."
        f" Medians: ratio {median(made.ratio or 0 for made in trials):.3f},"
        f" {median(len(made.a.round_medians_us) for made in trials):g} pairs of rounds,"
        f" A {median(made.a.latency_us or 0 for made in trials):.0f} µs"
    )


@contextmanager
def _neighbours(count: int) -> Iterator[None]:
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=_work_in_bursts, args=(seed,), daemon=True) for seed in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def _work_in_bursts(seed: int) -> None:
    random, parent = np.random.default_rng(seed), os.getppid()
    matrix = random.standard_normal((256, 256), np.float32)
    while os.getppid() == parent:
        end = time.monotonic() + random.uniform(*_SPELL_S)
        while time.monotonic() < end:
            np.einsum("ij,jk", matrix, matrix)  # On one thread, which `@` is not.
        time.sleep(random.uniform(*_SPELL_S))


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


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_TRIALS} trials a row, not {TRIALS}")
    parser.add_argument("--trials", type=int, help="this many trials a row")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--machine", nargs="+", choices=MACHINES, default=MACHINES)
    given = parser.parse_args()
    rows = run(given.quick, given.trials, given.rows, given.machine)
    print(markdown_table(rows))
    return int(any(row.met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
