"""Whether `--layers` names a planted fault on the HTP emulator, spares sound models, and scales.

The pass is opfarm's own, but its rounds run in this process, since starting runners costs far more.
"""

import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import psutil

from benchmarks import layers_networks as networks
from benchmarks.rows import Row, main, rate
from opfarm.analysis.layers import ranked, signal_to_noise_db
from opfarm.runtimes.onnxruntime.layers import OnnxLayers
from opfarm.store.files import FileStore
from opfarm_protocol.result import LayerCheck

_SEEDS = range(1000, 1010)
"""The thresholds were chosen on seeds below 10."""
_SOUND_PER_SEED = 2
_HARM_DB = 10
_SOC_MODEL = "57"
_BLOCKS = 8


@cache
def _emulator() -> tuple[Any, dict[str, str]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import onnxruntime_qnn

    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.register_execution_provider_library(
        "QNNExecutionProvider", onnxruntime_qnn.get_library_path()
    )
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == "QNNExecutionProvider"]
    return devices, {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": _SOC_MODEL}


def _infer(model: onnx.ModelProto, x: Any, *, on_cpu: bool) -> list[Any]:
    emulator = _emulator()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if on_cpu:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.add_provider_for_devices(*emulator)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    assert on_cpu or any("QNN" in part.ep_name for part in session.get_provider_graph_assignment_info())
    return list(session.run(None, {"x": x}))


class _Outputs(dict[str, Any]):
    done = None


class _InProcess(OnnxLayers):
    x: Any

    def _run(self, name: str, source: Any, model: Any, outputs: Sequence[str], *, on_cpu: bool) -> Any:
        return _Outputs(zip(outputs, _infer(model, self.x, on_cpu=on_cpu), strict=True))

    def _check_unchanged(self, *_: Any) -> None:
        """There is no plain run to compare with."""


def judge(model: onnx.ModelProto, reference: onnx.ModelProto, x: Any) -> list[LayerCheck]:
    with tempfile.TemporaryDirectory() as folder:
        files = FileStore(Path(folder))
        given = SimpleNamespace(
            name="x", dtype="float32", shape=x.shape, file=files.add_bytes(x.tobytes(), "x")
        )

        def spec(each: onnx.ModelProto, **more: Any) -> Any:
            stored = SimpleNamespace(files=[files.add_bytes(each.SerializeToString(), "model.onnx")])
            return SimpleNamespace(runtime="onnxruntime", model=stored, inputs=[given], **more)

        driver: Any = SimpleNamespace(
            spec=spec(model, reference=None if model is reference else SimpleNamespace(spec=spec(reference))),
            device=SimpleNamespace(files=files),
            setup=SimpleNamespace(warnings=[]),
        )
        layer_pass = _InProcess(driver)
        layer_pass.x = x
        layer_pass.run(driver)
    return list(driver.setup.layers)


@dataclass(frozen=True)
class _Case:
    network: str
    planted: str | None
    cause: str | None
    cost_db: float
    layers: list[LayerCheck]

    @property
    def first(self) -> LayerCheck:
        return ranked(self.layers)[0]


def cases(network: str, seed: int) -> Iterator[_Case]:
    """Three ranges too small, three too coarse and one overflow, at random places; and sound models."""
    random, original = np.random.default_rng(seed), networks.NETWORKS[network](seed)
    x, sound = networks.random_input(original, seed), networks.quantized(original)
    expected = _infer(original, x, on_cpu=True)[0].astype(np.float64)

    def output_db(model: onnx.ModelProto) -> float:
        return signal_to_noise_db(expected, _infer(model, x, on_cpu=False)[0].astype(np.float64))

    sound_layers, float_layers = judge(networks.anonymized(sound), original, x), judge(original, original, x)
    yield from (_Case(network, None, None, 0, layers) for layers in (sound_layers, float_layers))
    for extra in range(1, _SOUND_PER_SEED):
        other = networks.NETWORKS[network](seed + extra * 10**5)
        yield _Case(network, None, None, 0, judge(networks.anonymized(networks.quantized(other)), other, x))
    ranges, sound_db = networks.ranges(sound), output_db(sound)
    for cause in ("clipped", "coarse") * 3:
        tensor = str(random.choice(list(ranges)))
        factor = 2 ** -random.uniform(1, 6) if cause == "clipped" else 2 ** random.uniform(3, 8)
        faulty = networks.misquantized(original, tensor, ranges[tensor][0] * factor, ranges[tensor][1])
        cost_db = sound_db - output_db(faulty)
        layers = judge(networks.anonymized(faulty), original, x) if cost_db >= _HARM_DB else []
        yield _Case(network, tensor, cause, cost_db, layers)
    faulty = networks.overflowing(original, str(random.choice(list(ranges))), random.uniform(200, 1000))
    cost_db = output_db(original) - output_db(faulty)
    yield _Case(network, "planted", "fp16_range", cost_db, judge(faulty, faulty, x))


def _cost(blocks: int) -> tuple[int, float, int]:
    """The layers, the CPU seconds and the peak bytes, after one model to warm up."""
    for size in (1, blocks):
        original = networks.residual(0, size)
        model, x = networks.quantized(original), networks.random_input(original, 0)
        process, finished = psutil.Process(), threading.Event()
        sizes = [process.memory_info().rss]

        def watch(process: Any = process, finished: Any = finished, sizes: list[int] = sizes) -> None:
            while not finished.wait(0.02):
                sizes.append(process.memory_info().rss)

        threading.Thread(target=watch).start()
        began = time.process_time()
        layers = judge(model, original, x)
        finished.set()
    return len(layers), time.process_time() - began, max(sizes)


def _scaling() -> list[Row]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        small, large = pool.map(_cost, (_BLOCKS, 10 * _BLOCKS + 15))
    growth = large[0] / small[0]
    details = f"{small[1]:.2f} and {large[1]:.2f} s", f"{small[2] / 1e6:.0f} and {large[2] / 1e6:.0f} MB"
    return [
        Row(
            f"{name} of the pass at {growth:.1f} times the layers",
            f"{large[index] / small[index]:.1f} times",
            f"at most {growth:.1f} times",
            large[index] / small[index] <= growth,
            f"{small[0]} and {large[0]} layers: {details[index - 1]}",
        )
        for index, name in ((1, "CPU time"), (2, "Peak memory"))
    ]


def _share(name: str, tried: Sequence[_Case], hits: Sequence[_Case], target: str | None, met: Any) -> Row:
    of_all, of_hits = (Counter(case.network for case in each) for each in (tried, hits))
    detail = ", ".join(f"{network} {of_hits[network]} of {count}" for network, count in of_all.items())
    return Row(name, rate(len(hits), len(tried)), target, met, detail)


def run(quick: bool) -> list[Row]:
    seeds = _SEEDS[:2] if quick else _SEEDS
    every = [case for network in networks.NETWORKS for seed in seeds for case in cases(network, seed)]
    harmful = [case for case in every if case.planted and case.cost_db >= _HARM_DB]
    first = [case for case in harmful if case.first.tensor == case.planted]
    named = [case for case in first if case.first.suspect]
    explained = [case for case in named if case.first.cause == case.cause]
    sound = [case for case in every if not case.planted]
    accused = [case for case in sound if case.first.suspect]
    found, spared = len(first) >= 0.95 * len(harmful), len(accused) <= 0.05 * len(sound)
    return [
        _share("A fault that costs 10 dB or more is ranked first", harmful, first, "at least 95%", found),
        _share("It is first, and a suspect", harmful, named, None, None),
        _share("It is first, a suspect, and given its true cause", harmful, explained, None, None),
        _share("A sound model gets a suspect", sound, accused, "at most 5%", spared),
        *_scaling(),
    ]


if __name__ == "__main__":
    sys.exit(main(run))
