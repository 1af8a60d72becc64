"""Checks a device by running real jobs on it, through the queue and under a lease like any other."""

from collections.abc import Iterator
from dataclasses import dataclass

from opfarm.bundles.linking import LIBRARY_CURES, library_cure
from opfarm.diagnostics.device_checks import CheckedJob, run_checks
from opfarm.diagnostics.findings import CheckResult
from opfarm.diagnostics.host import host_findings
from opfarm.fleet.device import LOCAL, Device
from opfarm.fleet.inventory import show_device
from opfarm.runtimes.qnn.libraries import lacks_hexagon
from opfarm.scheduling.queue import current_user
from opfarm.store.database import Store
from opfarm.units import format_bytes
from opfarm_protocol.facts import QUALCOMM, DeviceFacts

_QUEUE_PATIENCE_S = 30
_LOW_BYTES = 500 * 10**6
_FASTRPC = "libcdsprpc.so"


@dataclass(frozen=True)
class Examination:
    device: Device
    findings: list[CheckResult]
    jobs: list[CheckedJob]


def examine(store: Store, device: str | None, user: str | None = None) -> Examination:
    name, user = show_device(store, device or LOCAL).name, user or current_user()
    findings = host_findings(store)
    jobs = run_checks(store, name, _QUEUE_PATIENCE_S, user)
    findings.append(jobs[0].finding)
    shown = show_device(store, name)
    if facts := shown.facts:
        findings += _of_facts(name, facts)
        if jobs[0].journal.facts and _may_have_npu(facts):  # Stored facts may be older than these checks.
            findings += _of_fastrpc(name, facts)
        if jobs[0].finding.status == "ok" and (facts.hexagon or facts.fastrpc_library or facts.fastrpc_nodes):
            backend = "qnn-dsp" if facts.hexagon and facts.hexagon < "v68" else "qnn-htp"
            jobs += run_checks(store, name, _QUEUE_PATIENCE_S, user, backend)
            findings.append(jobs[-1].finding)
    return Examination(shown, findings, jobs)


def _may_have_npu(facts: DeviceFacts) -> bool:
    """On x86 QNN runs its emulator, which needs no FastRPC."""
    return facts.arch != "x86_64" and (facts.soc_vendor == QUALCOMM or bool(facts.fastrpc_nodes))


def _finding(name: str, check: str, message: str, hint: str | None = None) -> CheckResult:
    return CheckResult(
        subject=name, check=check, status="warning" if hint else "ok", message=message, hint=hint
    )


def _of_facts(name: str, facts: DeviceFacts) -> Iterator[CheckResult]:
    if facts.free_bytes is not None:
        is_low = facts.free_bytes < _LOW_BYTES
        hint = "Free some space, or move it with `opfarm device set --work-dir`." if is_low else None
        yield _finding(name, "space", f"{format_bytes(facts.free_bytes)} free in {facts.work_dir}.", hint)
    soc = facts.soc or "Its SoC"
    if facts.hexagon:
        yield _finding(name, "SoC", f"{soc}, Hexagon {facts.hexagon}.")
    elif facts.arch != "x86_64" and lacks_hexagon(facts):
        yield _finding(name, "SoC", f"{soc}, from {facts.soc_vendor}, has no Hexagon, so qnn-htp cannot run.")
    elif facts.arch != "x86_64":
        yield _finding(
            name, "SoC", f"{soc} is not a Snapdragon that opfarm knows, so a QNN job pushes every Skel."
        )
    if facts.emulated:
        hint = "Use its results for placement, never for times."
        yield _finding(name, "hardware", "Its processor is emulated.", hint)


def _of_fastrpc(name: str, facts: DeviceFacts) -> Iterator[CheckResult]:
    if _FASTRPC in facts.missing_libraries:
        yield _finding(name, "FastRPC library", f"{_FASTRPC} is missing.", library_cure(_FASTRPC, facts))
    elif facts.fastrpc_library:
        yield _finding(name, "FastRPC library", f"{facts.fastrpc_library}.")
    else:
        yield _finding(name, "FastRPC library", f"{_FASTRPC} was not found.", LIBRARY_CURES[_FASTRPC])
    if usable := [node for node, may_open in facts.fastrpc_nodes.items() if may_open]:
        yield _finding(name, "FastRPC node", f"{', '.join(usable)} can be opened.")
    elif facts.os == "android":  # Its library can ask a service to open the node, so only a job can tell.
        yield _finding(name, "FastRPC node", "None is open to the shell, which Android may not need.")
    elif facts.fastrpc_nodes:
        hint = "Add the account to the group that owns it (`ls -l` shows which), or add a udev rule for it."
        yield _finding(
            name, "FastRPC node", f"This account may not open {', '.join(facts.fastrpc_nodes)}.", hint
        )
    else:
        hint = "Install the DSP's firmware, and check that `dmesg | grep -i cdsp` shows it starting."
        yield _finding(
            name, "FastRPC node", "There is no /dev/fastrpc-cdsp, so the DSP is not running.", hint
        )
