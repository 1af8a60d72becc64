"""What only ONNX Runtime's log at severity 0 says of QNN: why nodes were refused, and compose times."""

import re
from datetime import datetime, timedelta

_NODE = re.compile(r"Operator type: (\S+) Node name: (.*) Node index: ([0-9]+)")
_REASON = "REASON : "
_RUN_TOGETHER = re.compile(r"(?<= QNN EP\.)(?=\S)")
"""The provider joins two of its sentences without a space."""
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}")
_MAX_REASON_LENGTH = 500
_MAX_LINE_LENGTH = 4096


def read_refusals(log: str) -> dict[str, str]:
    """Reasons by node name. An unnamed node goes by `Type_index`, as it does in the profile."""
    refusals: dict[str, str] = {}
    refused: list[str] | None = None
    for whole_line in log.splitlines():
        line = whole_line[:_MAX_LINE_LENGTH]
        if "Validation FAILED" in line:
            refused = []
        elif "Validation PASSED" in line:
            refused = None
        elif refused is not None and (node := _NODE.search(line)):
            refused.append(node[2] or f"{node[1]}_{node[3]}")
        elif refused is not None and _REASON in line:
            if reason := line.partition(_REASON)[2].strip()[:_MAX_REASON_LENGTH]:
                refusals.update(dict.fromkeys(refused, _RUN_TOGETHER.sub(" ", reason)))
            refused = None
    return refusals


def read_compose_times(log: str) -> list[float]:
    """Each partition's compose time in µs, from the log's timestamps. QNN's own profile has none."""
    times = []
    started = None
    for line in log.splitlines():
        if "ComposeGraph Graph name:" in line:
            started = _time_of(line)
        elif started and "GetGraphInfoFromModel completed" in line:
            ended = _time_of(line)
            if not ended or ended < started:
                return []
            times.append((ended - started) / timedelta(microseconds=1))
            started = None
    return times


def _time_of(line: str) -> datetime | None:
    stamp = _TIMESTAMP.search(line, 0, 64)
    try:
        return datetime.fromisoformat(stamp[0]) if stamp else None
    except ValueError:
        return None
