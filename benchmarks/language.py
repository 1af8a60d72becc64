"""A generation on ONNX Runtime against onnxruntime-genai's, and the host's memory with a large model.

BENCHMARK_DECODER names a folder from onnxruntime-genai's builder (docs/language-models.md makes one of
SmolLM2-135M-Instruct). Without it a tiny decoder stands in, which is too quick for the rates to be compared.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx

import opfarm
from benchmarks import language_decoders as decoders
from benchmarks.one_core import MOST_REPETITIONS, at_once, outlasting, rate_ratios, rate_row
from benchmarks.rows import Row, main
from opfarm.runtimes.onnxruntime.decoder_config import GENAI_CONFIG, read_genai_config

_PROMPT, _DECODE = 16, 32
_PAIRS_AND_REPETITIONS_BY_DEPTH = {16: (12, MOST_REPETITIONS), 2048: (4, 4)}
_ONE_ROUND: dict[str, Any] = {"rounds": 1, "iterations": 1, "warmup": 0, "threads": 1, "max_wait_s": 0}
_LEAST_RATIO, _LEAST_COVERED, _MOST_HOST_BYTES = 0.97, 0.9, 300e6


def _in_a_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _genai(folder: Path, ids: list[int], generations: int) -> tuple[list[int], list[float], list[int]]:
    """On one thread. Returns the ids, when each generation was half done, and how long its decoding took."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.setsid()
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay('{"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}')
    model, length = genai.Model(config), len(ids) + _DECODE + 1
    moments, decode_ns = [], []
    for _ in range(generations):
        began = time.time()
        options = genai.GeneratorParams(model)
        # Its only way not to stop at an end token is never to choose one.
        options.set_search_options(
            max_length=length, min_length=length, do_sample=False, repetition_penalty=1
        )
        generator = genai.Generator(model, options)
        generator.append_tokens(np.array(ids, np.int32))
        generator.generate_next_token()
        decoding_ns = time.perf_counter_ns()
        for _ in range(_DECODE):
            generator.generate_next_token()
        decode_ns.append(time.perf_counter_ns() - decoding_ns)
        moments.append((began + time.time()) / 2)
    return generator.get_sequence(0)[len(ids) :].tolist(), moments, decode_ns


def _against_genai(farm: opfarm.Farm, folder: Path, quick: bool) -> Iterator[Row]:
    if not find_spec("onnxruntime_genai"):
        yield Row("Against onnxruntime-genai", "not measured", detail="pip install onnxruntime-genai")
        return
    vocabulary = read_genai_config(folder / GENAI_CONFIG).vocabulary
    for depth, (most_pairs, repetitions) in _PAIRS_AND_REPETITIONS_BY_DEPTH.items():
        ids = np.random.default_rng(depth).integers(vocabulary, size=depth + _PROMPT)
        run = partial(farm.run, folder, decode=_DECODE, inputs={"input_ids": ids}, level="off", **_ONE_ROUND)
        at_depth = run(depth=depth)
        # A record leaves out the time to fill the depth, so here that is part of the prompt.
        ours = partial(run, iterations=repetitions)
        theirs = partial(_in_a_fresh_process, _genai, folder, ids.tolist(), outlasting(repetitions) + 2)
        pairs = [at_once(ours, theirs) for _ in range(3 if quick else most_pairs)]
        same = [result.generation.tokens == tokens for result, (tokens, *_) in pairs]
        same.append(all(at_depth.generation.tokens == tokens for _, (tokens, *_) in pairs))
        against = f"at depth {depth:,}, against onnxruntime-genai"
        said = f"the same in {sum(same)} of {len(same)} runs"
        yield Row(f"Ids {against}", said, "the same", all(same), folder.name)
        ratios = [
            rate_ratios(result, "decode", moments, times_ns) for result, (_, moments, times_ns) in pairs
        ]
        target = f"at least {_LEAST_RATIO}×"
        yield rate_row(f"Decode rate {against}", ratios, target, lambda ratio: ratio >= _LEAST_RATIO)


def coverage_rows(results: Sequence[opfarm.Result]) -> Iterator[Row]:
    """The ops of the profiled pass, against the phase's time with the profiler off."""
    for phase in ("prefill", "decode"):
        shares = [
            sum(op.time_us for op in result.ops if op.phase == phase)
            / (result.generation.first_token_us if phase == "prefill" else result.latency_us).median
            for result in results
        ]
        name, target = f"Op times of {phase}", f"at least {_LEAST_COVERED:.0%} of its time"
        detail = f"the median of {len(shares)} jobs, from {min(shares):.0%} to {max(shares):.0%}"
        yield Row(name, f"{median(shares):.0%}", target, median(shares) >= _LEAST_COVERED, detail)


def _coverage(farm: opfarm.Farm, folder: Path, jobs: int) -> Iterator[Row]:
    """Also against the profiled runs themselves, which hold the profiler's own time between the ops."""
    from opfarm.formats.source import Source
    from opfarm.runtimes.onnxruntime.decode_profile import last_generation

    results = [farm.run(folder, prompt=128, decode=8, **_ONE_ROUND) for _ in range(jobs)]
    yield from coverage_rows(results)
    result = results[-1]
    path = next(Path(each.path) for each in result.artifacts if each.name == "profile/profile.json")
    for phase, profile in last_generation(Source(path, "profile.json"), 8).items():
        ops_us = sum(op.time_us for op in result.ops if op.phase == phase)
        yield Row(
            f"Op times of {phase}, of the profiled run", f"{ops_us / median(profile.inference_times_us):.0%}"
        )


def _host_peak_bytes(home: Path, model: Path) -> int:
    with opfarm.Farm(home) as farm:
        assert farm.run(model, prompt=16, decode=4, **_ONE_ROUND).generation
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _host_memory(scratch: Path, size_bytes: int) -> Row:
    """The weights are a file of zeros that no op reads, so only the host and the push handle them."""
    model = decoders.decoder()
    ballast = model.graph.initializer.add(name="ballast", data_type=onnx.TensorProto.UINT8, dims=[size_bytes])
    ballast.data_location = onnx.TensorProto.EXTERNAL
    ballast.external_data.add(key="location", value="large.data")
    (scratch / "large.onnx").write_bytes(model.SerializeToString())
    with (scratch / "large.data").open("wb") as weights:
        weights.truncate(size_bytes)
    peak_bytes = _in_a_fresh_process(_host_peak_bytes, scratch / "home", scratch / "large.onnx")
    name = f"The host's memory with a {size_bytes / 1e9:g} GB model"
    return Row(name, f"{peak_bytes / 1e6:.0f} MB", "under 300 MB", peak_bytes < _MOST_HOST_BYTES)


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = Path(os.environ.get("BENCHMARK_DECODER") or decoders.save_decoder(scratch, "genai"))
        with opfarm.Farm(scratch / "home") as farm:
            rows = [*_against_genai(farm, folder, quick), *_coverage(farm, folder, 1 if quick else 7)]
        return [*rows, _host_memory(scratch, 10**9 if quick else 4 * 10**9)]


if __name__ == "__main__":
    sys.exit(main(run))
