"""The first inference, the warm-up and the timed inferences."""

from __future__ import annotations

import gc
from time import perf_counter_ns
from typing import Callable, NamedTuple

from .arguments import INT_LIMIT, Arguments
from .cpus import current_cpu, pin, pin_under_load
from .memory import dma_bytes, peak_memory_bytes
from .records import record

_FLUSH_INTERVAL_NS = 250_000_000
_SAMPLES_PER_RECORD = 4096


class Steps(NamedTuple):
    infer: Callable[[], int | None]
    """The runtime's own call, and all that is timed. It returns a status."""
    check: Callable[[int | None], None]
    write_outputs: Callable[[], None]
    release_outputs: Callable[[], None]


class _Phase(NamedTuple):
    name: str
    at_most: int
    at_least: int
    budget_ms: int


class TimingLoop:
    """Making one pins the process, so make it before the runtime starts a thread."""

    def __init__(self, arguments: Arguments) -> None:
        self._cpus = pin()
        number = arguments.number
        self._keep_outputs = arguments.has("--outputs")
        self._warmup = _Phase("warmup", number("--warmup", 0), 0, number("--warmup-ms", INT_LIMIT))
        self._timed = _Phase(
            "timed",
            number("--iterations", 0),
            number("--min-iterations", 0),
            number("--budget-ms", INT_LIMIT),
        )

    def measure(self, steps: Steps) -> None:
        gc.disable()
        dma, memory = [dma_bytes()], [peak_memory_bytes()]
        if self._cpus:
            # A core that is paused while the model loads sends its threads elsewhere for good. If it cannot
            # be had again, the samples show where they ran.
            pin_under_load(self._cpus)
        began_ns, ended_ns = _infer(steps)
        record("first_inference", time_ns=ended_ns - began_ns)
        dma.append(dma_bytes())
        memory.append(peak_memory_bytes())
        if self._keep_outputs:
            steps.write_outputs()
        steps.release_outputs()
        _repeat(steps, self._warmup, began_ns)
        _repeat(steps, self._timed, perf_counter_ns())
        dma.append(dma_bytes())
        memory.append(peak_memory_bytes())
        # A driver can hold buffers that have no descriptor, so seeing none does not prove 0.
        record("memory", peak_memory_bytes=max(memory) or None, peak_dma_bytes=max(dma) or None)


def _infer(steps: Steps) -> tuple[int, int]:
    infer, clock = steps.infer, perf_counter_ns
    began_ns = clock()
    status = infer()
    ended_ns = clock()
    steps.check(status)
    return began_ns, ended_ns


def _repeat(steps: Steps, phase: _Phase, since_ns: int) -> None:
    deadline_ns = since_ns + phase.budget_ms * 1_000_000
    flushed_ns = perf_counter_ns()
    times_ns, cpus = [], set()
    for done in range(phase.at_most):
        if done >= phase.at_least and perf_counter_ns() >= deadline_ns:
            break
        began_ns, ended_ns = _infer(steps)
        cpus.add(current_cpu())
        steps.release_outputs()
        times_ns.append(ended_ns - began_ns)
        if len(times_ns) == _SAMPLES_PER_RECORD or ended_ns - flushed_ns >= _FLUSH_INTERVAL_NS:
            record("samples", phase=phase.name, times_ns=times_ns, cpus=sorted(cpus - {-1}))
            flushed_ns, times_ns, cpus = ended_ns, [], set()
    if times_ns:
        record("samples", phase=phase.name, times_ns=times_ns, cpus=sorted(cpus - {-1}))
