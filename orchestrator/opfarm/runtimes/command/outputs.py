"""Reads the files that a bundle's program declares, with the readers that `opfarm import` uses."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from opfarm.analysis.latency import summarize_latency
from opfarm.bundles.declaration import LISTED_TIMES, OutputFormat
from opfarm.errors import RuntimeFailure, SpecError
from opfarm.formats.source import Source
from opfarm.importing.detection import all_formats, import_profiles
from opfarm.runtimes.registry import all_runtimes
from opfarm.runtimes.rounds import LOG, SPOOL, Round
from opfarm.store.files import FileStore
from opfarm_protocol.result import Measurements, RuntimeInfo

CONVERTED = "-converted"
"""Ends the name of the round in which the `convert` program ran."""
SEE_FILES = "`opfarm job logs JOB` shows what the program said, and `opfarm job fetch JOB` gives its files."


def _listed_times(unit_us: int, source: Source) -> list[float]:
    times = []
    for number, line in enumerate(source.lines(), 1):
        if line.strip() and not line.startswith("#"):
            time = float(line) if re.fullmatch(r"\s*\d*\.?\d+([eE][-+]?\d+)?\s*", line) else math.nan
            if not 0 < time < math.inf:
                raise source.error(f"has {line[:40]!r} at line {number}, where a time above 0 belongs")
            times.append(time * unit_us)
    return times


def find_outputs(
    outputs: Mapping[str, OutputFormat], done: Round, rounds: Sequence[Round], files: FileStore
) -> tuple[dict[OutputFormat, Source], list[str]]:
    """The outputs that are there, and the patterns of those that are missing or empty."""
    places = [done, *(each for each in rounds if each.name == done.name + CONVERTED)]
    found, missing = {}, []
    for pattern, kind in outputs.items():
        matches = [file for place in places for file in place.matching(pattern.removeprefix("./"))]
        own = [file for file in matches if file.name not in (LOG, SPOOL)]
        if len(own) > 1:
            raise RuntimeFailure(
                f"The output {pattern} matches both {own[0].name} and {own[1].name}.",
                "Make the pattern in bundle.yaml match one file.",
            )
        file = done.find(LOG) if pattern == LOG else next(iter(own), None)
        if file and file.size_bytes:
            found[kind] = Source(files.path(file.sha256), file.name)
        else:
            missing.append(pattern)
    return found, missing


def read_outputs(sources: Mapping[OutputFormat, Source]) -> Measurements:
    """Plain times, where there are any, take the place of a profile's."""
    logs = {kind: read for runtime in all_runtimes() for kind, read in runtime.latency_logs().items()}
    logs |= {kind: partial(_listed_times, unit_us) for kind, unit_us in LISTED_TIMES.items()}
    try:
        measured = _import({kind: source for kind, source in sources.items() if kind not in logs})
        for kind in sources.keys() & logs.keys():
            times = [round(time, 6) for time in logs[kind](sources[kind])]
            measured.latency_us = summarize_latency([times], profiled=bool(measured.ops))
            measured.first_inference_us = None
    except SpecError as error:
        raise RuntimeFailure(f"The program's output {error.message.rstrip('.')}.", SEE_FILES) from error
    return measured


def _import(sources: Mapping[str, Source]) -> Measurements:
    if not sources:
        return Measurements(runtime=RuntimeInfo(name="unknown"))
    for declared in all_formats():
        if (source := sources.get(declared.key)) and not declared.sniff(source):
            raise source.error(f"is not in its declared format ({declared.name})")
    with (
        TemporaryDirectory() as folder
    ):  # Stored files are named by their hashes, which no message should show.
        links = {Path(folder, source.name): source.path for source in sources.values()}
        for link, stored in links.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(stored)
        return import_profiles(list(links)).measurements
