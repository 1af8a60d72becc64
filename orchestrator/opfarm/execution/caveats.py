"""What the reader must know of how a job's rounds went."""

from collections.abc import Iterator

from opfarm.analysis.ceilings import describe_ceilings, name_cpus, usable_ceilings
from opfarm.execution.context import Account
from opfarm_protocol.base import Notice
from opfarm_protocol.conditions import SPOILING_FLAGS
from opfarm_protocol.spec import JobSpec

_UNMET = {
    "hot": "The device was still hot after the longest wait. Cool it, or raise --max-wait.",
    "low_battery": "The battery was low, and a low battery can limit the clocks. Charge the device.",
}


def caveats_of(spec: JobSpec, account: Account) -> Iterator[Notice]:
    counted = [done for done in account.rounds if done.counted]
    flags = {flag for done in counted for flag in done.flags}
    if spoiled := [done for done in counted if SPOILING_FLAGS.intersection(done.flags)]:
        yield Notice(
            code="flagged_rounds",
            message=f"Too few rounds were clean, so the figures include {len(spoiled)} of {len(counted)} "
            f"flagged as {', '.join(sorted(flags & SPOILING_FLAGS))}.",
        )
    yield from (Notice(code=flag, message=message) for flag, message in _UNMET.items() if flag in flags)
    if capped := [ceiling for ceiling in usable_ceilings(account.method) if ceiling.capped]:
        yield Notice(
            code="clock_capped",
            message=f"The clock was capped below the chip's maximum: {describe_ceilings(capped)}. "
            "Battery saving, heat, a screen that is off or the maker's own policy can do that.",
        )
    pinned, used = account.method.cpus, {cpu for done in counted for cpu in done.ran_on_cpus or ()}
    if pinned and (others := sorted(used.difference(pinned))):
        yield Notice(
            code="left_cluster",
            message=f"The runner was pinned to {name_cpus(pinned)}, but ran on {name_cpus(others)} for some "
            "or all of the time. The system may have paused the cluster, or the runtime moved the thread.",
        )
    if spec.hold_clocks and account.method.clocks_held is None:
        yield Notice(
            code="clocks_not_held",
            message="The clocks were not held. That takes write access to cpufreq's scaling_governor, "
            "or a fixed-performance mode (Android 11 and later) that really moves the clocks' limits.",
        )
