"""Runs LiteRT's rounds, and proves where the model ran."""

from collections.abc import Sequence

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.binaries import version_key
from opfarm.bundles.bundle import SYSTEM, Bundle
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import RuntimeFailure
from opfarm.formats.tflite import TfliteModel, read_tflite
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.litert.events import collate_litert, read_litert_events
from opfarm.runtimes.litert.runtime import NEWEST_VERSION, OLDEST_VERSION, RECIPE
from opfarm.runtimes.rounds import Command, Loop, Purpose, Round, Setup
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.result import RuntimeInfo
from opfarm_protocol.spec import InputSpec, JobSpec

PROFILE = "profile.tsv"

_HOW_TO_BUNDLE = (
    f"Run `opfarm bundle add litert ai-edge-litert=={NEWEST_VERSION}`, then pass `--bundle litert`."
)


def collate_round(spec: JobSpec, done: Round, files: FileStore) -> Breakdown:
    source = done.source(files, PROFILE)
    if source is None:
        raise RuntimeFailure(
            f"The runner wrote no {PROFILE}, so nothing proves where the model ran.",
            f"Remove {RECIPE.program} from the bundle, so that opfarm builds its own.",
        )
    events = read_litert_events(source)
    # At `off` the round ran only to prove the placement, and one cold inference is no measurement.
    return collate_litert(spec.backend, events, _model(spec, files), with_times=spec.level != "off")


class LiteRtDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        version = bundle.components.get("litert")
        runtime = RuntimeInfo(name=spec.runtime, version=version, runner="native", options=dict(spec.options))
        self.setup = Setup(runtime=runtime, warnings=_check_version(bundle.name, version))
        self._suffix = ".dylib" if device.facts.os == "macos" else ".so"
        self._library = f"libLiteRt{self._suffix}"
        folder = None if bundle.name == SYSTEM else f"{self._stage_libraries()}/lib"
        self._library_folders = [folder] if folder else []
        self._launch = [device.stage_runner(RECIPE, bundle)]
        self._launch += ["--library", f"{folder}/{self._library}" if folder else self._library]
        self._inputs = self.staged_inputs(spec.inputs)
        self.model = f"{device.stage('model', spec.model.files)}/{spec.model.files[0].name}"
        if "signature" in spec.options:
            names = list(_model(spec, device.files).signatures)
            self._launch += ["--signature", str(names.index(spec.options["signature"]))]
        self._settings = ["--threads", str(spec.threads)] if spec.threads else []
        self._settings += ["--gpu"] if spec.backend == "gpu" else []
        self._settings += ["--no-xnnpack"] if spec.options.get("xnnpack") == "false" else []

    def timed(self, name: str, loop: Loop) -> Round:
        return self._run(name, "timed", [*self._settings, *loop.arguments()])

    def profile(self, loop: Loop) -> None:
        """Only the profiler shows what was delegated, so this runs at every level."""
        arguments = (Loop() if self.spec.level == "off" else loop).arguments()
        done = self._run("profile", "profile", [*self._settings, *arguments, "--profile"])
        breakdown = collate_round(self.spec, done, self.device.files)
        backend = self.spec.backend
        if backend != "cpu" and all(partition.backend != backend for partition in breakdown.partitions):
            types = ", ".join(sorted({fallback.type for fallback in breakdown.fallbacks})[:8])
            raise RuntimeFailure(
                f"Nothing ran on {backend}: it took none of the model's ops ({types}).",
                "Convert the model to operators, types and fixed shapes that it has, or use --backend cpu.",
            )

    @property
    def has_cpu_reference(self) -> bool:
        return self.spec.backend != "cpu"

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        self.device.run(
            name, "reference", self.untimed(self.model, on_cpu=plain, inputs=self.staged_inputs(inputs))
        )

    def layers(self, first: Round) -> None:
        from opfarm.runtimes.litert.layers import LiteRtLayers

        LiteRtLayers(self).run(first)

    def untimed(self, model: str, *, on_cpu: bool = False, inputs: Sequence[str] | None = None) -> Command:
        """One inference that writes its outputs, as the job runs or on the CPU without XNNPACK."""
        settings = ["--no-xnnpack"] if on_cpu else self._settings
        return self._command(model, inputs or self._inputs, [*settings, *Loop(keep_outputs=True).arguments()])

    def _run(self, name: str, purpose: Purpose, words: Sequence[str]) -> Round:
        return self.device.run(name, purpose, self._command(self.model, self._inputs, words))

    def _command(self, model: str, inputs: Sequence[str], words: Sequence[str]) -> Command:
        return Command([*self._launch, *inputs, "--model", model, *words], {}, self._library_folders)

    def _stage_libraries(self) -> str:
        roots = self.bundle.matching(f"lib/{self._library}")
        if not roots:
            raise RuntimeFailure(
                f"The bundle {self.bundle.name} has no {self._library} for this device.", _HOW_TO_BUNDLE
            )
        if self.spec.backend == "gpu":
            roots += self.bundle.matching(f"lib/libLiteRt*Accelerator{self._suffix}")
        libraries = with_dependencies(self.bundle, roots)
        check_loadable(self.bundle, libraries, self.device.facts)
        return self.device.stage("libraries", libraries)


def _model(spec: JobSpec, files: FileStore) -> TfliteModel:
    return read_tflite(files.path(spec.model.files[0].sha256), spec.model.name)


def _check_version(bundle: str, version: str | None) -> list[Notice]:
    """Where the bundle does not tell, the runner judges by the library's functions."""
    if version is None:
        return []
    found, newest = version_key(version), version_key(NEWEST_VERSION)
    if found < version_key(OLDEST_VERSION) or found[0] > newest[0]:
        raise RuntimeFailure(
            f"The bundle {bundle} has LiteRT {version}, and opfarm needs {OLDEST_VERSION} or a later 2.x.",
            _HOW_TO_BUNDLE,
        )
    if found[:2] <= newest[:2]:
        return []
    message = f"LiteRT {version} is newer than opfarm knows ({NEWEST_VERSION}), and may ignore its settings."
    return [Notice(code="untested_runtime", message=message)]
