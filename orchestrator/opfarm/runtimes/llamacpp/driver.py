"""Runs llama.cpp's rounds, and proves in each one where prefill and decode ran."""

import re
from collections.abc import Sequence

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.bundles.linking import check_loadable, loader_words, with_dependencies
from opfarm.errors import RuntimeFailure, SpecError
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.generation import generation_arguments
from opfarm.runtimes.llamacpp.accelerator_profiles import read_opencl
from opfarm.runtimes.llamacpp.collation import collate_steps, prove_placement
from opfarm.runtimes.llamacpp.runtime import BACKENDS, RECIPE
from opfarm.runtimes.llamacpp.trace import TracedStep, add_opencl_times, read_trace
from opfarm.runtimes.qnn.libraries import check_hexagon, qnn_environment
from opfarm.runtimes.rounds import Command, Loop, Purpose, Round, Setup
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import RuntimeInfo
from opfarm_protocol.spec import InputSpec, JobSpec

TRACE = "trace.txt"
OPENCL_PROFILE = "cl_profiling.csv"

_HEADERS = ("include/llama.h", "include/ggml.h")
# libmkl_rt opens these by name: an interface, a threading layer, and the kernels for the processor.
_MKL = r"lib/(libmkl_(core|intel_lp64|(intel|gnu)_thread|def|mc3|avx\w+)|libiomp5|libomp)\.so[.\d]*"


def steps_of(done: Round, files: FileStore) -> list[TracedStep]:
    if source := done.source(files, TRACE):
        return read_trace(source.lines())
    raise RuntimeFailure(
        f"The llama.cpp runner wrote no {TRACE}.",
        f"Remove {RECIPE.program} from the bundle, so that opfarm builds its own.",
    )


def collate_rounds(spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
    done = next((each for each in rounds if each.purpose == "profile"), None)
    if done is None:
        return Breakdown()
    steps = steps_of(done, files)
    if kernels := done.source(files, OPENCL_PROFILE):
        add_opencl_times(steps, read_opencl(kernels))
    return collate_steps(spec.backend, steps)


class LlamaCppDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        if spec.prompt is None:
            raise SpecError("llama.cpp runs only generations.", "Give the job a prompt and decode steps.")
        blas = spec.backend == "cpu" and spec.options.get("blas") != "false"
        libraries = _libraries(bundle, spec.backend, device.facts, blas=blas)
        if spec.backend == "hexagon":
            check_hexagon(spec.backend, device.facts)
        check_loadable(bundle, libraries, device.facts)
        runner = device.stage_runner(RECIPE, bundle)
        folder = device.stage("libraries", libraries)
        loader = loader_words(libraries, folder)
        self._library_folders = [] if loader else [f"{folder}/lib"]
        self._environment = qnn_environment(folder, device.facts) if spec.backend == "hexagon" else {}
        self._launch = [*loader, runner]
        self._launch += ["--backends-folder", f"{folder}/lib", *self.staged_inputs(spec.inputs)]
        self._launch += ["--threads", str(spec.threads)] if spec.threads else []
        self._launch += ["--model", f"{device.stage('model', spec.model.files)}/{spec.model.files[0].name}"]
        self._settings = _setting_arguments(spec, blas=blas)
        self._second_backend = spec.backend != "cpu" or (blas and bool(bundle.find("lib/libggml-blas*")))
        self.setup = Setup(
            runtime=RuntimeInfo(name=spec.runtime, runner="native", options=dict(spec.options))
        )

    def timed(self, name: str, loop: Loop) -> Round:
        done = self._run(name, "timed", [*generation_arguments(self.spec), *loop.arguments()], {})
        if done.find(OPENCL_PROFILE) and not self.setup.profiled_latency:
            self.setup.profiled_latency = True
            message = "This build of llama.cpp profiles every OpenCL kernel, so its rates include that cost."
            self.setup.warnings.append(Notice(code="profiling_build", message=message))
        return done

    def profile(self, loop: Loop) -> None:
        """A timed round shows only that an accelerator got some op, so the proof needs this one too."""
        if self.spec.level != "off" or self.spec.backend != "cpu":
            words = [*generation_arguments(self.spec, profiled=True), *loop.arguments(), "--profile"]
            hexagon = self.spec.backend == "hexagon"
            self._run("profile", "profile", words, {"GGML_HEXAGON_PROFILE": "1"} if hexagon else {})

    @property
    def has_cpu_reference(self) -> bool:
        return self._second_backend

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        """A generation has no samples, so this is always the plain run of the job's own prompt."""
        one_step = generation_arguments(self.spec.model_copy(update={"decode": 1}))
        words = [*self._launch, "--without-blas", *one_step, *Loop(keep_outputs=True).arguments()]
        self.device.run(name, "reference", Command(words, self._environment, self._library_folders))

    def _run(self, name: str, purpose: Purpose, words: Sequence[str], environment: dict[str, str]) -> Round:
        argv = [*self._launch, *self._settings, *words]
        done = self.device.run(
            name, purpose, Command(argv, self._environment | environment, self._library_folders)
        )
        if self.spec.backend != "cpu":
            prove_placement(self.spec.backend, steps_of(done, self.device.files))
        return done


def _setting_arguments(spec: JobSpec, *, blas: bool) -> list[str]:
    values = {"device": BACKENDS[spec.backend].device, **spec.options, "blas": None}
    words = [word for key, value in values.items() if value for word in (_flag(key), str(value))]
    return words if blas else [*words, "--without-blas"]


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _libraries(bundle: Bundle, backend: str, facts: DeviceFacts, *, blas: bool) -> list[BundleFile]:
    if bundle.name == SYSTEM:
        raise SpecError("llama.cpp needs a bundle, and the job names none.", _how_to_bundle(backend, facts))
    wanted = [f"lib/{BACKENDS[name].library}*" for name in dict.fromkeys(("cpu", backend))]
    needed = [*RECIPE.libraries, *wanted, *(() if bundle.find(RECIPE.program) else _HEADERS)]
    if backend == "hexagon":
        needed.append(f"dsp/libggml-htp-{facts.hexagon or '*'}.so")
    if missing := [pattern.rstrip(".*") for pattern in needed if not bundle.find(pattern)]:
        raise RuntimeFailure(
            f"The bundle {bundle.name} has no {', '.join(missing)} for this device.",
            _how_to_bundle(backend, facts),
        )
    patterns = [*RECIPE.libraries, RECIPE.program, *wanted, *(["lib/libggml-blas*"] if blas else [])]
    # llama.cpp picks the Hexagon's library itself, and they are small.
    patterns += ["dsp/libggml-htp-*"] if backend == "hexagon" else []
    roots = [file for pattern in patterns for file in bundle.matching(pattern)]
    if blas:
        roots += [file for file in bundle.files if re.fullmatch(_MKL, file.name)]
    return with_dependencies(bundle, roots)


def _how_to_bundle(backend: str, facts: DeviceFacts) -> str:
    arch = "arm64" if facts.arch == "aarch64" else "x64"
    if facts.libc == "bionic":
        build = "android-arm64-snapdragon" if backend != "cpu" else "android-arm64"
    elif backend != "cpu":
        build = "linux-arm64-snapdragon"
    else:
        build = f"{'macos' if facts.os == 'macos' else 'ubuntu'}-{arch}"
    archives = [f"llama-TAG-bin-{build}.tar.gz"]
    what = archives[0]
    if not build.endswith("snapdragon"):
        archives.append("llama.cpp-TAG.tar.gz")
        what += f" and, for its headers, the same release's source code, {archives[1]}"
    return (
        f"From a release of ggml-org/llama.cpp on GitHub, download {what}. "
        f"Run `opfarm bundle add llama {' '.join(archives)}`, then pass `--bundle llama`. "
        "docs/llamacpp.md also covers conda and your own builds."
    )
