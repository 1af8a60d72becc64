"""Chooses the ONNX Runtime runner for a device, and stages it."""

from pathlib import Path

import opfarm_agent
from opfarm.bundles.bundle import Bundle
from opfarm.errors import RuntimeFailure
from opfarm.runtimes.base import Bench
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.spec import RunnerKind

_PYTHON_SOURCES = Path(opfarm_agent.__file__).with_name("python")


def stage_runner(asked: RunnerKind | None, bundle: Bundle, bench: Bench) -> tuple[RunnerKind, list[str]]:
    """Its kind, and the words that start it. Python where there is one, since it needs no compiler."""
    facts = bench.facts
    prebuilt = bundle.find(RECIPE.program)
    kind = asked or ("python" if facts.python and not prebuilt else "native")
    if kind == "native":
        program = native_runner(RECIPE, bundle, facts, bench.files, bench.progress)
        return kind, [f"{bench.stage('agent', [program])}/{program.name}"]
    if not facts.python:
        raise RuntimeFailure("The device has no Python 3.8 or later with ctypes.", "Leave --runner out.")
    sources = [bench.files.add(path, path.name) for path in _PYTHON_SOURCES.glob("*.py")]
    return kind, [facts.python, "-I", "-B", f"{bench.stage('agent', sources)}/onnxruntime_runner.py"]
