"""Whether a profile's ops account for the latency, so that their ranking can be trusted."""

from collections.abc import Sequence

from opfarm.units import format_us
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Measurements

_LEAST_COVERED = 0.5
_ALLOWED_US, _ALLOWED_US_PER_OP = 1000, 20
"""What a runtime and its profiler may spend between ops. In a tiny model that is most of the time."""


def coverage_notices(measured: Measurements, profiled_times_us: Sequence[float] = ()) -> list[Notice]:
    """Ops are held against the fastest inference, since a busy machine delays each in another place.

    `profiled_times_us` are the inferences of the pass that timed the ops, where latency is another pass's.
    """
    latency = measured.latency_us
    whole_us = min(profiled_times_us, default=latency and (latency.min or latency.typical))
    covered_us = _covered_us(measured)
    if not whole_us or covered_us is None or any(w.code == "profile_cut_off" for w in measured.warnings):
        return []
    allowed_us = _ALLOWED_US + _ALLOWED_US_PER_OP * sum(op.details.get("calls", 1) for op in measured.ops)
    if covered_us >= whole_us * _LEAST_COVERED or whole_us - covered_us <= allowed_us:
        return []
    message = (
        f"The ops account for only {format_us(covered_us)} of an inference of {format_us(whole_us)} "
        f"({covered_us / whole_us:.0%}). The rest, such as waiting for an accelerator or copying data, "
        "is in no op, so the op at the top may not be what is slow."
    )
    return [Notice(code="low_op_coverage", message=message)]


def _covered_us(measured: Measurements) -> float | None:
    """A partition that was timed as a whole counts with that time. Cycles alone cannot be judged."""
    executed = {
        phase.partition: phase.time_us
        for phase in measured.phases
        if phase.name == "execute" and phase.parent is None and phase.partition is not None
    }
    others = [op for op in measured.ops if op.partition not in executed]
    if not any(op.time_us is not None or op.cycles for op in measured.ops) or any(
        op.cycles and op.time_us is None for op in others
    ):
        return None
    return sum(executed.values()) + sum(op.time_us or 0 for op in others)
