"""Compares the outputs of two jobs that ran apart."""

from collections import defaultdict

from opfarm.analysis.outputs import compare_sketches
from opfarm.execution.output_checks import FIRST_ROUND, SideRounds, compare_sides, same_inputs
from opfarm.execution.output_rounds import sample_round
from opfarm.runtimes.rounds import LOG, Round
from opfarm.store.files import FileStore
from opfarm_protocol.base import FileRef
from opfarm_protocol.result import OutputCheck, Result
from opfarm_protocol.spec import JobSpec


def compare_stored(
    a: tuple[Result, JobSpec], b: tuple[Result, JobSpec], files: FileStore
) -> list[OutputCheck]:
    """From their raw outputs, or from their sketches once those are pruned."""
    old, new = _side(*a, files), _side(*b, files)
    if old and new:
        return compare_sides(old, new, files)
    return (
        compare_sketches(b[0].outputs, a[0].outputs) if same_inputs(a[1].inputs, b[1].inputs, files) else []
    )


def _side(result: Result, spec: JobSpec, files: FileStore) -> SideRounds | None:
    wanted = {FIRST_ROUND, *map(sample_round, range(len(spec.samples)))}
    kept: dict[str, list[FileRef]] = defaultdict(list)
    for artifact in result.artifacts:
        folder, _, name = artifact.name.partition("/")
        if folder in wanted or name == LOG:  # A log may hold the scales of the outputs.
            kept[folder].append(FileRef(name=name, sha256=artifact.sha256, size_bytes=artifact.size_bytes))
    if not wanted & kept.keys() or not all(
        files.retain(file.sha256) for folder in kept.values() for file in folder
    ):
        return None
    return SideRounds(
        spec, {name: Round(name=name, purpose="reference", files=own) for name, own in kept.items()}
    )
