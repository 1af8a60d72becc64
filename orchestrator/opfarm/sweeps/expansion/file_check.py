"""`opfarm sweep check`: what a sweep file would run, and all that is wrong with it."""

import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from opfarm.bundles.catalog import BundleInfo
from opfarm.errors import SpecError
from opfarm.fleet.device import Device
from opfarm.store.files import FileStore
from opfarm.sweeps.expansion.planner import expand
from opfarm.sweeps.file.labels import resolve_labels
from opfarm.sweeps.file.parser import read_sweep
from opfarm.sweeps.file.problems import Problem, Problems
from opfarm.sweeps.plan import MAX_CELLS, Budgets, Hole
from opfarm_protocol.base import FileRef, Message


class CheckedCell(Message):
    model: str
    device: str
    configuration: str
    file: str | None
    bundle: str | None
    budgets: Budgets
    hole: Hole | None


class SweepCheck(Message):
    file: str
    ok: bool
    """It has no problem worse than a warning."""
    problems: list[Problem]
    name: str | None = None
    cells: list[CheckedCell] = []
    """Empty while a problem is fatal."""
    left_out: list[str] = []
    excluded: int = 0
    labels: dict[str, str] = {}
    limit: int = MAX_CELLS


def check_sweep(
    path: Path, devices: Sequence[Device], bundles: Sequence[BundleInfo], labels: Mapping[str, str]
) -> SweepCheck:
    problems = Problems(str(path))
    try:
        definition = read_sweep(path, problems)
    except SpecError as error:
        problems.add("fatal", *_line_and_message(error.message, problems.label), error.hint)
        return SweepCheck(file=str(path), ok=False, problems=problems.listed())
    resolved = resolve_labels(definition, labels, problems)
    with tempfile.TemporaryDirectory() as folder:
        expansion = expand(definition, devices, bundles, _Hashes(Path(folder)), problems)
    cells = [
        CheckedCell(
            **cell.model_dump(exclude={"spec"}),
            file=_shown(file, definition.folder) if file else None,
            bundle=cell.spec.bundle if cell.spec else None,
        )
        for cell, file in zip(expansion.cells, expansion.paths, strict=True)
    ]
    return SweepCheck(
        file=str(path),
        ok=all(problem.severity == "warning" for problem in problems.listed()),
        problems=problems.listed(),
        name=definition.name,
        cells=[] if problems.fatal() else cells,
        left_out=expansion.left_out,
        excluded=expansion.excluded,
        labels=resolved,
    )


def _line_and_message(message: str, label: str) -> tuple[int | None, str]:
    line, _, said = message.removeprefix(f"{label}, line ").partition(": ")
    return (int(line), said[0].upper() + said[1:]) if line.isdecimal() else (None, message)


def _shown(file: Path, folder: Path) -> str:
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


class _Hashes(FileStore):
    """Names files as a store does, and copies none."""

    def add(self, source: Path, name: str) -> FileRef:
        with source.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
            return FileRef(name=name, sha256=sha256, size_bytes=stream.tell())

    def add_bytes(self, content: bytes, name: str) -> FileRef:
        return FileRef(name=name, sha256=hashlib.sha256(content).hexdigest(), size_bytes=len(content))
