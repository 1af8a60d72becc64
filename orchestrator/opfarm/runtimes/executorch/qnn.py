"""QNN under ExecuTorch. Most settings are compiled into the program; the runtime can override only a few."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.bundles.linking import with_dependencies
from opfarm.errors import ModelError, RuntimeFailure, SpecError, suggest
from opfarm.formats.flatbuffer import mapped
from opfarm.runtimes.executorch.pte import ProgramMethod
from opfarm.runtimes.executorch.pte_delegates import PERFORMANCE_MODES, PROFILE_LEVELS, QNN, QnnSpec
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES, is_emulator, qnn_files
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import Level

QNN_OPTIONS = {
    "backend_library": (),
    "online_prepare": ("true", "false"),
    "shared_buffer": ("true", "false"),
    "performance_mode": PERFORMANCE_MODES,
}
_PROFILE_LEVEL = "qnn_runtime_profile_level"
_PERFORMANCE_MODE = "qnn_runtime_htp_performance_mode"
_DELEGATE_LIBRARIES = ("lib/libexecutorch_backend_qnn.so*", "lib/libqnn_executorch_backend.so")


def qnn_specs(method: ProgramMethod) -> list[QnnSpec]:
    return list(dict.fromkeys(delegate.qnn for delegate in method.delegates if delegate.qnn))


def check_qnn_options(options: Mapping[str, str], specs: Sequence[QnnSpec], model: str) -> None:
    if not specs and (foreign := sorted(options.keys() & QNN_OPTIONS)):
        raise SpecError(
            f"{foreign[0]} is an option of QNN programs, and {model} is not one.", "Leave it out."
        )
    for spec in specs:
        fixed = {"online_prepare": ("online_prepare", spec.online_prepare)}
        # What was compiled in can be left unused, but nothing can be added.
        if not spec.shared_buffer:
            fixed["shared_buffer"] = ("shared_buffer", False)
        if not spec.dumps_tensors:
            fixed["dump_tensors"] = ("dump_intermediate_outputs", False)
        for option, (argument, compiled) in fixed.items():
            if options.get(option, _word(compiled)) != _word(compiled):
                raise SpecError(
                    f"{model} was exported with {argument}={compiled}, which cannot change at run time.",
                    f"Export it again with {argument}={not compiled} in its QNN compiler spec.",
                )
        if spec.library and "/" in spec.library:
            raise ModelError(
                f"{model} loads QNN from the path {spec.library}, but libraries come only from bundles.",
                "Export it again with library_path empty, or set to a file name alone.",
            )
        if "performance_mode" in options and spec.performance_mode is None:
            raise SpecError(f"performance_mode is an option of qnn-htp, not {spec.backend}.", "Leave it out.")


@dataclass
class QnnPlan:
    """How a method's QNN partitions run on one device. It is empty for a method that has none."""

    files: list[BundleFile] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    emulated: bool = False
    overrides_profiling: bool = False
    always_profiles: bool = False

    def profiling_arguments(self, level: Level) -> list[str]:
        # An ETDump gets no more from optrace than from detailed.
        index = PROFILE_LEVELS.index("detailed" if level == "optrace" else level)
        return ["--backend-option", QNN, _PROFILE_LEVEL, str(index)] if self.overrides_profiling else []


def plan_qnn(
    specs: Sequence[QnnSpec], options: Mapping[str, str], bundle: Bundle, facts: DeviceFacts, store: FileStore
) -> QnnPlan:
    if not specs:
        return QnnPlan()
    if not (delegate := delegate_library(bundle)):
        raise RuntimeFailure(
            f"The ExecuTorch in bundle {bundle.name} has no QNN backend.",
            "Use a bundle built with -DEXECUTORCH_BUILD_QNN=ON. Of the wheels, only the x86 one has it.",
        )
    plan = QnnPlan(emulated=any(is_emulator(spec.backend, facts) for spec in specs))
    for spec in specs:
        plan.warnings += _soc_notices(spec, facts)
        plan.files += _libraries(spec, options.get("backend_library"), bundle, facts)
        plan.options["online_prepare"] = _word(spec.online_prepare)
        if spec.performance_mode:
            plan.options["performance_mode"] = spec.performance_mode
    plan.overrides_profiling = _offers(_PROFILE_LEVEL, delegate, store)
    plan.always_profiles = not plan.overrides_profiling and any(spec.profile_level != "off" for spec in specs)
    if mode := options.get("performance_mode"):
        if not _offers(_PERFORMANCE_MODE, delegate, store):
            raise RuntimeFailure(
                f"The ExecuTorch in bundle {bundle.name} cannot change QNN's performance mode at run time.",
                "Use a newer ExecuTorch, or set the mode when you export.",
            )
        plan.arguments += ["--backend-option", QNN, _PERFORMANCE_MODE, str(PERFORMANCE_MODES.index(mode))]
    shared = _shares_buffers(specs, options, facts)
    plan.options["shared_buffer"] = _word(shared)
    plan.arguments += ["--shared-buffers"] * shared
    if any(spec.dumps_tensors for spec in specs):
        message = "The program was exported to dump every tensor, which slows it in all rounds."
        plan.warnings.append(Notice(code="dumps_tensors", message=message))
    return plan


def delegate_library(bundle: Bundle) -> BundleFile | None:
    return next(filter(None, map(bundle.find, _DELEGATE_LIBRARIES)), None)


def _word(flag: bool) -> str:
    return str(flag).lower()


def _offers(option: str, library: BundleFile, store: FileStore) -> bool:
    """A build that takes a run-time option holds its key. The runner reads each option back, too."""
    with mapped(store.path(library.sha256)) as data:
        return data.find(option.encode()) >= 0


def _shares_buffers(specs: Sequence[QnnSpec], options: Mapping[str, str], facts: DeviceFacts) -> bool:
    # Elsewhere ExecuTorch's allocator calls a null pointer.
    offered = facts.libc == "bionic"
    if options.get("shared_buffer") == "true" and not offered:
        raise RuntimeFailure(
            "ExecuTorch offers QNN's shared buffers only in its Android builds.",
            "Choose an Android device, or leave out the option shared_buffer.",
        )
    return offered and options.get("shared_buffer") != "false" and all(spec.shared_buffer for spec in specs)


def _soc_notices(spec: QnnSpec, facts: DeviceFacts) -> list[Notice]:
    """A context binary is machine code for one Hexagon version. A graph prepared on the device is not."""
    socs = [target.soc for target in spec.targets]
    if spec.backend != "qnn-htp" or spec.online_prepare or not facts.soc or facts.soc.startswith(tuple(socs)):
        return []
    compiled = " or ".join(f"{target.soc} (Hexagon {target.hexagon})" for target in spec.targets)
    if facts.hexagon and facts.hexagon not in (target.hexagon for target in spec.targets):
        raise ModelError(
            f"The program was compiled for {compiled}, "
            f"but the device is {facts.soc} (Hexagon {facts.hexagon}).",
            f"Export it again for {facts.soc}, or choose a device with --device 'soc={'|'.join(socs)}'.",
        )
    message = f"The program was compiled for {compiled}, not for this device's {facts.soc}."
    return [Notice(code="other_soc", message=message)]


def _libraries(spec: QnnSpec, chosen: str | None, bundle: Bundle, facts: DeviceFacts) -> list[BundleFile]:
    """The program fixes the name that is opened, so the user's choice is staged under that name."""
    usual = BACKEND_LIBRARIES.get(spec.backend)
    if usual is None:
        raise RuntimeFailure(
            f"opfarm cannot run {spec.backend} programs.", "Export the model for the HTP or GPU."
        )
    opened = spec.library or usual
    name = chosen or opened
    libraries = {file.basename: file for file in bundle.matching("lib/*")}
    if name == usual:
        files = qnn_files(bundle, spec.backend, facts)
    elif name in libraries:
        stand_in = libraries[name].model_copy(update={"name": f"lib/{usual}"})
        others = [file for file in bundle.files if file.name != stand_in.name]
        files = qnn_files(bundle.model_copy(update={"files": [stand_in, *others]}), spec.backend, facts)
    else:
        raise SpecError(f"Bundle {bundle.name} has no backend library {name}.", suggest(name, libraries))
    return with_dependencies(bundle, [files[0].model_copy(update={"name": f"lib/{opened}"}), *files[1:]])
