"""The first inference, the warm-up and the timed inferences."""

from __future__ import annotations

import gc
from time import perf_counter_ns
from typing import Callable, NamedTuple

from .arguments import INT_LIMIT, Arguments
from .cpus import current_cpu, pin, pin_under_load
from .memory import dma_bytes, peak_memory_bytes
from .records import record
from .turns import Turns, join_turns, move_to

_FLUSH_INTERVAL_NS = 250_000_000
_SAMPLES_PER_RECORD = 4096
_TURN_MS = 10
_FEWEST_TURNS = 10
_LONG_INFERENCE_NS = 250_000_000
"""Cold caches are lost in an inference this long, and an untimed one would double the cost."""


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
    turn: int = 0


class TimingLoop:
    """Making one pins the process, so make it before the runtime starts a thread."""

    def __init__(self, arguments: Arguments) -> None:
        self._turns = join_turns()
        self._cpus = pin()
        number = arguments.number
        self._one_thread = number("--threads", 0) == 1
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
        _, fastest_ns = _repeat(steps, self._warmup, began_ns, ended_ns - began_ns)
        if self._turns:
            self._repeat_in_turns(steps, self._turns, fastest_ns)
        else:
            _repeat(steps, self._timed, perf_counter_ns(), fastest_ns)
        dma.append(dma_bytes())
        memory.append(peak_memory_bytes())
        # A driver can hold buffers that have no descriptor, so seeing none does not prove 0.
        record("memory", peak_memory_bytes=max(memory) or None, peak_dma_bytes=max(dma) or None)

    def _repeat_in_turns(self, steps: Steps, turns: Turns, fastest_ns: int) -> None:
        """The budget counts only this side's own timed inferences, and little of what interrupts them."""
        timed = self._timed
        turn, done, left_ns = 0, 0, timed.budget_ms * 1_000_000
        share = -(-timed.at_most // _FEWEST_TURNS)
        while done < timed.at_most and (done < timed.at_least or left_ns > 0):
            turn += 1
            cpu = turns.wait("waiting")
            # Each core has its own clock and neighbours. A pool's threads are left to the scheduler.
            if self._one_thread:
                move_to(cpu)
            if fastest_ns < _LONG_INFERENCE_NS:
                _infer(steps)
                steps.release_outputs()
            # If another program takes most of the turn, half of what would have fitted is still run.
            least = 1 + _TURN_MS * 1_000_000 // (2 * fastest_ns + 1)
            burst = _Phase("timed", min(share, timed.at_most - done), least, _TURN_MS, turn)
            began_ns = perf_counter_ns()
            count, fastest_ns = _repeat(steps, burst, began_ns, fastest_ns)
            done += count
            left_ns -= min(perf_counter_ns() - began_ns, 2 * count * fastest_ns)
        turns.wait("finished")


def _infer(steps: Steps) -> tuple[int, int]:
    infer, clock = steps.infer, perf_counter_ns
    began_ns = clock()
    status = infer()
    ended_ns = clock()
    steps.check(status)
    return began_ns, ended_ns


def _repeat(steps: Steps, phase: _Phase, since_ns: int, fastest_ns: int) -> tuple[int, int]:
    """Returns how many it ran, and the shortest time so far."""
    labels = {"phase": phase.name, "turn": phase.turn} if phase.turn else {"phase": phase.name}
    deadline_ns = since_ns + phase.budget_ms * 1_000_000
    flushed_ns = perf_counter_ns()
    times_ns, cpus = [], set()
    done = 0
    while done < phase.at_most and (done < phase.at_least or perf_counter_ns() < deadline_ns):
        done += 1
        began_ns, ended_ns = _infer(steps)
        cpus.add(current_cpu())
        steps.release_outputs()
        times_ns.append(ended_ns - began_ns)
        fastest_ns = min(fastest_ns, times_ns[-1])
        if len(times_ns) == _SAMPLES_PER_RECORD or ended_ns - flushed_ns >= _FLUSH_INTERVAL_NS:
            record("samples", **labels, times_ns=times_ns, cpus=sorted(cpus - {-1}))
            flushed_ns, times_ns, cpus = ended_ns, [], set()
    if times_ns:
        record("samples", **labels, times_ns=times_ns, cpus=sorted(cpus - {-1}))
    return done, fastest_ns
