"""What a QHAS summary adds: the dominant path, the use of HMX and HVX, and memory traffic."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from opfarm.analysis.breakdown import Breakdown, make_names_unique, partition_of, set_shares
from opfarm.runtimes.onnxruntime.collation.names import (
    QNN_DEFAULT_BACKEND,
    QNN_PROVIDER,
    ModelNames,
    without_counter,
)
from opfarm.runtimes.onnxruntime.collation.qnn_ops import has_counters
from opfarm.runtimes.qnn.qhas import Qhas, QhasOp
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Op, Phase

_DOMINANT_OPS_LISTED = 10
_WHOLE_ENOUGH = 0.99


def add_qhas(breakdown: Breakdown, summaries: Sequence[Qhas]) -> None:
    """A summary covers one graph: the partition that has its ops."""
    accelerated = [op for op in breakdown.ops if "qnn_op_id" in op.details]
    described = []
    for qhas in summaries:
        entries = {entry.qnn_op: entry for entry in qhas.ops}
        pairs = [
            (op, entries[name])
            for op in accelerated
            if (name := op.details.get("runtime_name", op.name)) in entries
        ]
        partitions = [op.partition for op, _ in pairs]
        partition = max(set(partitions), key=partitions.count, default=None)
        for op, entry in pairs:
            if op.partition == partition:
                op.details |= _details_of(entry)
                if op.type == "unknown":
                    op.type = entry.qnn_op_type
        described.append(_summary_of(qhas, partition))
    breakdown.accelerator["qhas"] = described
    breakdown.level = "optrace"


def collate_qhas(qhas: Qhas, names: ModelNames) -> Breakdown:
    """A summary with no other file: one execution of one graph."""
    counted = has_counters([entry.qnn_op for entry in qhas.ops], {})
    ops = [
        Op(
            name=names.name_of(without_counter(entry.qnn_op) if counted else entry.qnn_op, entry.qnn_op_type),
            type=entry.qnn_op_type,
            backend=QNN_DEFAULT_BACKEND,
            partition=0,
            cycles=entry.cycles or None,
            details={"runtime_name": entry.qnn_op, **_details_of(entry)}
            | ({} if entry.cycles else {"fused": True}),
        )
        for entry in qhas.ops
    ]
    make_names_unique(ops)
    set_shares(ops, [op.cycles for op in ops])
    nodes = [Node(name=entry.qnn_op, type=entry.qnn_op_type) for entry in qhas.ops]
    return Breakdown(
        level="optrace",
        ops=ops,
        partitions=[partition_of(QNN_DEFAULT_BACKEND, QNN_PROVIDER, nodes)],
        phases=[Phase(name="execute", partition=0, time_us=qhas.summary.time_us)],
        accelerator={"qhas": [_summary_of(qhas, 0)]},
        inference_times_us=[qhas.summary.time_us],
        warnings=_scale_to_listed(ops, qhas),
    )


def _scale_to_listed(ops: list[Op], qhas: Qhas) -> list[Notice]:
    """An op's share is of the whole graph, also where the file lists only part of it."""
    percents = [entry.percent_active_cycles for entry in qhas.ops]
    covered = sum(percent or 0 for percent in percents) / 100
    if None in percents or covered >= _WHOLE_ENOUGH:
        return []
    for op in ops:
        if op.share is not None:
            op.share *= covered
    message = f"{qhas.name} lists only {len(ops)} ops, which have {covered:.0%} of the cycles."
    return [Notice(code="ops_missing", message=message)]


def _details_of(entry: QhasOp) -> dict[str, Any]:
    details = {
        "qnn_type": entry.qnn_op_type,
        "dominant_path_cycles": entry.num_dominant_path_cycles_htp_0,
        "dominant_path_share": _fraction(entry.percent_dominant_path_cycles_htp_0),
        "dram_read_bytes": entry.dram_read,
        "dram_write_bytes": entry.dram_write,
        "vtcm_read_bytes": entry.vtcm_read,
        "vtcm_write_bytes": entry.vtcm_write,
    }
    return {key: value for key, value in details.items() if value is not None}


def _summary_of(qhas: Qhas, partition: int | None) -> dict[str, Any]:
    summary = qhas.summary
    on_path = [entry for entry in qhas.ops if entry.num_dominant_path_cycles_htp_0]
    on_path.sort(key=lambda entry: -(entry.num_dominant_path_cycles_htp_0 or 0))
    return {
        "partition": partition,
        "graph": qhas.graph,
        "time_us": summary.time_us,
        "graph_execute_us": summary.graph_execute_us,
        "timeline_cycles": summary.timeline_cycles,
        "utilization": _fraction(summary.percent_utilization),
        "hmx_utilization": _utilization(qhas, "HMX"),
        "hvx_utilization": _utilization(qhas, "HVX"),
        "dram_read_bytes": summary.total_dram_read,
        "dram_write_bytes": summary.total_dram_write,
        "vtcm_read_bytes": summary.total_vtcm_read,
        "vtcm_write_bytes": summary.total_vtcm_write,
        "peak_vtcm_bytes": summary.peak_vtcm_alloc,
        "dominant_path": [
            {
                "runtime_name": entry.qnn_op,
                "cycles": entry.num_dominant_path_cycles_htp_0,
                "share": _fraction(entry.percent_dominant_path_cycles_htp_0),
            }
            for entry in on_path[:_DOMINANT_OPS_LISTED]
        ],
    }


def _utilization(qhas: Qhas, unit: str) -> float | None:
    threads = [thread.utilization for thread in qhas.summary.htp_resources.data if thread.type == unit]
    return fmean(threads) / 100 if threads else None


def _fraction(percent: float | None) -> float | None:
    return None if percent is None else percent / 100
