"""One method of a `.pte` on one device."""

from collections.abc import Sequence
from dataclasses import asdict

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import RuntimeFailure, SpecError, suggest
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.executorch.collation import collate_executorch
from opfarm.runtimes.executorch.etdump import ETDump, read_etdump
from opfarm.runtimes.executorch.failures import NO_TRACER
from opfarm.runtimes.executorch.model import listed, stored_method
from opfarm.runtimes.executorch.pte import ProgramMethod
from opfarm.runtimes.executorch.qnn import delegate_library, plan_qnn, qnn_specs
from opfarm.runtimes.qnn.libraries import qnn_environment
from opfarm.runtimes.rounds import Command, Loop, Round, Setup
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.result import RuntimeInfo
from opfarm_protocol.spec import InputSpec, JobSpec, Level

_PREBUILT = "bin/opfarm-executorch-runner"
_CORE = "lib/libexecutorch.so*"
_ETDUMP = "lib/libexecutorch_etdump.so*"
_THREADPOOL = "lib/libexecutorch_threadpool.so*"
_BUILT_IN_NAMESPACE = "executorch_prim"
# By operator namespace, best first. Two libraries that register the same kernel abort, so one is loaded.
_KERNEL_LIBRARIES = {"quantized_decomposed": ("quantized",), "torchao": ("torchao",)}
_USUAL_KERNELS = ("optimized", "portable")


class ExecuTorchDriver(Driver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        _check_bundle(bundle, spec)
        method, facts = stored_method(spec, device.files), device.facts
        self._qnn = plan_qnn(qnn_specs(method), spec.options, bundle, facts, device.files)
        recipe = _recipe(bundle)
        plugins = _plugins(method, listed(spec.options, "libraries"), bundle)
        linked = [file for pattern in recipe.libraries for file in bundle.matching(pattern)]
        needed = with_dependencies(bundle, [*bundle.matching(_PREBUILT), *linked, *plugins, *self._qnn.files])
        libraries = [file for file in needed if file.name != _PREBUILT]
        check_loadable(bundle, libraries, facts)
        runner = device.stage_runner(recipe, bundle)

        self._folder = device.stage("libraries", libraries)
        model = device.stage("model", spec.model.files)
        program, *weights = (f"{model}/{file.name}" for file in spec.model.files)
        self._argv = [
            runner,
            *("--model", program, "--method", method.name),
            *(word for path in weights for word in ("--data", path)),
            *(word for file in plugins for word in ("--require", f"{self._folder}/{file.name}")),
            *(("--threads", str(spec.threads)) if spec.threads else ()),
            *self._qnn.arguments,
        ]
        self._inputs = self.staged_inputs(spec.inputs)
        self.setup = Setup(
            runtime=self._runtime_info(method),
            profiled_latency=self._qnn.always_profiles,
            warnings=self._qnn.warnings,
        )

    def timed(self, name: str, loop: Loop) -> Round:
        return self.device.run(name, "timed", self._command("off", loop.arguments()))

    def profile(self, loop: Loop) -> None:
        if self.spec.level != "off":
            self.device.run(
                "profile", "profile", self._command(self.spec.level, [*loop.arguments(), "--profile"])
            )
        # Dumping slows every op, so it gets one inference of its own.
        if self.spec.options.get("dump_tensors") == "true":
            self.device.run("tensors", "tool", self._command("off", [*Loop().arguments(), "--dump-tensors"]))

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        """A program's backends are compiled into it, so it has no plainer way to run."""
        command = self._command("off", Loop(keep_outputs=True).arguments(), self.staged_inputs(inputs))
        self.device.run(name, "reference", command)

    def _command(self, level: Level, arguments: list[str], inputs: Sequence[str] = ()) -> Command:
        return Command(
            [*self._argv, *(inputs or self._inputs), *self._qnn.profiling_arguments(level), *arguments],
            qnn_environment(self._folder, self.device.facts) if self._qnn.files else {},
            [f"{self._folder}/lib"],
        )

    def _runtime_info(self, method: ProgramMethod) -> RuntimeInfo:
        used = ("executorch", "qnn") if self._qnn.files else ("executorch",)
        return RuntimeInfo(
            name="executorch",
            version=self.bundle.components.get("executorch"),
            backend=self.spec.backend,
            bundle=self.bundle.name,
            components={name: version for name, version in self.bundle.components.items() if name in used},
            emulated=self._qnn.emulated,
            runner="native",
            options={"method": method.name, **self._qnn.options, **self.spec.options},
            threads=self.spec.threads,
        )


def _check_bundle(bundle: Bundle, spec: JobSpec) -> None:
    if spec.runner == "python":
        raise SpecError("ExecuTorch has only a native runner.", "Leave out --runner.")
    if not (bundle.find(_CORE) or bundle.find(_PREBUILT)):
        raise RuntimeFailure(
            "ExecuTorch needs a bundle for this device: its own libraries cannot be used."
            if bundle.name == SYSTEM
            else f"Bundle {bundle.name} has neither libexecutorch.so nor {_PREBUILT}.",
            "Add a bundle from the executorch wheel or from your own build (see docs/executorch.md), "
            "and name it with --bundle.",
        )


def _recipe(bundle: Bundle) -> Recipe:
    """Backends and kernels are opened at run time, so one runner serves every program."""
    tracing = ("OPFARM_ETDUMP", "ET_EVENT_TRACER_ENABLED") if bundle.find(_ETDUMP) else ()
    return Recipe(
        "executorch",
        ("executorch/runner.cpp", "executorch/tensors.cpp"),
        language="c++",
        defines=("C10_USING_CUSTOM_GENERATED_MACROS", *tracing),
        include_folders=("include", "include/executorch/runtime/core/portable_type/c10"),
        libraries=tuple(pattern for pattern in (_CORE, _ETDUMP, _THREADPOOL) if bundle.find(pattern)),
    )


def _plugins(method: ProgramMethod, named: list[str], bundle: Bundle) -> list[BundleFile]:
    """What the bundle lacks may be linked in already; if it is not, the runner says so."""
    found = [
        delegate_library(bundle) if each.qnn else bundle.find(f"lib/libexecutorch_backend_{each.backend}.so*")
        for each in method.delegates
    ]
    for namespace in sorted({kernel.partition("::")[0] for kernel in method.kernels} - {_BUILT_IN_NAMESPACE}):
        kinds = _KERNEL_LIBRARIES.get(namespace, _USUAL_KERNELS)
        found.append(
            next(filter(None, (bundle.find(f"lib/libexecutorch_kernels_{k}.so*") for k in kinds)), None)
        )
    libraries = {file.basename: file for file in bundle.matching("lib/*")}
    for name in named:
        if name not in libraries:
            raise SpecError(f"Bundle {bundle.name} has no library {name}.", suggest(name, libraries))
        found.append(libraries[name])
    return list(dict.fromkeys(filter(None, found)))


def collate_rounds(spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
    breakdown = collate_executorch(stored_method(spec, files), _dump(rounds, "profile.etdump", files))
    if (dump := _dump(rounds, "tensors.etdump", files)) and dump.tensors:
        breakdown.accelerator["tensors"] = [asdict(tensor) for tensor in dump.tensors]
    untimed = spec.level != "off" and not breakdown.inference_times_us
    if untimed or (spec.options.get("dump_tensors") == "true" and not (dump and dump.blocks)):
        breakdown.warnings.append(NO_TRACER)
    return breakdown


def _dump(rounds: Sequence[Round], name: str, files: FileStore) -> ETDump | None:
    source = next(filter(None, (each.source(files, name) for each in rounds)), None)
    return read_etdump(source) if source else None
