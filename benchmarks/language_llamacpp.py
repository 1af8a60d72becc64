"""opfarm's llama.cpp runner beside `llama-bench`. Give a GGUF file, or else a seeded model is made."""

import json
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rig import rig
from benchmarks.rows import Row, main
from opfarm.analysis.latency import ratio_interval
from tests import gguf_models
from tests.lab.programs import llama_cpp

PROMPT, DECODE = 64, 12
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
        asked: dict[str, Any] = {"bundle": "llama", "prompt": PROMPT, "decode": DECODE, "threads": 1}
        asked |= {"rounds": 1, "iterations": 1, "warmup": 0, "check_outputs": False}
        generate = partial(lab.farm.run, model, options={"flash_attn": "on"}, **asked)
        rates: dict[str, list[tuple[float, float]]] = {"prefill": [], "decode": []}
        for _ in range(3 if quick else 25):
            decode = _bench(model, 0, DECODE, PROMPT)
            made = generate(level="off").generation
            rates["decode"].append((decode, made.decode_tokens_per_s.median))
            rates["prefill"].append((_bench(model, PROMPT, 0, 0), made.prefill_tokens_per_s.median))
        rows = [_rate_row(phase, pairs) for phase, pairs in rates.items()]
        result = generate()
        wholes_us = {"prefill": result.generation.first_token_us.median, "decode": result.latency_us.median}
        for phase, whole_us in wholes_us.items():
            share = sum(op.time_us for op in result.ops if op.phase == phase) / whole_us
            rows.append(Row(f"op times of {phase}, of its time", f"{share:.0%}", "≥ 90%", share >= 0.9))
        return rows if quick else [*rows, _host_memory(lab.folder)]


def _rate_row(phase: str, pairs: list[tuple[float, float]]) -> Row:
    theirs, ours = zip(*pairs, strict=True)
    ratio = ratio_interval(theirs, ours)
    return Row(
        f"{phase} rate, against `llama-bench`",
        f"{ratio.value:.3f}× ({ratio.ci95[0]:.3f}–{ratio.ci95[1]:.3f})",
        "within 3%",
        abs(ratio.value - 1) <= 0.03,
        f"{len(pairs)} pairs of processes, {statistics.median(ours):.1f} tokens/s on one thread",
    )


def _bench(model: Path, prompt: int, decode: int, depth: int) -> float:
    counts = ["-p", str(prompt), "-n", str(decode), "-d", str(depth), "-t", "1", "-r", "1"]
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
