"""The few settings of ExecuTorch that an export leaves open, and how an app sets them in C++."""

from collections.abc import Mapping, Sequence

from opfarm.runtimes.executorch.pte_delegates import PERFORMANCE_MODES, QNN
from opfarm.runtimes.tuning import Tunables
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import RuntimeInfo


class ExecuTorchTunables(Tunables):
    def uses_threads(self, backend: str) -> bool:
        return backend in ("cpu", "xnnpack")

    def options(self, backend: str, threads: int | None, facts: DeviceFacts) -> Mapping[str, Sequence[str]]:
        return {"performance_mode": ("burst",)} if backend == "qnn-htp" else {}

    def code(self, ran: RuntimeInfo, dims: Mapping[str, int]) -> str | None:
        lines = []
        if ran.threads:
            pool = "executorch::extension::threadpool::get_threadpool()"
            lines.append(f"{pool}->_unsafe_reset_threadpool({ran.threads});")
        if (mode := ran.options.get("performance_mode")) in PERFORMANCE_MODES:
            number = PERFORMANCE_MODES.index(mode)
            lines += [
                "executorch::runtime::BackendOptions<1> options;",
                f'options.set_option("qnn_runtime_htp_performance_mode", {number});  // {mode}',
                f'executorch::runtime::set_option("{QNN}", options.view());',
            ]
        return "\n".join(lines) or None


TUNABLES = ExecuTorchTunables()
