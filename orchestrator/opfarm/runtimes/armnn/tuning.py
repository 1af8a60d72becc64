"""The settings of Arm NN that are worth trying, and how an app sets them in C++."""

from collections.abc import Mapping, Sequence

from opfarm.runtimes.armnn.placement import NATIVE_BACKENDS
from opfarm.runtimes.tuning import Tunables
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import RuntimeInfo

_MODEL_OPTION = 'options.AddModelOption(armnn::BackendOptions("{}", {{{{"{}", {}}}}}));'.format


class ArmnnTunables(Tunables):
    def other_backends(self, default: str, bundle: str | None, facts: DeviceFacts) -> Sequence[str]:
        return ("cpuacc", "gpuacc") if facts.arch in ("aarch64", "armv7") else ()

    def uses_threads(self, backend: str) -> bool:
        return backend == "cpuacc"

    def options(self, backend: str, threads: int | None, facts: DeviceFacts) -> Mapping[str, Sequence[str]]:
        return {} if backend == "cpuref" else {"fp16": ("true",), "fast_math": ("true",)}

    def code(self, ran: RuntimeInfo, dims: Mapping[str, int]) -> str:
        backend = NATIVE_BACKENDS[ran.backend or "cpuref"]
        lines = ["armnn::OptimizerOptionsOpaque options;"]
        if ran.options.get("fp16") == "true":
            lines.append("options.SetReduceFp32ToFp16(true);")
        if ran.options.get("fast_math") == "true" and backend != "CpuRef":
            lines.append(_MODEL_OPTION(backend, "FastMathEnabled", "true"))
        if ran.threads and backend == "CpuAcc":
            lines.append(_MODEL_OPTION(backend, "NumberOfThreads", f"{ran.threads}u"))
        preferences = ", ".join(f"armnn::Compute::{each}" for each in dict.fromkeys((backend, "CpuRef")))
        lines.append(f"std::vector<armnn::BackendId> backends{{{preferences}}};")
        lines.append(
            "auto optimized = armnn::Optimize(*network, backends, runtime->GetDeviceSpec(), options);"
        )
        return "\n".join(lines)


TUNABLES = ArmnnTunables()
