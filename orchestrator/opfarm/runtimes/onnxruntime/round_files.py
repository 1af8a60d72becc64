"""Finds what ONNX Runtime's and QNN's files say among an attempt's rounds."""

import shlex
from collections.abc import Sequence
from functools import partial

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.generation import join_phases
from opfarm.errors import SpecError
from opfarm.runtimes.generation import profiled_steps
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.runtimes.onnxruntime.collation.breakdown import collate_onnxruntime
from opfarm.runtimes.onnxruntime.decode_profile import last_generation
from opfarm.runtimes.onnxruntime.profile import OrtProfile, read_ort_profile
from opfarm.runtimes.onnxruntime.qnn_log import read_compose_times, read_refusals
from opfarm.runtimes.qnn import viewer
from opfarm.runtimes.qnn.profile import read_qnn_csv
from opfarm.runtimes.qnn.qhas import Qhas, read_qhas
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.records import Placed
from opfarm_protocol.spec import JobSpec

COMPILE = "compile"
OPTRACE_COMPILE = "compile-optrace"
EXPLAIN = "explain"
ORT_PROFILE = "profile.json"
QNN_CSV = "qnn_profile.csv"
SCHEMATICS = "*_schematic.bin"


def backends_used(requested: str, placed: Sequence[Placed], profile: OrtProfile | None) -> set[str]:
    if not placed and profile is None:
        return set()
    return {
        p.backend for p in collate_onnxruntime(backend=requested, placed=placed, profile=profile).partitions
    }


def collate_rounds(spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
    named = {done.name: done for done in rounds}
    profiled = next((done for done in reversed(rounds) if done.purpose == "profile"), None)
    compiled = named.get(OPTRACE_COMPILE if profiled and profiled.name == "optrace" else COMPILE)
    # A reloaded context binary shows each partition as one node, so the compile round knows more.
    placing = compiled or profiled or min(rounds, key=lambda done: done.purpose != "timed", default=None)
    profile = profiled.source(files, ORT_PROFILE) if profiled else None
    qnn = profiled.source(files, QNN_CSV) if profiled else None
    qnn_load = named[COMPILE].source(files, QNN_CSV) if COMPILE in named else None
    verbose_log = named[EXPLAIN].log(files) if EXPLAIN in named else ""
    collate = partial(
        collate_onnxruntime,
        backend=spec.backend,
        placed=placing.records(files, Placed) if placing else (),
        model_nodes=onnx_file.nodes(onnx_file.load(files.path(spec.model.files[0].sha256))),
    )
    if spec.prompt and profile:
        phases = last_generation(profile, profiled_steps(spec))
        return join_phases({phase: collate(profile=own) for phase, own in phases.items()})
    warnings: list[Notice] = []
    breakdown = collate(
        profile=read_ort_profile(profile) if profile else None,
        qnn=read_qnn_csv(qnn) if qnn else None,
        qnn_load=read_qnn_csv(qnn_load) if qnn_load else None,
        refusals=read_refusals(verbose_log),
        compose_us=read_compose_times(verbose_log),
        qhas=_summaries(rounds, files, warnings),
    )
    breakdown.warnings += warnings
    if profiled and qnn:
        _judge_level(breakdown, profiled, rounds)
    return breakdown


def _summaries(rounds: Sequence[Round], files: FileStore, warnings: list[Notice]) -> list[Qhas]:
    summaries = []
    for source in filter(None, (done.source(files, viewer.QHAS) for done in rounds)):
        try:
            summaries.append(read_qhas(source))
        except SpecError as error:
            warnings.append(Notice(code="viewer_failed", message=error.message))
    return summaries


def _judge_level(breakdown: Breakdown, profiled: Round, rounds: Sequence[Round]) -> None:
    """By the files that were delivered, since version numbers do not tell."""
    log = profiled.find(viewer.QNN_LOG)
    schematics = [f"{done.name}/{file.name}" for done in rounds for file in done.matching(SCHEMATICS)]
    if log is None:
        message = "This QNN wrote the CSV alone. The log for qnn-profile-viewer needs SDK 2.39 or later."
        breakdown.warnings.append(Notice(code="qnn_log_missing", message=message))
    elif profiled.name == "optrace" and not schematics:
        message = "No schematic was written. A precompiled model needs the one from its own compilation."
        breakdown.warnings.append(Notice(code="schematic_missing", message=message))
    elif profiled.name == "optrace" and breakdown.level != "basic":
        breakdown.level = "optrace"
        breakdown.accelerator["viewer_commands"] = _viewer_commands(f"{profiled.name}/{log.name}", schematics)


def _viewer_commands(log: str, schematics: Sequence[str]) -> list[str]:
    """To be run in the folder that `opfarm job fetch` fills."""
    runs = [
        shlex.join(
            [
                viewer.PROGRAM,
                *viewer.viewer_arguments("qhas.json", viewer.READER, log, s, f"optrace-{n}.json"),
            ]
        )
        for n, s in enumerate(schematics, 1)
    ]
    return [f"echo {shlex.quote(viewer.CONFIG)} > qhas.json", *runs]
