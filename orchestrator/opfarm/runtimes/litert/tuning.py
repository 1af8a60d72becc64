"""The settings of LiteRT that are worth trying, and how an app sets them in C++."""

from collections.abc import Mapping, Sequence

from opfarm.runtimes.tuning import Tunables
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import RuntimeInfo


class LiteRtTunables(Tunables):
    def other_backends(self, default: str, bundle: str | None, facts: DeviceFacts) -> Sequence[str]:
        """`xnnpack` computes as `cpu` does. No fact tells whether there is a GPU, so it is tried."""
        return ("gpu",)

    def uses_threads(self, backend: str) -> bool:
        return backend != "gpu"

    def options(self, backend: str, threads: int | None, facts: DeviceFacts) -> Mapping[str, Sequence[str]]:
        return {"xnnpack": ("false",)} if backend == "cpu" else {}

    def code(self, ran: RuntimeInfo, dims: Mapping[str, int]) -> str:
        gpu = "litert::HwAccelerators::kGpu | " if ran.backend == "gpu" else ""
        lines = [
            "LITERT_ASSIGN_OR_RETURN(auto options, litert::Options::Create());",
            f"options.SetHardwareAccelerators({gpu}litert::HwAccelerators::kCpu);",
        ]
        cpu = [f"cpu.SetNumThreads({ran.threads});"] if ran.threads else []
        if ran.options.get("xnnpack") == "false":
            cpu.append("cpu.SetKernelMode(kLiteRtCpuKernelModeBuiltin);")
        if cpu:
            lines += ["LITERT_ASSIGN_OR_RETURN(auto& cpu, options.GetCpuOptions());", *cpu]
        return "\n".join(lines)


TUNABLES = LiteRtTunables()
