"""Runs Arm NN's rounds, and proves in each one where the model ran."""

import re
from collections.abc import Sequence

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.bundles.linking import check_loadable, loader_words, with_dependencies
from opfarm.errors import RuntimeFailure, SpecError
from opfarm.formats.source import Source
from opfarm.runtimes.armnn.collation import collate_armnn, is_op
from opfarm.runtimes.armnn.placement import NATIVE_BACKENDS, ArmnnLayer, read_armnn_graph, read_armnn_log
from opfarm.runtimes.armnn.profile import read_armnn_profile
from opfarm.runtimes.armnn.runtime import RECIPE
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.rounds import Command, Loop, Purpose, Round, Setup
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.result import RuntimeInfo
from opfarm_protocol.spec import InputSpec, JobSpec

GRAPH = "graph.dot"
PROFILE = "profile.json"
DEBIAN_PACKAGES = (
    *("libarmnn33t64", "libarmnn-dev", "libarmnntfliteparser24t64", "libarmnntfliteparser-dev"),
    *("libarmnn-cpuref-backend33", "libflatbuffers23.5.26", "libc6", "libstdc++6", "libgcc-s1"),
)

_HOW_TO_BUNDLE = (
    "Run `opfarm bundle add armnn SOURCE...`, then pass `--bundle armnn`. The sources are a build of Arm NN "
    "23.08 or later for the device (a folder or archive with libarmnn.so, libarmnnTfLiteParser.so and "
    "include/), or these .deb files of Debian 13, which `apt-get download` fetches: "
    f"{' '.join(DEBIAN_PACKAGES)}. docs/armnn.md lists those for cpuacc and gpuacc."
)
_HEADERS = ("include/armnn/ArmNN.hpp", "include/armnnTfLiteParser/ITfLiteParser.hpp")
_OLDEST_ABI = 33


def written(done: Round, name: str, files: FileStore) -> Source:
    if source := done.source(files, name):
        return source
    raise RuntimeFailure(
        f"The Arm NN runner wrote no {name}.",
        f"Remove {RECIPE.program} from the bundle, so that opfarm builds its own.",
    )


def placement_of(done: Round, files: FileStore) -> tuple[list[ArmnnLayer], dict[str, dict[str, str]]]:
    """The layers that a round ran, and why backends refused some."""
    refusals = read_armnn_log(done.log(files).splitlines()).refusals
    return read_armnn_graph(written(done, GRAPH, files)), refusals


def collate_rounds(spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
    measured = [done for purpose in ("profile", "timed") for done in rounds if done.purpose == purpose]
    if not measured:
        return Breakdown()
    done = measured[0]
    profile = read_armnn_profile(written(done, PROFILE, files)) if done.purpose == "profile" else None
    return collate_armnn(spec.backend, profile, *placement_of(done, files))


class ArmnnDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        self._native = NATIVE_BACKENDS[spec.backend]
        libraries = _libraries(bundle, self._native)
        check_loadable(bundle, libraries, device.facts)
        runner = device.stage_runner(RECIPE, bundle)
        folder = device.stage("libraries", libraries)
        loader = loader_words(libraries, folder)
        self._library_folders = [] if loader else [f"{folder}/lib"]
        self._launch = [*loader, runner]
        self._launch += ["--backends-folder", f"{folder}/lib"]
        self._launch += ["--model", f"{device.stage('model', spec.model.files)}/{spec.model.files[0].name}"]
        self._inputs = self.staged_inputs(spec.inputs)
        self.setup = Setup(
            runtime=RuntimeInfo(name=spec.runtime, runner="native", options=dict(spec.options))
        )
        if spec.threads and spec.backend != "cpuacc":
            message = f"--threads has no effect on {spec.backend}: Arm NN sets threads only for cpuacc."
            self.setup.warnings.append(Notice(code="threads_ignored", message=message))

    def timed(self, name: str, loop: Loop) -> Round:
        return self._measure(name, "timed", [*self._inputs, *loop.arguments()])

    def profile(self, loop: Loop) -> None:
        if self.spec.level != "off":
            self._measure("profile", "profile", [*self._inputs, *loop.arguments(), "--profile"])

    @property
    def has_cpu_reference(self) -> bool:
        return self.spec.backend != "cpuref" or self.spec.options.get("fp16") == "true"

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        words = [*self.staged_inputs(inputs), *Loop(keep_outputs=True).arguments()]
        if plain:
            self._run(name, "reference", ["--backend", "CpuRef", *words])
        else:
            self._measure(name, "reference", words)

    def _measure(self, name: str, purpose: Purpose, arguments: Sequence[str]) -> Round:
        words = ["--backend", self._native, *arguments]
        words += [f"--{key.replace('_', '-')}" for key, value in self.spec.options.items() if value == "true"]
        words += ["--threads", str(self.spec.threads)] if self.spec.threads else []
        done = self._run(name, purpose, words)
        layers, refusals = placement_of(done, self.device.files)
        ops = list(filter(is_op, layers))
        if ops and all(layer.backend != self._native for layer in ops):
            reasons = "; ".join(list(refusals.get(self._native, {}).values())[:3])
            raise RuntimeFailure(
                f"Nothing ran on {self.spec.backend}: Arm NN gave every layer to CpuRef. {reasons}".strip(),
                "Convert the model to operators and types that the backend has, or use another backend.",
            )
        return done

    def _run(self, name: str, purpose: Purpose, words: Sequence[str]) -> Round:
        return self.device.run(name, purpose, Command([*self._launch, *words], {}, self._library_folders))


def _libraries(bundle: Bundle, backend: str) -> list[BundleFile]:
    if bundle.name == SYSTEM:
        raise SpecError("Arm NN needs a bundle, because its runner is built against one.", _HOW_TO_BUNDLE)
    needed = [*RECIPE.libraries, *(() if bundle.find(RECIPE.program) else _HEADERS)]
    if missing := [pattern.rstrip("*") for pattern in needed if not bundle.find(pattern)]:
        raise RuntimeFailure(
            f"The bundle {bundle.name} has no {', '.join(missing)} for this device.", _HOW_TO_BUNDLE
        )
    roots = [file for pattern in RECIPE.libraries for file in bundle.matching(pattern)]
    abi = re.search(r"\.so\.([0-9]+)", roots[0].name)
    if abi and int(abi[1]) < _OLDEST_ABI:
        raise RuntimeFailure(f"The Arm NN in bundle {bundle.name} is older than 23.08.", _HOW_TO_BUNDLE)
    # Debian builds each backend as a library of its own, which Arm NN finds by its name.
    roots += [file for name in (backend, "CpuRef") for file in bundle.matching(f"lib/*_{name}_backend.so*")]
    return with_dependencies(bundle, roots + bundle.matching(RECIPE.program))
