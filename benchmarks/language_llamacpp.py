"""opfarm's llama.cpp runner beside `llama-bench`. Give a GGUF file, or else a seeded model is made."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.language import coverage_rows
from benchmarks.rig import in_turns, rig
from benchmarks.rows import Row, main
from opfarm import Result
from opfarm.analysis.latency import ratio_interval
from tests import gguf_models
from tests.lab.programs import llama_cpp

_WORKLOADS = {"prefill": (64, 1), "decode": (1, 4)}
"""The prompt and the decode steps."""
_REPETITIONS = 2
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
            "warmup": 1,
            "check_outputs": False,
        }
        generate = partial(lab.farm.run, model, options={"flash_attn": "on"}, **asked)
        generate(prompt=1, decode=1, iterations=1, level="off")  # Builds the runner, pushes the files.
        rows = [_rate_row(phase, generate, model, 6 if quick else 120) for phase in _WORKLOADS]
        rows += coverage_rows(
            [generate(prompt=64, decode=12, iterations=1) for _ in range(1 if quick else 5)]
        )
        return rows if quick else [*rows, _host_memory(lab.folder)]


def _rate_row(phase: str, generate: Callable[..., Result], model: Path, pairs: int) -> Row:
    """Short fresh processes in ABBA order: this machine's speed changes from one second to the next."""
    prompt, decode = _WORKLOADS[phase]

    def reported() -> float:
        made = generate(prompt=prompt, decode=decode, iterations=_REPETITIONS, level="off").generation
        return getattr(made, f"{phase}_tokens_per_s").median

    counts = (prompt, 0) if phase == "prefill" else (0, decode)
    rates = in_turns(pairs, {"ours": reported, "theirs": partial(_bench, model, *counts)})
    ratio = ratio_interval(rates["theirs"], rates["ours"])
    return Row(
        f"{phase} rate, against `llama-bench`",
        f"{ratio.value:.3f}× ({ratio.ci95[0]:.3f}–{ratio.ci95[1]:.3f})",
        "within 3%",
        abs(ratio.value - 1) <= 0.03,
        f"{pairs} pairs of processes, {statistics.median(rates['ours']):,.1f} tokens/s on one thread",
    )


def _bench(model: Path, prompt: int, decode: int) -> float:
    """Its median rate, since that is what opfarm reports."""
    counts = ["-p", str(prompt), "-n", str(decode), "-t", "1", "-r", str(_REPETITIONS)]
    # Its default for flash attention has not always been the library's.
    command = [llama_cpp() / "bin/llama-bench", "-m", model, "-o", "jsonl", "-fa", "1", *counts]
    done = subprocess.run(command, capture_output=True, check=True)
    return statistics.median(json.loads(done.stdout)["samples_ts"])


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
