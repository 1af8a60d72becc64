"""The QNN HTP analysis summary (QHAS) that qnn-profile-viewer makes of an optrace log."""

import re
from typing import Annotated, Generic, TypeVar

import msgspec

from opfarm.formats.source import Amount, Source, read_json

_MARK = re.compile(r'"artifact_type"\s*:\s*"QHAS"|"htp_overall_summary"\s*:')
_Entry = TypeVar("_Entry")


class QhasTable(msgspec.Struct, Generic[_Entry]):
    data: list[_Entry] = []


class Resource(msgspec.Struct):
    type: str
    """`HMX` or `HVX`: one entry per thread."""
    utilization: Amount
    """Percent."""


class QhasSummary(msgspec.Struct):
    time_us: Amount
    graph_execute_us: Amount | None = None
    timeline_cycles: Amount | None = None
    percent_utilization: Amount | None = None
    total_dram_read: Amount | None = None
    total_dram_write: Amount | None = None
    total_vtcm_read: Amount | None = None
    total_vtcm_write: Amount | None = None
    peak_vtcm_alloc: Amount | None = None
    htp_resources: QhasTable[Resource] = msgspec.field(default_factory=QhasTable)


class QhasOp(msgspec.Struct):
    qnn_op: str
    qnn_op_type: str
    cycles: Amount
    percent_active_cycles: Annotated[float, msgspec.Meta(ge=0, le=100.001)] | None = None
    num_dominant_path_cycles_htp_0: Amount | None = None
    percent_dominant_path_cycles_htp_0: Amount | None = None
    dram_read: Amount | None = None
    dram_write: Amount | None = None
    vtcm_read: Amount | None = None
    vtcm_write: Amount | None = None


class _Tables(msgspec.Struct):
    htp_overall_summary: QhasTable[QhasSummary]
    qnn_op_instances_nodes: QhasTable[QhasOp] = msgspec.field(default_factory=QhasTable)


class _QhasDocument(msgspec.Struct):
    data: _Tables
    model_id: str | None = None


class Qhas(msgspec.Struct):
    name: str
    graph: str | None
    summary: QhasSummary
    ops: list[QhasOp]


def is_qhas(source: Source) -> bool:
    return bool(_MARK.search(source.opening))


def read_qhas(source: Source) -> Qhas:
    document = read_json(source, _QhasDocument, "a QHAS summary")
    summaries = document.data.htp_overall_summary.data
    if not summaries:
        raise source.error(
            "summarises no HTP core", "Run qnn-profile-viewer again on a log of level optrace."
        )
    # Cores run side by side, so the slowest sets the time.
    summary = max(summaries, key=lambda core: core.time_us)
    return Qhas(source.name, document.model_id, summary, document.data.qnn_op_instances_nodes.data)
