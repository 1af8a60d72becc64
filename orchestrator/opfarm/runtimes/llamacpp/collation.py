"""Turns a trace into the ops, partitions and fallbacks of each phase, and proves where each phase ran."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from statistics import median

from opfarm.analysis.breakdown import (
    Breakdown,
    fallback_notice,
    make_names_unique,
    partition_of,
    set_shares,
    splits_graph,
)
from opfarm.analysis.generation import PHASES, join_phases
from opfarm.errors import RuntimeFailure
from opfarm.runtimes.llamacpp.runtime import BACKENDS
from opfarm.runtimes.llamacpp.trace import TracedOp, TracedStep
from opfarm.units import total
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Fallback, Op

_MULTIPLICATIONS = ("MUL_MAT", "MUL_MAT_ID")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")


def backend_of(device: str) -> str:
    """`hexagon` for HTP0. One that cannot be asked for, such as BLAS, keeps its own name."""
    return next((name for name, known in BACKENDS.items() if known.scheduled_as == device), device.lower())


def prove_placement(backend: str, steps: Sequence[TracedStep]) -> None:
    """Every step must have given the accelerator a split and, where ops are listed, weights to multiply."""
    if backend == "cpu":
        return
    for phase in PHASES:
        own = [step for step in steps if step.phase == phase]
        if not own or not all(step.devices for step in own):
            raise RuntimeFailure(
                f"llama.cpp's scheduler did not say where {phase} ran, so it cannot count as {backend}.",
                "Use a release of llama.cpp that honours GGML_SCHED_DEBUG.",
            )
        for step in own:
            weighted = [op for op in step.ops if op.type in _MULTIPLICATIONS and "weight" in op.details]
            used = {op.device for op in weighted} or step.devices
            if backend not in map(backend_of, used):
                what = "every multiplication by the weights" if weighted else "every op"
                raise RuntimeFailure(
                    f"{phase.capitalize()} did not run on {backend}: llama.cpp gave {what} to "
                    f"{' and '.join(sorted(used))}.",
                    "Quantize the model to a type that the backend has, such as Q4_0, or use --backend cpu.",
                )


def collate_steps(backend: str, steps: Sequence[TracedStep]) -> Breakdown:
    return join_phases(
        {phase: _collate_phase(backend, [step for step in steps if step.phase == phase]) for phase in PHASES}
    )


def _collate_phase(backend: str, steps: Sequence[TracedStep]) -> Breakdown:
    runs: dict[tuple[str, str, int, str], dict[int, list[TracedOp]]] = defaultdict(lambda: defaultdict(list))
    for index, step in enumerate(steps):
        for op in step.ops:
            runs[op.name, op.type, op.occurrence, op.device][index].append(op)
    breakdown = Breakdown(inference_times_us=[step.time_us for step in steps])
    calls = [list(by_step.values()) for by_step in runs.values()]
    for (_, device), members in groupby(calls, lambda each: (each[0][0].split, each[0][0].device)):
        ops = [_op(each, len(breakdown.partitions)) for each in members]
        nodes = [Node(name=op.name, type=op.type) for op in ops]
        breakdown.partitions.append(partition_of(backend_of(device), device, nodes))
        breakdown.ops += ops
    make_names_unique(breakdown.ops)
    own = [op for op in breakdown.ops if backend in ("cpu", op.backend)]
    if any(op.time_us is not None for op in own):
        breakdown.level = "detailed"
        set_shares(breakdown.ops)
    elif own:  # Shares of the CPU's few ops alone would make them look like the whole.
        breakdown.level = "basic"
        message = (
            f"This build of llama.cpp gave no times for the ops on {backend}. {BACKENDS[backend].timing}"
        )
        breakdown.warnings.append(Notice(code="no_op_times", message=message.strip()))
    if backend != "cpu":
        breakdown.fallbacks = _fallbacks(backend, breakdown)
        breakdown.warnings += filter(None, [fallback_notice(breakdown.fallbacks, backend)])
    return breakdown


def _op(calls_by_step: Sequence[Sequence[TracedOp]], partition: int) -> Op:
    first = calls_by_step[0][0]
    times = [time for calls in calls_by_step if (time := total(op.time_us for op in calls)) is not None]
    cycles = [count for calls in calls_by_step if (count := total(op.cycles for op in calls)) is not None]
    repeated = {"calls": len(calls_by_step[0])} if len(calls_by_step[0]) > 1 else {}
    return Op(
        name=first.name or first.type,
        type=first.type,
        backend=backend_of(first.device),
        partition=partition,
        time_us=median(times) if times else None,
        cycles=median(cycles) if cycles else None,
        details={**first.details, **repeated},
    )


def _fallbacks(backend: str, breakdown: Breakdown) -> list[Fallback]:
    """llama.cpp always looks the tokens' embeddings up on the CPU, so that is no fallback."""
    order = [partition.backend for partition in breakdown.partitions]
    return [
        Fallback(
            **op.model_dump(include={"name", "type", "backend", "partition", "time_us", "share"}),
            splits_graph=splits_graph(order, op.partition or 0, backend),
        )
        for op in breakdown.ops
        if op.backend != backend and not (op.type == "GET_ROWS" and op.details.get("weight") in _EMBEDDINGS)
    ]
