"""opfarm's llama.cpp runner beside `llama-bench`. Give a GGUF file, or else a seeded model is made."""

import json
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.language import coverage_rows
from benchmarks.rig import rig
from benchmarks.rows import Row, main
from opfarm import Result
from tests import gguf_models
from tests.lab.programs import llama_cpp

PROMPT, DECODE, REPETITIONS = 64, 2, 12
"""Many short repetitions, so that some of each program's meet no neighbour's work."""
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
        asked |= {"rounds": 1, "warmup": 0, "check_outputs": False}
        generate = partial(lab.farm.run, model, options={"flash_attn": "on"}, **asked)
        ours: dict[str, list[float]] = {"prefill": [], "decode": []}
        theirs: dict[str, list[float]] = {"prefill": [], "decode": []}
        for _ in range(2 if quick else 8):
            theirs["decode"] += _bench(model, 0, DECODE, PROMPT)
            for made in _generations(generate(level="off", iterations=REPETITIONS)):
                ours["prefill"].append(PROMPT * 1e9 / made["prefill_ns"])
                ours["decode"].append(DECODE * 1e9 / made["decode_ns"])
            theirs["prefill"] += _bench(model, PROMPT, 0, 0)
        rows = [_rate_row(phase, ours[phase], theirs[phase]) for phase in ours]
        rows += coverage_rows([generate(iterations=3) for _ in range(1 if quick else 5)])
        return rows if quick else [*rows, _host_memory(lab.folder)]


def _generations(result: Result) -> list[dict[str, Any]]:
    spool = next(Path(each.path) for each in result.artifacts if each.name == "round-1/records.jsonl")
    records = map(json.loads, spool.read_text().splitlines())
    return [record for record in records if (record["kind"], record.get("phase")) == ("generation", "timed")]


def _rate_row(phase: str, ours: list[float], theirs: list[float]) -> Row:
    """A shared machine only ever slows a repetition, so each program's fastest tenth stands for it."""
    own, other = (statistics.quantiles(rates, n=10)[-1] for rates in (ours, theirs))
    return Row(
        f"{phase} rate, against `llama-bench`",
        f"{own / other:.3f}×",
        "within 3%",
        abs(own / other - 1) <= 0.03,
        f"{own:.1f} tokens/s on one thread, the 90th percentile of {len(ours)} repetitions; "
        f"by their medians {statistics.median(ours) / statistics.median(theirs):.3f}×",
    )


def _bench(model: Path, prompt: int, decode: int, depth: int) -> list[float]:
    counts = ["-p", str(prompt), "-n", str(decode), "-d", str(depth), "-t", "1", "-r", str(REPETITIONS)]
    # Its default for flash attention has not always been the library's.
    command = [llama_cpp() / "bin/llama-bench", "-m", model, "-o", "jsonl", "-fa", "1", *counts]
    done = subprocess.run(command, capture_output=True, check=True)
    return json.loads(done.stdout)["samples_ts"]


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
