"""What this process holds, as the kernel tells it."""

from __future__ import annotations

import os
import sys


def peak_memory_bytes() -> int:
    """0 if it cannot be read. It knows of swap only as it is now."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux ru_maxrss survives exec, so it may be the parent's.
    status = _fields("/proc/self/status")
    peak, resident, swapped = (int(status.get(key, "0").split()[0]) for key in ("VmHWM", "VmRSS", "VmSwap"))
    # VmHWM leaves out what a phone has compressed into zram.
    return max(peak, resident + swapped) * 1024


def dma_bytes() -> int:
    """The size of the open dma-bufs, each counted once however many descriptors it has."""
    try:
        descriptors = os.listdir("/proc/self/fdinfo")
    except OSError:
        return 0
    sizes = {}
    for descriptor in descriptors:
        fields = _fields(f"/proc/self/fdinfo/{descriptor}")
        if "exp_name" in fields and "size" in fields:
            sizes[fields.get("ino", f"fd {descriptor}")] = int(fields["size"])
    return sum(sizes.values())


def _fields(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as lines:
            return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    except OSError:
        return {}
