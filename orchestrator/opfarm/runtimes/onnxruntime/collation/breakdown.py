"""Joins the placement and the profiles. Every source is optional, and each adds what only it knows."""

from collections.abc import Mapping, Sequence
from statistics import median
from types import MappingProxyType
from typing import Any

from opfarm.analysis.breakdown import (
    Breakdown,
    fallback_notice,
    make_names_unique,
    partition_of,
    set_shares,
    spread_over_cycles,
)
from opfarm.runtimes.onnxruntime.collation.fallbacks import profiled_fallbacks, unprofiled_fallbacks
from opfarm.runtimes.onnxruntime.collation.names import (
    CPU,
    EP_CONTEXT,
    QNN_PROVIDER,
    ModelNames,
    backend_of,
    main_backend,
    without_counter,
)
from opfarm.runtimes.onnxruntime.collation.partitions import (
    Layout,
    layout_from_placement,
    layout_from_profile,
)
from opfarm.runtimes.onnxruntime.collation.qhas import add_qhas, collate_qhas
from opfarm.runtimes.onnxruntime.collation.qnn_graphs import QnnGraph, deal_alone, deal_by_profile
from opfarm.runtimes.onnxruntime.collation.qnn_ops import (
    GRAPH_EDGES,
    execute_phases,
    is_edge,
    loading_phases,
    overheads_of,
    qnn_ops,
)
from opfarm.runtimes.onnxruntime.profile import OrtProfile, ProfiledNode
from opfarm.runtimes.qnn.profile import ACCELERATOR_CYCLES, QnnProfile, Stage
from opfarm.runtimes.qnn.qhas import Qhas
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.records import Placed
from opfarm_protocol.result import Op, Phase

WHOLE_PARTITION = "Partition"
"""The type of an op that stands for a partition whose own ops were not profiled."""
_TOLERATED_CYCLE_GAP = 0.1


def kernel_op(
    node: ProfiledNode, inferences: int, backend: str, partition: int | None, names: ModelNames
) -> Op:
    kernel = node.kernel
    details: dict[str, Any] = {}
    name = names.name_of(kernel.name, kernel.type)
    if name != kernel.name:
        details["runtime_name"] = kernel.name
    in_model = names.find(kernel.name, kernel.type)
    if in_model and in_model.type != kernel.type:
        details["model_type"] = in_model.type
    if node.parents:
        details["inside"] = "/".join(parent.name for parent in node.parents)
    if len(node.times_us) < inferences:
        details["inferences_run"] = len(node.times_us)
    details |= {
        side: shapes for side, shapes in (("inputs", kernel.inputs), ("outputs", kernel.outputs)) if shapes
    }
    return Op(
        name=name,
        type=kernel.type,
        backend=backend,
        partition=partition,
        time_us=node_median_us(node, inferences),
        details=details,
    )


def node_median_us(node: ProfiledNode, inferences: int) -> float:
    """Without the first inference where there are more. One that took another branch spent nothing here."""
    if inferences == 1:
        return node.times_us[0]
    times = list(node.times_us[1:] if node.first_inference == 0 else node.times_us)
    skipped = inferences - 1 - len(times)
    return 0.0 if skipped > len(times) else median(times + [0.0] * skipped)


def collate_onnxruntime(
    *,
    backend: str | None,
    profile: OrtProfile | None = None,
    qnn: QnnProfile | None = None,
    qnn_load: QnnProfile | None = None,
    compose_us: Sequence[float] = (),
    placed: Sequence[Placed] = (),
    model_nodes: Sequence[Node] = (),
    refusals: Mapping[str, str] = MappingProxyType({}),
    qhas: Sequence[Qhas] = (),
) -> Breakdown:
    """`profile` and `qnn` are of one session; `qnn_load`, `compose_us` and `placed` of the compiling one."""
    names = ModelNames(model_nodes)
    if qhas and not (profile or qnn or placed):
        return collate_qhas(qhas[0], names)
    nodes = profile.nodes if profile else []
    layout = (
        layout_from_placement(placed, nodes, backend, names)
        if placed
        else layout_from_profile(nodes, backend)
    )
    collation = _Collation(backend, layout, names)
    if profile:
        collation.add_profile(profile, qnn)
    elif qnn and qnn.executions:
        collation.add_qnn_alone(qnn)
    breakdown = collation.breakdown
    breakdown.warnings += qnn.warnings if qnn else []
    breakdown.phases[:0] = loading_phases(_stages_of(qnn, qnn_load), compose_us, collation.compile_order())
    if profile and profile.load_us is not None:
        breakdown.phases.insert(0, Phase(name="load", time_us=profile.load_us))
    make_names_unique(breakdown.ops)
    set_shares(breakdown.ops, collation.weights)
    if qhas:
        add_qhas(breakdown, qhas)
    _add_fallbacks(breakdown, layout, backend or main_backend(layout.partitions), refusals, names)
    breakdown.warnings += _opaque_notices(layout)
    return breakdown


class _Collation:
    def __init__(self, backend: str | None, layout: Layout, names: ModelNames) -> None:
        self.backend = backend
        self.layout = layout
        self.names = names
        self.breakdown = Breakdown(partitions=layout.partitions)
        self.weights: list[float | None] = []
        self.compiled_as: dict[int, int] = {}

    def compile_order(self) -> list[int]:
        return sorted(self._qnn_partitions(), key=lambda index: self.compiled_as.get(index, index))

    def add_profile(self, profile: OrtProfile, qnn: QnnProfile | None) -> None:
        self.breakdown.level = "detailed"
        self.breakdown.inference_times_us = profile.inference_times_us
        self.breakdown.warnings += profile.warnings
        graphs = {}
        if qnn and (qnn.executions or qnn.cut_off):
            dealt = deal_by_profile(qnn, profile, QNN_PROVIDER)
            graphs = dict(zip(dealt.kernels, dealt.graphs, strict=True))
            self.breakdown.warnings += dealt.warnings
        inferences = len(profile.inference_times_us)
        for node in profile.nodes:
            kernel, partition = node.kernel, self.layout.homes.get(node)
            backend = backend_of(kernel.provider, self.backend)
            if kernel.compiled_number is None:
                op = kernel_op(node, inferences, backend, partition, self.names)
                if node in self.layout.inferred and partition is not None:
                    op.details["partition_inferred"] = True
                if kernel in profile.timed_on_gpu:
                    op.details["gpu_kernel_time"] = True
                self._add([op], [op.time_us])
                continue
            if partition is not None and not self.layout.partitions[partition].nodes:
                self.compiled_as[partition] = kernel.compiled_number
            time_us = node_median_us(node, inferences)
            if graph := graphs.get(kernel):
                self._add_graph(graph, partition, min(graph.compute_us(), time_us))
            else:
                self._add_whole(kernel.provider, partition, time_us)
                self.breakdown.phases.append(Phase(name="execute", partition=partition, time_us=time_us))

    def add_qnn_alone(self, qnn: QnnProfile) -> None:
        self.breakdown.level = "detailed"
        listed = self._qnn_partitions()
        dealt = deal_alone(qnn, len(listed))
        self.breakdown.inference_times_us = dealt.inference_times_us
        self.breakdown.warnings += dealt.warnings
        for position, graph in enumerate(dealt.graphs):
            if position >= len(listed):
                listed.append(len(self.layout.partitions))
                backend = backend_of(QNN_PROVIDER, self.backend)
                self.layout.partitions.append(partition_of(backend, QNN_PROVIDER, [], opaque=True))
            self._add_graph(graph, listed[position], graph.compute_us())
        if len(dealt.graphs) > 1 and qnn.from_viewer:
            self.breakdown.accelerator["graphs"] = [
                {
                    "name": graph.name,
                    "partition": partition,
                    "executions": None if qnn.averaged else len(graph.inferences),
                    "time_us": graph.median_of(lambda run: run.time_us),
                }
                for graph, partition in zip(dealt.graphs, listed, strict=False)
            ]

    def _add_graph(self, graph: QnnGraph, partition: int | None, compute_us: float) -> None:
        partition = self._partition_by_names(graph, partition)
        self.breakdown.phases += execute_phases(graph, partition)
        self.breakdown.overheads += overheads_of(graph, partition)
        if not graph.ops:
            self._add_whole(QNN_PROVIDER, partition, compute_us)
            return
        backend = backend_of(QNN_PROVIDER, self.backend)
        listed = self.layout.partitions[partition].nodes if partition is not None else []
        ops = qnn_ops(
            graph, backend, partition, [node for node in listed if node.type != EP_CONTEXT], self.names
        )
        if partition is not None and not listed:
            own = [Node(name=op.name, type=op.type) for op in ops if op.type not in GRAPH_EDGES]
            self.layout.partitions[partition] = partition_of(backend, QNN_PROVIDER, own)
        for op in ops:
            if op.type in GRAPH_EDGES and partition is not None:
                op.details["runtime_name"], op.name = op.name, f"{op.name} of partition {partition}"
        spread = spread_over_cycles(compute_us, [op.cycles for op in ops])
        self._add(
            ops, [op.time_us if weight is None else weight for op, weight in zip(ops, spread, strict=True)]
        )
        self.breakdown.warnings += _cycle_gap_notices(graph, partition)

    def _partition_by_names(self, graph: QnnGraph, expected: int | None) -> int | None:
        """A reloaded context model may list partitions in another order than the session that made it."""
        own = {name for op in graph.ops if not is_edge(op) for name in (op.name, without_counter(op.name))}

        def overlap(index: int) -> tuple[int, bool]:
            return sum(node.name in own for node in self.layout.partitions[index].nodes), index == expected

        if expected is not None and (not self.layout.partitions[expected].nodes or overlap(expected)[0]):
            return expected
        best = max(self._qnn_partitions(), key=overlap, default=None)
        return best if best is not None and overlap(best)[0] else expected

    def _add_whole(self, provider: str, partition: int | None, time_us: float) -> None:
        backend = backend_of(provider, self.backend)
        name = f"{backend} partition" if partition is None else f"partition {partition}"
        op = Op(name=name, type=WHOLE_PARTITION, backend=backend, partition=partition, time_us=time_us)
        self._add([op], [time_us])
        if provider == QNN_PROVIDER:
            self.breakdown.level = "basic"

    def _add(self, ops: list[Op], weights: Sequence[float | None]) -> None:
        self.breakdown.ops += ops
        self.weights += weights

    def _qnn_partitions(self) -> list[int]:
        return [
            index for index, part in enumerate(self.layout.partitions) if part.native_backend == QNN_PROVIDER
        ]


def _stages_of(qnn: QnnProfile | None, qnn_load: QnnProfile | None) -> list[Stage]:
    """Where both sessions went through a stage, the one that compiled stands."""
    compiled = qnn_load.stages if qnn_load else []
    covered = {stage.name for stage in compiled}
    return compiled + [stage for stage in (qnn.stages if qnn else []) if stage.name not in covered]


def _add_fallbacks(
    breakdown: Breakdown, layout: Layout, requested: str, refusals: Mapping[str, str], names: ModelNames
) -> None:
    if requested == CPU:
        return
    breakdown.fallbacks = [
        *profiled_fallbacks(breakdown.ops, requested, refusals),
        *unprofiled_fallbacks(layout.unprofiled, layout.partitions, requested, refusals, names),
    ]
    if notice := fallback_notice(breakdown.fallbacks, requested):
        breakdown.warnings.append(notice)


def _opaque_notices(layout: Layout) -> list[Notice]:
    opaque = [(index, part) for index, part in enumerate(layout.partitions) if part.opaque]
    if not opaque:
        return []
    numbers = ", ".join(str(index) for index, _ in opaque)
    precompiled = any(part.nodes for _, part in opaque)
    why = "precompiled (EPContext)" if precompiled else "shown by the profile only as a whole"
    subject = f"Partition {numbers} is" if len(opaque) == 1 else f"Partitions {numbers} are"
    return [
        Notice(code="opaque_partition", message=f"{subject} {why}, so the nodes inside cannot be listed.")
    ]


def _cycle_gap_notices(graph: QnnGraph, partition: int | None) -> list[Notice]:
    counted = graph.median_of(lambda run: sum(run.values))
    total = graph.total(ACCELERATOR_CYCLES)
    if counted is None or not total or abs(counted - total) <= total * _TOLERATED_CYCLE_GAP:
        return []
    message = (
        f"The ops of partition {partition} add up to {counted:,.0f} cycles, but QNN's own total is"
        f" {total:,.0f}. Rows may be missing or doubled, so treat their shares with care."
    )
    return [Notice(code="op_total_mismatch", message=message)]
