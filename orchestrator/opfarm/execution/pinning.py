"""Which CPUs a runner may use."""

from collections.abc import Sequence

from opfarm.analysis.ceilings import name_cpus
from opfarm.errors import DeviceError, SpecError
from opfarm.execution.round_failure import RoundEnding
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.records import Failed, Pinned

_CAUSES = {
    "unavailable": (
        "the kernel still refused after 2 s of load, so the cluster is paused, offline, or outside the "
        "cpuset of the device's shell",
        "Turn the screen on and battery saving off, let the device cool, or choose another --cluster.",
    ),
    "absent": (
        "the bundle's program does not pin itself, and the device has no taskset",
        "Install taskset there, use a runner that this version of opfarm built, or leave --cluster out.",
    ),
    "failed": (
        "the bundle's program does not pin itself, and taskset failed",
        "`opfarm job logs JOB` has what taskset said.",
    ),
}


def cluster_cpus(name: str, facts: DeviceFacts) -> list[int]:
    """`prime` is the fastest. `big` is the next where there are three or more, and else the fastest too."""
    if facts.os == "macos":
        raise SpecError("macOS lets no program choose its CPUs.", "Leave --cluster out.")
    if not (clusters := facts.cpu_clusters):
        raise SpecError("The device does not show its CPU clusters.", "Leave --cluster out.")
    ranked = sorted(clusters, key=lambda cluster: cluster.max_frequency_khz or 0)
    named = {"little": ranked[0], "big": ranked[-2 if len(ranked) > 2 else -1], "prime": ranked[-1]}
    named |= {str(index): cluster for index, cluster in enumerate(clusters)}
    if name not in named:
        raise SpecError(f"The device has no CPU cluster {name}.", f"Choose among {', '.join(named)}.")
    return named[name].cpus


def pinning_failure(cpus: Sequence[int], ending: RoundEnding) -> DeviceError | None:
    """The error of a round that neither the runner itself nor `taskset` pinned."""
    said = [record for record in ending.records if record.source == "runner"]
    # A runner that could not even start has not shown whether it pins itself.
    if any(isinstance(record, Pinned) for record in said) or (ending.writes_records and not said):
        return None
    failed = next((record for record in said if isinstance(record, Failed)), None)
    if failed and failed.stage == "pin":
        cause, hint = f"the system refused ({failed.message})", "Leave --cluster out."
    elif failed and failed.stage == "cpus":
        cause, hint = _CAUSES["unavailable"]
    elif ending.exit and ending.exit.unpinned in _CAUSES:
        cause, hint = _CAUSES[ending.exit.unpinned]
    else:
        return None
    return DeviceError(f"Cannot pin to {name_cpus(cpus)}: {cause}.", hint, retryable=False)
