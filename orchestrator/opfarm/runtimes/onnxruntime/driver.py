"""Runs ONNX Runtime's rounds, and proves in each one where the model ran."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import opfarm_agent
from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import OpfarmError, RuntimeFailure
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.generation import generation_arguments
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.runtimes.onnxruntime.decoder import plan_decoder
from opfarm.runtimes.onnxruntime.decoder_config import GENAI_CONFIG, DecoderConfig, read_genai_config
from opfarm.runtimes.onnxruntime.options import OPTIMIZATION_LEVELS, provider_of, split_options
from opfarm.runtimes.onnxruntime.profile import read_ort_profile
from opfarm.runtimes.onnxruntime.round_files import ORT_PROFILE, backends_used
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.runtimes.rounds import Command, Loop, Round, Setup
from opfarm_protocol.base import Notice
from opfarm_protocol.records import Placed
from opfarm_protocol.result import RuntimeInfo
from opfarm_protocol.spec import InputSpec, JobSpec, RunnerKind

_PYTHON_SOURCES = Path(opfarm_agent.__file__).with_name("python")
LIBRARY = "lib/libonnxruntime.so"
BRIDGE = "libonnxruntime_providers_shared.so"


def stage_runner(
    asked: RunnerKind | None, bundle: Bundle, device: HeldDevice
) -> tuple[RunnerKind, list[str]]:
    """Its kind, and the words that start it. Python where there is one, since it needs no compiler."""
    facts = device.facts
    prebuilt = bundle.find(RECIPE.program)
    kind = asked or ("python" if facts.python and not prebuilt else "native")
    if kind == "native":
        return kind, [device.stage_runner(RECIPE, bundle)]
    if not facts.python:
        raise RuntimeFailure("The device has no Python 3.8 or later with ctypes.", "Leave --runner out.")
    sources = [device.files.add(path, path.name) for path in _PYTHON_SOURCES.glob("*.py")]
    return kind, [facts.python, "-I", "-S", "-B", f"{device.stage('agent', sources)}/onnxruntime_runner.py"]


def pairs(flag: str, values: Mapping[str, object]) -> list[str]:
    return [word for key, value in values.items() for word in (flag, key, str(value))]


class OnnxDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        self.options = split_options(spec.options, spec.backend)
        self.provider = provider_of(spec.backend)
        self.environment: dict[str, str] = {}
        self.library_folders: list[str] = []
        self.plugin: str | None = None
        self._placement_recorded = True
        self._library = LIBRARY.removeprefix("lib/")
        if bundle.name != SYSTEM:
            self._stage_libraries()
        runner, self._launch = stage_runner("native" if spec.prompt else spec.runner, bundle, device)
        self.model = f"{device.stage('model', spec.model.files)}/{spec.model.files[0].name}"
        self._inputs = self.staged_inputs(spec.inputs)
        self.setup = Setup(runtime=RuntimeInfo(name=spec.runtime, runner=runner, options=dict(spec.options)))
        self._plan = self._plan_generation() if spec.prompt else []

    def timed(self, name: str, loop: Loop) -> Round:
        command = self.command(self.model, [*loop.arguments(), *self._generation()])
        return self.proven(self.device.run(name, "timed", command))

    def profile(self, loop: Loop) -> None:
        if self.wants_profile():
            command = self.command(
                self.model, [*loop.arguments(), *self._generation(short=True), "--profile"]
            )
            self.proven(self.device.run("profile", "profile", command))

    @property
    def has_cpu_reference(self) -> bool:
        return self.provider is not None

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        words = [*self.staged_inputs(inputs), *self._generation(short=True)]
        if plain:
            # Barely optimized, so that a quantized model's reference is its exact arithmetic.
            self.device.run(name, "reference", self._on_cpu(self.model, words, optimization="1"))
        else:
            self.proven(self.device.run(name, "reference", self.untimed(self.model, inputs=words)))

    def layers(self, first: Round) -> None:
        from opfarm.runtimes.onnxruntime.layers import OnnxLayers

        OnnxLayers(self).run(first)

    def untimed(self, model: str, *, on_cpu: bool = False, inputs: Sequence[str] | None = None) -> Command:
        """One inference that writes its outputs, as the job runs or on the CPU with no optimization."""
        if on_cpu:
            return self._on_cpu(model, inputs, optimization="0")
        return self.command(model, Loop(keep_outputs=True).arguments(), inputs=inputs)

    def _on_cpu(self, model: str, inputs: Sequence[str] | None, *, optimization: str) -> Command:
        words = [
            *self._base(model, inputs),
            "--optimization",
            optimization,
            *Loop(keep_outputs=True).arguments(),
        ]
        return Command(words, self.environment, self.library_folders)

    def wants_profile(self) -> bool:
        """Before 1.24 only a profile shows the placement, so one is taken even at level `off`."""
        return self.spec.level != "off" or not self._placement_recorded

    def command(
        self,
        model: str,
        arguments: Sequence[str],
        provider_options: Mapping[str, str] = {},
        session_options: Mapping[str, str] = {},
        inputs: Sequence[str] | None = None,
    ) -> Command:
        words = [*self._base(model, inputs), *arguments]
        words += pairs("--session-option", {**self.options.session, **session_options})
        if level := self.options.ours.get("graph_optimization_level"):
            words += ["--optimization", OPTIMIZATION_LEVELS[level]]
        if self.provider:
            words += ["--provider", self.provider]
            words += ["--provider-library", self.plugin] if self.plugin else []
            words += pairs("--provider-option", {**self.options.provider, **provider_options})
        return Command(words, self.environment, self.library_folders)

    def proven(self, done: Round) -> Round:
        """A provider that cannot start leaves everything to the CPU without a word, so check every round."""
        files = self.device.files
        if done.purpose == "profile":
            self.require(done, ORT_PROFILE, "ONNX Runtime")
        placed = done.records(files, Placed)
        self._placement_recorded = bool(placed)
        if self.provider is None:
            return done
        source = None if placed else done.source(files, ORT_PROFILE)
        used = backends_used(self.spec.backend, placed, read_ort_profile(source) if source else None)
        if used and self.spec.backend not in used:
            raise self.nothing_ran(done)
        if not used and done.purpose == "timed":
            self.warn_unproven()
        return done

    def nothing_ran(self, done: Round) -> OpfarmError:
        return RuntimeFailure(
            f"Nothing ran on {self.spec.backend}: ONNX Runtime placed every op on the CPU.",
            "The provider takes none of this model's ops. Use another backend, or export the model for it.",
        )

    def warn_unproven(self) -> None:
        self.warn(
            "placement_from_profile",
            "This ONNX Runtime shows placement only in a profile, so it was proven in the profiled pass "
            "and not in the timed rounds. Version 1.24 and later prove it in each.",
        )

    def warn(self, code: str, message: str) -> None:
        if all(notice.code != code for notice in self.setup.warnings):
            self.setup.warnings.append(Notice(code=code, message=message))

    def require(self, done: Round, name: str, writer: str) -> None:
        file = done.find(name)
        if file is None or file.size_bytes == 0:
            raise RuntimeFailure(
                f"{writer} wrote no profile: {name} is missing or empty.",
                "This build may lack profiling. Use another bundle, or --level off.",
            )

    def provider_files(self) -> list[BundleFile]:
        """What the provider needs besides the runtime, in a folder of its own."""
        return []

    def _plan_generation(self) -> list[str]:
        spec, files = self.spec, self.device.files
        paths = {file.name: files.path(file.sha256) for file in spec.model.files}
        config = read_genai_config(paths[GENAI_CONFIG]) if GENAI_CONFIG in paths else DecoderConfig()
        plan = plan_decoder(onnx_file.load(paths[spec.model.files[0].name]), config, spec.model.name)
        self.setup.runtime.options["cache"] = "shared" if plan.shares_cache else "copied"
        return plan.arguments(sum(filter(None, (spec.depth, spec.prompt, spec.decode))))

    def _generation(self, *, short: bool = False) -> list[str]:
        return [*generation_arguments(self.spec, profiled=short), *self._plan]

    def _stage_libraries(self) -> None:
        core = self.bundle.find(LIBRARY)
        if core is None:
            raise RuntimeFailure(
                f"The bundle {self.bundle.name} has no ONNX Runtime for this device.",
                "Add a bundle with one among its sources, such as `onnxruntime` or its Android AAR.",
            )
        found = self.bundle.matching(f"lib/libonnxruntime_providers_{(self.provider or 'cpu').lower()}.so")
        plugins = [file for file in found if BRIDGE not in file.needed]
        # A provider that is built as a shared library is looked for beside the runtime.
        bridged = [file for file in found if file not in plugins]
        runner_needs = with_dependencies(self.bundle, self.bundle.matching(RECIPE.program))
        groups = [[core, *bridged, *runner_needs], [*plugins, *self.provider_files()]]
        groups = [with_dependencies(self.bundle, group) for group in groups if group]
        check_loadable(self.bundle, [file for group in groups for file in group], self.device.facts)
        folders = [self.device.stage("libraries", group) for group in groups]
        self._library = f"{folders[0]}/{LIBRARY}"
        self.library_folders = [f"{folder}/lib" for folder in reversed(folders)]
        self.plugin = f"{folders[-1]}/{plugins[0].name}" if plugins else None

    def _base(self, model: str, inputs: Sequence[str] | None) -> list[str]:
        words = [*self._launch, "--library", self._library, "--model", model, *(inputs or self._inputs)]
        words += pairs("--dim", self.spec.dims)
        return [*words, "--threads", str(self.spec.threads)] if self.spec.threads else words
