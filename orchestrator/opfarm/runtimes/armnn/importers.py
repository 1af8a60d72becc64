"""Imports Arm NN's JSON profile, alone or inside a program's output."""

import re
from collections.abc import Mapping

from opfarm.formats.source import Source
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.runtimes.armnn.collation import collate_armnn, preferred_backend
from opfarm.runtimes.armnn.placement import read_armnn_log
from opfarm.runtimes.armnn.profile import read_armnn_profile
from opfarm.runtimes.armnn.profile_json import START
from opfarm_protocol.result import RuntimeInfo

NAME = "Arm NN JSON profile"


def _load(sources: Mapping[str, Source]) -> ImportedProfile:
    profile = read_armnn_profile(sources[NAME])
    log = read_armnn_log(sources[NAME].lines())
    breakdown = collate_armnn(None, profile, refusals=log.refusals)
    backend = preferred_backend([*log.refusals, *(op.backend for op in breakdown.ops)])
    return ImportedProfile(
        measurements_of(breakdown, RuntimeInfo(name="armnn", version=log.version, backend=backend))
    )


def read_execute_network_log(source: Source) -> list[float]:
    """ExecuteNetwork's own help calls its `Inference time` crude, and Arm NN's `Execution time` better."""
    found: dict[str, list[float]] = {"Execution": [], "Inference": []}
    for line in source.lines():
        if logged := re.search(r"(?<!Overall )\b(Execution|Inference) time: (\d{1,12}(?:\.\d+)?) ms", line):
            found[logged[1]].append(float(logged[2]))
    times = found["Execution"] or found["Inference"]
    if 0 in times:
        raise source.error("rounds an inference's time to 0 ms")
    return [time_ms * 1000 for time_ms in times]


FORMATS = (Format("armnn-profile", NAME, lambda source: source.holds(START), _load),)
