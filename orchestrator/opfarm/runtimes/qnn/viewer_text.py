"""What `qnn-profile-viewer` prints: the same events as its CSV, but averaged over all executions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opfarm.formats.source import Source
from opfarm.runtimes.qnn.profile import QnnProfile, profile_of_rows
from opfarm.runtimes.qnn.profile_rows import QnnRow

SIGN = re.compile(r"Execute\sStats\s\(Average\):|Qnn\sInit/Prepare/Finalize")

_AVERAGE, _MINIMUM = "Execute Stats (Average)", "Execute Stats (Min)"
_MESSAGES = {
    "Init Stats": "INIT",
    "Compose Graphs Stats": "COMPOSE GRAPHS",
    "Finalize Stats": "FINALIZE",
    _AVERAGE: "EXECUTE",
}
_SECTION = re.compile(r"([A-Z][\w -]{0,40} Stats(?: \(\w{1,20}\))?):")
_GRAPH = re.compile(r"Graph ([0-9]{1,9}) \((.*)\):")
_FIGURE = re.compile(r"(.*): *([0-9]{1,18}(?:\.[0-9]{1,18})?) +(us|cycles|count)")
_HAS_UNIT = re.compile(r": .*[0-9] +(?:us|cycles|count)$")
_BACKEND = re.compile(r"Backend \((.*)\)")
_ABOUT_AN_OP = re.compile(r"(?:Wait|Overlap)(?: \(\w+\))? time")
"""The linting level prints these under each op."""
_END_OF_SECTION = QnnRow("DE-INIT", 0, "US", by_backend=False, is_root=True, identifier="")


@dataclass
class ViewerText:
    profile: QnnProfile
    """Each graph has one execution, which is its average."""
    minimums_us: list[float]


def read_viewer_text(source: Source) -> ViewerText:
    minimums_us: list[float] = []
    profile = profile_of_rows(_rows(source, minimums_us), source)
    if profile.cut_off or not profile.executions:
        raise source.error(
            "ends before the average times of its graphs do",
            "It is cut off, or no graph was executed. Give all that qnn-profile-viewer printed.",
        )
    profile.averaged = True
    return ViewerText(profile, minimums_us)


def _rows(source: Source, minimums_us: list[float]) -> Iterator[QnnRow]:
    section = graph = ""
    for number, line in enumerate(source.lines(), 1):
        text = line.replace("\u00a0", " ").strip().lstrip("- ")
        if title := _SECTION.fullmatch(text):
            section, graph = title[1], ""
            if section == _AVERAGE:
                minimums_us.clear()
            yield _END_OF_SECTION
        elif named := _GRAPH.fullmatch(text):
            graph = f"Graph {named[1]}: {named[2]}"
        elif figure := _FIGURE.fullmatch(text):
            label, value, unit = figure[1].strip(), round(float(figure[2])), figure[3].upper()
            if section == _MINIMUM and label == "NetRun":
                minimums_us.append(value)
            elif (message := _MESSAGES.get(section)) and not _ABOUT_AN_OP.fullmatch(label):
                total = _BACKEND.fullmatch(label)
                if label == "NetRun":
                    yield QnnRow(message, value, unit, False, True, graph or "graph")
                else:
                    yield QnnRow(message, value, unit, True, bool(total), total[1] if total else label)
        elif section in _MESSAGES and _HAS_UNIT.search(text[-200:]):
            raise source.error(
                f"cannot be read at line {number}: {text[:120]!r}",
                "Give the text as qnn-profile-viewer printed it.",
            )
