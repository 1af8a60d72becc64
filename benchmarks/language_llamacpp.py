"""opfarm's llama.cpp runner beside `llama-bench`. Give a GGUF file, or else a seeded model is made."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.language import coverage_rows
from benchmarks.rig import rig
from benchmarks.rows import Row, main
from opfarm import Result
from opfarm.analysis.latency import ratio_interval
from tests import gguf_models
from tests.lab.programs import llama_cpp

WORKLOADS = {"prefill": (64, 1, 18), "decode": (1, 4, 18)}
"""The prompt, the decode steps, and how often they are repeated."""
_EDGE_S = 1
# The peak of a fresh process, which `ru_maxrss` would mix with its parent's.
_SUBMIT = """
import re, sys, opfarm
with opfarm.Farm(sys.argv[1]) as farm:
    farm.submit(sys.argv[2], prompt=1, decode=1)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run(quick: bool, model: Path | None = None) -> list[Row]:
    with rig() as lab:
        model = model or _seeded_model(lab.folder / "seeded.gguf")
        lab.farm.bundles.add("llama", llama_cpp())
        asked: dict[str, Any] = {
            "bundle": "llama",
            "threads": 1,
            "rounds": 1,
            "warmup": 0,
            "check_outputs": False,
        }
        generate = partial(lab.farm.run, model, options={"flash_attn": "on"}, **asked)
        generate(prompt=1, decode=1, iterations=1, level="off")  # Builds the runner, pushes the files.
        # The runner reads a copy too. Just after a converter has written a file, that one runs 2% slower.
        copy = shutil.copyfile(model, lab.folder / "copy.gguf")
        rows = [_rate_row(phase, generate, copy, 3 if quick else 8) for phase in WORKLOADS]
        rows += coverage_rows(
            [generate(prompt=64, decode=12, iterations=1) for _ in range(1 if quick else 5)]
        )
        return rows if quick else [*rows, _host_memory(lab.folder)]


def _rate_row(phase: str, generate: Callable[..., Result], model: Path, pairs: int) -> Row:
    name = f"{phase} rate, against `llama-bench`"
    times_ns = [_at_once(phase, generate, model) for _ in range(pairs)]
    if not all(own and other for own, other in times_ns):
        return Row(
            name, "not measured", "within 3%", detail="The model is too quick for their runs to overlap."
        )
    ours, theirs = ([statistics.mean(each) for each in side] for side in zip(*times_ns, strict=True))
    ratio = ratio_interval(ours, theirs)
    measured = f"{ratio.value:.3f}× ({ratio.ci95[0]:.3f}–{ratio.ci95[1]:.3f})"
    return Row(name, measured, "within 3%", abs(ratio.value - 1) <= 0.03, f"{pairs} pairs of processes")


def _at_once(phase: str, generate: Callable[..., Result], model: Path) -> list[list[int]]:
    """Both run at once on one core, so they share its noise. Only the time in which both ran counts."""
    prompt, decode, repetitions = WORKLOADS[phase]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        with ThreadPoolExecutor(1) as pool:
            counts = (prompt, 0) if phase == "prefill" else (0, decode)
            bench = pool.submit(_bench, model, *counts, repetitions * 4 // 3)
            result = generate(prompt=prompt, decode=decode, iterations=repetitions, level="off")
    finally:
        os.sched_setaffinity(0, cores)
    spool = next(Path(each.path) for each in result.artifacts if each.name == "round-1/records.jsonl")
    records = map(json.loads, spool.read_text().splitlines())
    made = [one for one in records if (one["kind"], one.get("phase")) == ("generation", "timed")]
    wholes_ns = [one["prefill_ns"] + one["decode_ns"] for one in made]
    ours = _spans(result.finished_at.timestamp(), wholes_ns, [one[f"{phase}_ns"] for one in made])
    sides = ours, bench.result()
    began = max(side[-1][0] for side in sides) + _EDGE_S
    ended = min(side[0][1] for side in sides) - _EDGE_S
    return [[ns for start, end, ns in side if began <= start and end <= ended] for side in sides]


def _spans(ended: float, wholes_ns: list[int], timed_ns: list[int]) -> list[tuple[float, float, int]]:
    """When each repetition began and ended, and what was timed of it. The last comes first."""
    marks = [ended - ns / 1e9 for ns in accumulate(reversed(wholes_ns), initial=0)]
    return list(zip(marks[1:], marks, reversed(timed_ns), strict=False))


def _bench(model: Path, prompt: int, decode: int, repetitions: int) -> list[tuple[float, float, int]]:
    counts = ["-p", str(prompt), "-n", str(decode), "-t", "1", "-r", str(repetitions)]
    # Its default for flash attention has not always been the library's.
    command = [llama_cpp() / "bin/llama-bench", "-m", model, "-o", "jsonl", "-fa", "1", *counts]
    # In a session of its own, as the runner is, so that Linux gives them equal shares.
    done = subprocess.run(command, capture_output=True, check=True, start_new_session=True)
    samples_ns = json.loads(done.stdout)["samples_ns"]
    return _spans(time.time(), samples_ns, samples_ns)


def _seeded_model(path: Path) -> Path:
    """Wide enough for its ops, and not the loop around them, to take the time."""
    wider = 8
    grown = {64: 64 * wider, 32: 32 * wider, 128: 128 * wider * 2, 256: 256}
    random = np.random.default_rng(0)
    tensors = {
        name: random.normal(each.ndim == 1, 0.02, [grown[size] for size in each.shape]).astype("<f4")
        for name, each in gguf_models.weights().items()
    }
    sizes = {"embedding_length": grown[64], "feed_forward_length": grown[128]}
    sizes |= {"attention.head_count": 2 * wider, "attention.head_count_kv": wider}
    return gguf_models.write(
        path, gguf_models.METADATA | {f"llama.{k}": v for k, v in sizes.items()}, tensors
    )


def _host_memory(folder: Path) -> Row:
    large = gguf_models.write(folder / "large.gguf", tensors={"token_embd.weight": (250_000, 4096)})
    done = subprocess.run(
        [sys.executable, "-c", _SUBMIT, folder / "large", large], capture_output=True, check=True
    )
    peak_mb = int(done.stdout) * 1024 / 1e6
    return Row(
        "the host's memory as it takes in a 4 GB model", f"{peak_mb:.0f} MB", "< 300 MB", peak_mb < 300
    )


if __name__ == "__main__":
    given = next((word for word in sys.argv if word.endswith(".gguf")), None)
    sys.argv = [word for word in sys.argv if word != given]
    sys.exit(main(partial(run, model=Path(given) if given else None)))
