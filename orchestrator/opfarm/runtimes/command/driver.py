"""Runs a bundle's own program, round by round."""

import posixpath
import re
from dataclasses import replace

from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.bundles.declaration import Declaration, Section, flatten
from opfarm.bundles.linking import check_loadable, loader_words, with_dependencies
from opfarm.errors import RuntimeFailure, SpecError, suggest
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.command.collation import NEED_NO_PROOF, CommandPlan, read_round, timed_part
from opfarm.runtimes.command.outputs import CONVERTED
from opfarm.runtimes.command.placeholders import fill_environment, fill_words, placeholders, select
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES, QNN, is_emulator, qnn_environment, qnn_files
from opfarm.runtimes.rounds import SPOOL, Command, Loop, Purpose, Round, Setup
from opfarm_protocol.base import Notice
from opfarm_protocol.records import Samples
from opfarm_protocol.result import Latency, Measurements, RuntimeInfo
from opfarm_protocol.spec import JobSpec

INPUT_PLACEHOLDERS = {"inputs", "input_list", "named_input_list"}
_PILOT = Loop(iterations=2)


def check_fit(spec: JobSpec, bundle: str, declaration: Declaration, used: set[str]) -> list[Notice]:
    """`used` are the command's placeholders. Returns the warnings for a job that fits."""
    owner = f"{declaration.programs()[0]} in bundle {bundle}"
    if spec.runtime != declaration.runtime:
        raise SpecError(
            f"{owner} runs {declaration.runtime} models, but this job's runtime is {spec.runtime}.",
            f"Pass --runtime {declaration.runtime} with a model for it, or choose another bundle.",
        )
    if declaration.backends and spec.backend not in declaration.backends:
        raise SpecError(
            f"{owner} has no backend {spec.backend}.", suggest(spec.backend, declaration.backends)
        )
    if spec.runner:
        raise SpecError(f"{owner} takes the place of opfarm's runners.", "Leave out --runner.")
    passed_on_by = {
        "the model": {"model", "model_data"},
        "--threads": {"threads"} if spec.threads else None,
        "--iterations": {"iterations", "runs"} if spec.iterations else None,
        "--warmup": {"warmup", "untimed", "runs"} if spec.warmup else None,
        "--input": INPUT_PLACEHOLDERS if any(not each.generated for each in spec.inputs) else None,
        "--dim": {"dims", *INPUT_PLACEHOLDERS} if any(size != 1 for size in spec.dims.values()) else None,
        **{f"--option {key}": {f"option:{key}"} for key in spec.options},
    }
    for asked, wanted in passed_on_by.items():
        if wanted and not wanted & used:
            raise SpecError(
                f"{owner} would ignore {asked}: its command for {spec.backend} has no placeholder for it.",
                f"Add {{{min(wanted)}}} to the command in bundle.yaml, or run without {asked}.",
            )
    if spec.inputs and not used & INPUT_PLACEHOLDERS:
        return [Notice(code="own_inputs", message=f"{owner} makes up its own input values.")]
    return []


class StagedBundle:
    """A program may open any of its files, so all go but headers, and the QNN files that it cannot need."""

    def __init__(self, bundle: Bundle, backend: str, words: list[str], device: HeldDevice) -> None:
        self._bundle = bundle
        qnn = []
        if backend in BACKEND_LIBRARIES and "lib/libQnn" in " ".join(file.name for file in bundle.files):
            qnn = qnn_files(bundle, backend, device.facts)
        self._files = with_dependencies(
            bundle, [*qnn, *(file for file in bundle.files if _wanted(file, words))]
        )
        check_loadable(bundle, self._files, device.facts)
        self.folder = device.stage("libraries", self._files)
        self._loader = loader_words(self._files, self.folder)
        self.library_folders = [] if self._loader else [f"{self.folder}/lib"]
        self.environment = qnn_environment(self.folder, device.facts) if qnn else {}
        own = {posixpath.basename(path): path for path in reversed(device.facts.qnn_libraries)}
        name = BACKEND_LIBRARIES.get(backend)
        self.qnn_backend = f"{self.folder}/{qnn[0].name}" if qnn else name and own.get(name, name)

    def launch(self, program: str) -> list[str]:
        if program.startswith("/"):
            return [program]
        file = next((file for file in self._files if file.name == f"bin/{program}"), None)
        if file is None:
            raise RuntimeFailure(
                f"Bundle {self._bundle.name} has no {program} for this device.",
                "Add the bundle again with a build of it for this device among its sources.",
            )
        return [*(self._loader if file.libc == "glibc" else ()), f"{self.folder}/{file.name}"]


def _wanted(file: BundleFile, words: list[str]) -> bool:
    if re.fullmatch(QNN.members, file.name):
        return any(file.basename in word for word in words)
    return not file.name.startswith("include/")


class CommandDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        self._declaration = declaration = Declaration.model_validate(bundle.command)
        self._timed = select(declaration, spec.backend, profiled=False)
        self._profiled = select(declaration, spec.backend, profiled=True)
        used = placeholders(self._timed)
        warnings = check_fit(spec, bundle.name, declaration, used)
        self._counts_runs = bool(used & {"iterations", "runs"})
        words = [*self._profiled.words(), *flatten(declaration.convert)]
        self._staged = StagedBundle(bundle, spec.backend, words, device)
        for program in declaration.programs():
            self._staged.launch(program)
        options = {
            k: v for k, v in (declaration.options | spec.options).items() if v and f"option:{k}" in used
        }
        self._values = self._fixed_values(used | placeholders(self._profiled))
        self._fitted: Loop | None = None
        self._proven = False
        emulated = is_emulator(spec.backend, device.facts)
        self.setup = Setup(
            runtime=RuntimeInfo(name=spec.runtime, runner="command", options=options, emulated=emulated),
            warnings=warnings,
        )

    def timed(self, name: str, loop: Loop) -> Round:
        loop = self._fitted = self._fitted or self._fit(loop)
        plan = self._plan(loop)
        self.setup.command = plan.model_dump(mode="json")
        done, measured = self._run(name, "timed", self._timed, loop)
        self._proven = bool(measured.partitions)
        return self._with_samples(done, timed_part(measured, plan))

    def profile(self, loop: Loop) -> None:
        needs_proof = not self._proven and self.spec.backend not in NEED_NO_PROOF
        if self._profiled.outputs and (self.spec.level != "off" or needs_proof):
            self._run("profile", "profile", self._profiled, replace(loop, iterations=max(1, loop.iterations)))

    def _plan(self, loop: Loop) -> CommandPlan:
        return CommandPlan(
            declaration=self._declaration, iterations=loop.iterations if self._counts_runs else None
        )

    def _fit(self, loop: Loop) -> Loop:
        """A program knows counts but no time budgets, so a short run finds the counts that fit them."""
        if not self._counts_runs or (loop.budget_ms is None and loop.warmup_ms is None):
            return loop
        latency = timed_part(self._run("pilot", "tool", self._timed, _PILOT)[1], self._plan(_PILOT))
        each_ms = (latency.min or latency.mean or 1) / 1000

        def fitting(ceiling: int, budget_ms: int | None) -> int:
            return ceiling if budget_ms is None else min(ceiling, int(budget_ms / each_ms))

        iterations = max(1, loop.min_iterations, fitting(loop.iterations, loop.budget_ms))
        return Loop(warmup=fitting(loop.warmup, loop.warmup_ms), iterations=iterations)

    def _run(self, name: str, purpose: Purpose, section: Section, loop: Loop) -> tuple[Round, Measurements]:
        detailed = purpose == "profile" and self.spec.level in ("detailed", "optrace")
        values = self._values | {
            "iterations": [str(loop.iterations)],
            "warmup": [str(loop.warmup)],
            "untimed": [str(1 + loop.warmup)],
            "runs": [str(1 + loop.warmup + loop.iterations)],
            "level": ["detailed" if detailed else "basic"],
        }
        rounds = [self.device.run(name, purpose, self._command(section, values))]
        if self._declaration.convert:
            left = [file for file in rounds[0].files if file.name != SPOOL]
            values["round"] = [self.device.stage("inputs", left)]
            converter = section.model_copy(update={"arguments": self._declaration.convert})
            rounds.append(self.device.run(name + CONVERTED, "tool", self._command(converter, values)))
        return rounds[0], read_round(
            self._declaration, self.spec.backend, rounds[0], rounds, self.device.files
        )

    def _command(self, section: Section, values: dict[str, list[str]]) -> Command:
        program, *arguments = fill_words(section.arguments, values)
        return Command(
            [*self._staged.launch(program), *arguments],
            self._staged.environment | fill_environment(section.environment, values),
            self._staged.library_folders,
            writes_records=False,
        )

    def _fixed_values(self, used: set[str]) -> dict[str, list[str]]:
        spec = self.spec
        folder = self.device.stage("model", spec.model.files)
        model, *data = (f"{folder}/{file.name}" for file in spec.model.files)
        options = self._declaration.options | spec.options
        return {
            "model": [model],
            "model_data": data,
            "dims": [f"{name}:{size}" for name, size in spec.dims.items()],
            "threads": [str(spec.threads)] if spec.threads else [],
            "backend": [spec.backend],
            "bundle": [self._staged.folder],
            "qnn_backend": [self._staged.qnn_backend] if self._staged.qnn_backend else [],
            **{f"option:{key}": [value] for key, value in options.items() if value},
            **(self._stage_inputs() if used & INPUT_PLACEHOLDERS else {}),
        }

    def _stage_inputs(self) -> dict[str, list[str]]:
        folder = self.device.stage("inputs", [each.file for each in self.spec.inputs])
        paths = {each.name: f"{folder}/{each.file.name}" for each in self.spec.inputs}
        lines = {"input_list": paths.values(), "named_input_list": map(":=".join, paths.items())}
        lists = [
            self.device.files.add_bytes(f"{' '.join(line)}\n".encode(), name) for name, line in lines.items()
        ]
        folder = self.device.stage("inputs", lists)
        return {"inputs": list(paths.values()), **{name: [f"{folder}/{name}"] for name in lines}}

    def _with_samples(self, done: Round, latency: Latency) -> Round:
        """The caller paces rounds by a runner's records, so it gets these times as one. They are not kept."""
        times_us = (
            latency.rounds[0] if latency.rounds else [latency.mean or 0] * min(latency.count or 1, 1000)
        )
        times_ns = [min(round(time * 1000), 2**62) for time in times_us]
        record = Samples(source="runner", seq=0, kind="samples", phase="timed", times_ns=times_ns)
        spool = self.device.files.add_bytes(record.model_dump_json().encode(), SPOOL)
        return done.model_copy(
            update={"files": [spool, *(file for file in done.files if file.name != SPOOL)]}
        )
