"""Deals a QNN CSV's executions out to graphs: by order, as only qnn-profile-viewer names them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opfarm.analysis.breakdown import steady_median
from opfarm.errors import SpecError
from opfarm.runtimes.onnxruntime.profile import OrtKernel, OrtProfile
from opfarm.runtimes.qnn.profile import ACCELERATOR, Execution, QnnOp, QnnProfile
from opfarm.units import format_us
from opfarm_protocol.base import Notice

# The two profilers read different clocks.
_CLOCK_SLACK = 1.05, 100
_AS_WRITTEN = "Give the file as QNN wrote it, not sorted or filtered."


@dataclass
class QnnGraph:
    ops: tuple[QnnOp, ...]
    inferences: dict[int, list[Execution]] = field(default_factory=dict)
    """A graph inside a Loop runs several times in one inference."""

    @property
    def name(self) -> str:
        named = next((runs[0].graph for runs in self.inferences.values()), None)
        return re.sub(r"^Graph [0-9]+: (?=.)", "", named or "")

    def median_of(self, read: Callable[[Execution], float | None]) -> float | None:
        sums = []
        for executions in self.inferences.values():
            values = [value for execution in executions if (value := read(execution)) is not None]
            if len(values) == len(executions):
                sums.append(sum(values))
        return steady_median(sums) if sums else None

    def total(self, identifier: str) -> float | None:
        return self.median_of(lambda execution: execution.totals.get(identifier))

    def compute_us(self) -> float:
        """The accelerator's own time. The rest of an execution is RPC and the profiler."""
        return self.median_of(lambda run: min(run.totals.get(ACCELERATOR, run.time_us), run.time_us)) or 0.0

    def op_medians(self) -> list[float]:
        """Over every inference: the accelerator's own count hardly feels a cold start."""
        sums = [np.sum([run.values for run in runs], axis=0) for runs in self.inferences.values()]
        return [float(value) for value in np.median(sums, axis=0)]


@dataclass
class Dealt:
    graphs: list[QnnGraph]
    kernels: list[OrtKernel] = field(default_factory=list)
    """Each graph's node in ONNX Runtime's profile, where there is one."""
    inference_times_us: list[float] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def deal_by_profile(qnn: QnnProfile, profile: OrtProfile, provider: str) -> Dealt:
    """The profile lists each call of a partition, and the CSV has a block for each, in the same order."""
    calls = [call for call in profile.compiled_calls if call[1].provider == provider]
    if not calls:
        raise _unrelated(qnn, profile, "the JSON shows no QNN partition")
    if len(qnn.executions) > len(calls) and profile.whole:
        raise _unrelated(
            qnn, profile, f"they hold {len(qnn.executions)} and {len(calls)} executions of QNN graphs"
        )
    warnings = []
    if len(qnn.executions) < len(calls):
        whole = calls[len(qnn.executions)][0]
        calls = [call for call in calls if call[0] < whole]
        warnings.append(_cut_off(qnn, len({call[0] for call in calls})))
    graphs: dict[OrtKernel, QnnGraph] = {}
    factor, margin_us = _CLOCK_SLACK
    for (inference, kernel, call_us), execution in zip(calls, qnn.executions, strict=False):
        graph = graphs.setdefault(kernel, QnnGraph(execution.ops))
        if graph.ops != execution.ops:
            raise _unrelated(qnn, profile, "their partitions do not run in the same order")
        if execution.time_us > call_us * factor + margin_us:
            raise _unrelated(
                qnn,
                profile,
                f"an execution of {execution.time_us:,} µs cannot lie inside a node of {call_us:,.0f} µs",
            )
        graph.inferences.setdefault(inference, []).append(execution)
    return Dealt(list(graphs.values()), list(graphs), warnings=warnings)


def deal_alone(qnn: QnnProfile, graph_count: int | None) -> Dealt:
    """Each inference runs every graph once, so the blocks repeat."""
    executions = qnn.executions
    if qnn.has_cycles or qnn.from_viewer:
        distinct = len({(execution.graph, execution.ops) for execution in executions})
        period = distinct if qnn.from_viewer else max(distinct, _graphs_loaded(qnn))
    else:
        period = graph_count or _graphs_loaded(qnn) or 1
    in_turn = all(run.graph == executions[at % period].graph for at, run in enumerate(executions))
    if qnn.from_viewer and period > 1 and (qnn.averaged or not in_turn):
        return _deal_by_name(qnn)
    graphs = [QnnGraph(execution.ops) for execution in executions[:period]]
    count = len(executions) // period
    times = [0.0] * count
    for position, execution in enumerate(executions[: count * period]):
        inference, turn = divmod(position, period)
        if (execution.graph, execution.ops) != (executions[turn].graph, executions[turn].ops):
            raise SpecError(
                f"{qnn.name} does not run the same graphs in each inference, so they cannot be told apart",
                f"Add the session's JSON profile, or profile one graph at a time. {_AS_WRITTEN}",
            )
        graphs[turn].inferences.setdefault(inference, []).append(execution)
        times[inference] += execution.time_us
    cut = qnn.cut_off or count * period < len(executions) or not count
    return Dealt(graphs, inference_times_us=times, warnings=[_cut_off(qnn, count)] if cut else [])


def _deal_by_name(qnn: QnnProfile) -> Dealt:
    """Graphs that do not take turns, as a language model's prefill and decode, make no one inference."""
    graphs: dict[str | None, QnnGraph] = {}
    for execution in qnn.executions:
        graph = graphs.setdefault(execution.graph, QnnGraph(execution.ops))
        if graph.ops != execution.ops:
            raise SpecError(f"{qnn.name} lists different ops in two executions of {graph.name}", _AS_WRITTEN)
        graph.inferences[len(graph.inferences)] = [execution]

    def described(graph: QnnGraph) -> str:
        count = len(graph.inferences)
        often = "on average" if qnn.averaged else "once" if count == 1 else f"{count:,} times"
        return f"{graph.name} {often}, {format_us(graph.median_of(lambda run: run.time_us) or 0)}"

    message = (
        f"{qnn.name} holds {len(graphs)} graphs, and so no single latency: "
        f"{'; '.join(map(described, graphs.values()))}. Each is a partition, and shares count each once."
    )
    warnings = [Notice(code="several_graphs", message=message)]
    if qnn.cut_off:
        warnings.append(_cut_off(qnn, len(qnn.executions)))
    return Dealt(list(graphs.values()), warnings=warnings)


def _graphs_loaded(qnn: QnnProfile) -> int:
    finalized = sum(stage.name == "finalize" for stage in qnn.stages)
    return finalized or sum(
        _graphs_in_binary(stage.layers) for stage in qnn.stages if stage.name == "load binary"
    )


def _graphs_in_binary(layers: Sequence[tuple[str, int]]) -> int:
    return sum(identifier == "Accelerator (load binary) time" for identifier, _ in layers)


def _cut_off(qnn: QnnProfile, whole: int) -> Notice:
    if not whole:
        raise SpecError(
            f"{qnn.name} is cut off before its first inference ends", "Copy the whole file again."
        )
    kept = f"the first {whole:,} inferences" if whole > 1 else "the first inference"
    return Notice(code="profile_cut_off", message=f"{qnn.name} is cut off. QNN's figures cover {kept}.")


def _unrelated(qnn: QnnProfile, profile: OrtProfile, why: str) -> SpecError:
    return SpecError(
        f"{qnn.name} and {profile.name} are not from the same session: {why}",
        "Give the two files that one session wrote, or import each alone.",
    )
