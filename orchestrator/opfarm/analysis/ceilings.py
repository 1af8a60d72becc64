"""The top clocks that a job's CPUs were allowed, and how they differ between two jobs."""

from collections.abc import Sequence

from opfarm_protocol.conditions import ClockCeiling, Method

_SAME_WITHIN = 0.02
"""Drivers round their limits, and some list a maximum 1 MHz above the top clock."""


def is_lower(clock_khz: int, than_khz: int) -> bool:
    return clock_khz < than_khz * (1 - _SAME_WITHIN)


def usable_ceilings(method: Method | None) -> list[ClockCeiling]:
    """Those of the CPUs that the runner was allowed to use."""
    if method is None:
        return []
    return [each for each in method.ceilings if method.cpus is None or set(each.cpus) & set(method.cpus)]


def ceiling_change(before: Method | None, after: Method | None) -> str | None:
    """A sentence on the CPUs that both jobs could use. None if their ceilings are the same, or unknown."""
    earlier = {tuple(each.cpus): each.ceiling_khz for each in usable_ceilings(before)}
    moved: dict[tuple[int, int], list[int]] = {}
    for each in usable_ceilings(after):
        clocks = earlier.get(tuple(each.cpus), each.ceiling_khz), each.ceiling_khz
        if is_lower(min(clocks), max(clocks)):
            moved.setdefault(clocks, []).extend(each.cpus)
    changes = [
        f"from {old / 1e6:.2f} to {new / 1e6:.2f} GHz on {name_cpus(cpus)}"
        for (old, new), cpus in moved.items()
    ]
    return f"The clock ceiling went {', and '.join(changes)}." if changes else None


def describe_ceilings(ceilings: Sequence[ClockCeiling]) -> str:
    """Such as `1.84 of 2.99 GHz on CPU 7`. A PC has a ceiling for each CPU, so equal ones are told once."""
    alike: dict[str, list[int]] = {}
    for each in ceilings:
        clocks = [f"{khz / 1e6:.2f}" for khz in (each.ceiling_khz, each.max_khz) if khz]
        alike.setdefault(" of ".join(clocks), []).extend(each.cpus)
    return ", ".join(f"{clocks} GHz on {name_cpus(cpus)}" for clocks, cpus in alike.items())


def name_cpus(cpus: Sequence[int]) -> str:
    """Such as `CPU 7` or `CPUs 0-3,7`."""
    known = set(cpus)
    firsts = sorted(cpu for cpu in known if cpu - 1 not in known)
    lasts = sorted(cpu for cpu in known if cpu + 1 not in known)
    spans = (f"{a}-{b}" if a != b else str(a) for a, b in zip(firsts, lasts, strict=True))
    return f"{'CPU' if len(known) == 1 else 'CPUs'} {','.join(spans)}"
