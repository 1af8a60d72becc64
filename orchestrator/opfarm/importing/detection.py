"""Tells each file's format from its content, and hands the files to their family."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opfarm.analysis.coverage import coverage_notices
from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.importing import aihub, genie
from opfarm.importing.format import Format, ImportedProfile
from opfarm.importing.wrong_files import refuse_stranger, unknown_format
from opfarm.runtimes.registry import all_runtimes
from opfarm_protocol.result import Measurements

_APART = "Import each with a command of its own, then use `opfarm compare`."
_FREE_FORM = ("details", "accelerator")


def all_formats() -> list[Format]:
    formats = [each for runtime in all_runtimes() for each in runtime.import_formats()]
    return sorted([*formats, aihub.FORMAT, genie.FORMAT], key=lambda each: each.weakness)


def import_profiles(paths: Sequence[Path]) -> ImportedProfile:
    """The files of one run become one result. Raises `SpecError` for anything else."""
    if not paths:
        raise SpecError("no file to import", "Name one or more profile files.")
    files: dict[Format, Source] = {}
    for source in sources_of(paths):
        found = format_of(source)
        for other, earlier in files.items():
            if other is found:
                raise earlier.error(
                    f"and {source.name} have the same format ({found.name}), so they are two runs", _APART
                )
            if other.load is not found.load:
                raise earlier.error(
                    f"({other.name}) and {source.name} ({found.name}) cannot be of one run", _APART
                )
        files[found] = source
    (first, source), *_ = files.items()
    imported = first.load({found.name: source for found, source in files.items()})
    _check_numbers(imported.measurements, source)
    _warn_of_cut_gzip(imported.measurements, list(files.values()))
    imported.measurements.warnings += coverage_notices(imported.measurements)
    return replace(imported, model_name=imported.model_name or _stem(paths[0]))


def format_of(source: Source) -> Format:
    refuse_stranger(source)
    for known in all_formats():
        if known.sniff(source):
            return known
    raise unknown_format(source, [known.name for known in all_formats()])


def sources_of(paths: Sequence[Path]) -> Iterator[Source]:
    names = [path.name for path in paths]
    for path in paths:
        source = Source(path, str(path) if names.count(path.name) > 1 else None)
        if path.is_dir():
            raise SpecError(f"{path} is a folder", "Name the profile files inside it.")
        if path.exists() and not path.is_file():
            raise SpecError(
                f"{path} is a pipe or a device, which can be read only once", "Save it to a file first."
            )
        yield source


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz") or path.name).stem


def _check_numbers(measurements: Measurements, source: Source) -> None:
    if where := next(_impossible(measurements.model_dump(), "", signed=False), None):
        raise source.error(f"is damaged: it gives {where}")


def _impossible(value: object, name: str, *, signed: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _impossible(inner, key, signed=signed or key in _FREE_FORM)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _impossible(inner, name, signed=signed)
    elif (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, int | float) and value < 0 and not signed
    ):
        yield f"{value} for {name}"


def _warn_of_cut_gzip(measurements: Measurements, sources: list[Source]) -> None:
    told = [notice.message for notice in measurements.warnings if notice.code == "profile_cut_off"]
    for source in sources:
        if source.cut_off and not any(source.name in message for message in told):
            measurements.warnings.append(source.cut_off_notice("what could be unpacked"))
