"""opfarm's llama.cpp runner beside `llama-bench`. Give a GGUF file, or else a seeded model is made."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.language import coverage_rows
from benchmarks.one_core import MOST_REPETITIONS, at_once, middles, outlasting, rate_ratios, rate_row
from benchmarks.rig import rig
from benchmarks.rows import Row, main
from opfarm import Result
from tests import gguf_models
from tests.lab.programs import llama_cpp

_WORKLOADS = {"prefill": (64, 1), "decode": (1, 4)}
"""The prompt and the decode steps."""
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
        # The runner's own copy: where a file lies in memory changes its rates by several percent.
        (copy,) = lab.folder.glob("home/device/cache/*/*.gguf")
        rows = [_rate_row(phase, generate, copy, 3 if quick else 8) for phase in _WORKLOADS]
        rows += coverage_rows(
            [generate(prompt=64, decode=12, iterations=1) for _ in range(1 if quick else 25)]
        )
        return rows if quick else [*rows, _host_memory(lab.folder)]


def _rate_row(phase: str, generate: Callable[..., Result], model: Path, pairs: int) -> Row:
    ratios = [_ratios_at_once(phase, generate, model) for _ in range(pairs)]
    name = f"{phase} rate, against `llama-bench`"
    return rate_row(name, ratios, "within 3%", lambda ratio: abs(ratio - 1) <= 0.03)


def _ratios_at_once(phase: str, generate: Callable[..., Result], model: Path) -> list[float]:
    prompt, decode = _WORKLOADS[phase]
    # Its decode test has no prompt, and a step on an empty cache is slower than the others.
    counts = ["-p", prompt, "-n", 0] if phase == "prefill" else ["-p", 0, "-d", prompt, "-n", decode]
    ours = partial(generate, prompt=prompt, decode=decode, iterations=MOST_REPETITIONS, level="off")
    result, theirs = at_once(ours, partial(_bench, model, counts))
    return rate_ratios(result, phase, *theirs)


def _bench(model: Path, counts: list[object]) -> tuple[list[float], list[int]]:
    # Its default for flash attention has not always been the library's.
    words = ["-m", model, "-o", "jsonl", "-fa", 1, "-t", 1, "-r", outlasting(MOST_REPETITIONS), *counts]
    command = [llama_cpp() / "bin/llama-bench", *map(str, words)]
    done = subprocess.run(command, capture_output=True, check=True, start_new_session=True)
    samples_ns = json.loads(done.stdout)["samples_ns"]
    return middles(time.time(), samples_ns), samples_ns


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
