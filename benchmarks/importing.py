"""`opfarm import` of a real ONNX Runtime profile, up to its cap of a million events, beside `json.load`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median_low

from benchmarks.rig import rig
from benchmarks.rows import Row, main
from tests import networks

_NODES = 200
_PROFILE = """
import numpy, onnxruntime, sys
options = onnxruntime.SessionOptions()
options.enable_profiling, options.profile_file_prefix, options.log_severity_level = True, sys.argv[1], 4
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
for _ in range(int(sys.argv[2])):
    session.run(None, {"v0": numpy.ones(4, "f")})
print(session.end_profiling())
"""
# A child's peak counts its parent's memory at the fork, so a small process starts the one that is measured.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(quick: bool) -> list[Row]:
    sizes = [(300_000, 0.4, 1)] if quick else [(300_000, 0.4, 5), (1_000_000, 0.5, 1)]
    return [_row(*size) for size in sizes]


def _row(events: int, limit: float, trials: int) -> Row:
    with rig() as lab:
        chain = "\n".join(f"v{n + 1} = Sin(v{n})" for n in range(_NODES))
        model = networks.save(
            lab.folder / "chain.onnx", f"g (float[4] v0) => (float[4] v{_NODES}) {{ {chain} }}"
        )
        made = subprocess.check_output(
            [sys.executable, "-c", _PROFILE, model, str(events // _NODES)], text=True
        )
        profile, ours, theirs = Path(made.strip()), [], []
        for _ in range(trials):
            with profile.open("a") as file:
                file.write("\n")  # A file that the store has already would not be copied.
            ours.append(_cost("-m", "opfarm", "import", os.fspath(profile), "--json"))
            theirs.append(_cost("-c", "import json, sys; json.load(open(sys.argv[1]))", os.fspath(profile)))
        size = f"{profile.stat().st_size / 1e6:.0f} MB"
    (ours_s, ours_bytes), (theirs_s, theirs_bytes) = median_low(ours), median_low(theirs)
    ratio = ours_s / theirs_s
    return Row(
        f"Import of a {events:,}-event profile, against `json.load`",
        f"{ratio:.2f}×, {ours_bytes / 1e6:.0f} MB",
        f"≤ {limit}×, ≤ 300 MB",
        ratio <= limit and ours_bytes <= 300e6,
        f"{size}; the whole command takes {ours_s:.1f} s; "
        f"`json.load` {theirs_s:.1f} s and {theirs_bytes / 1e6:,.0f} MB",
    )


def _cost(*arguments: str) -> tuple[float, int]:
    started = time.perf_counter()
    peak_bytes = int(subprocess.check_output([sys.executable, "-c", _PEAK, sys.executable, *arguments]))
    return time.perf_counter() - started, peak_bytes


if __name__ == "__main__":
    sys.exit(main(run))
