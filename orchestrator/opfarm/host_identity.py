"""What this machine is called. A Mac takes its host name from the network, so that name cannot serve."""

import hashlib
import os
import socket
import subprocess
from contextlib import suppress
from functools import cache


@cache
def machine_id() -> str:
    """The same for all processes that can see each other, and fixed for the life of each."""
    return _mac_id() or machine_by_name()


def machine_by_name() -> str:
    """Containers can share a host name, and still not see each other's processes.

    Linux's /etc/machine-id would not do: machines made from one image share it.
    """
    with suppress(OSError):
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def network_names() -> list[str]:
    """What other machines call this one, the most lasting name first."""
    bonjour = _ask_mac("/usr/sbin/scutil", "--get", "LocalHostName")
    return list(dict.fromkeys([*([f"{bonjour}.local"] if bonjour else []), socket.gethostname()]))


def _mac_id() -> str | None:
    described = _ask_mac("/usr/sbin/ioreg", "-rd1", "-c", "IOPlatformExpertDevice")
    uuid = next((line.split()[-1] for line in described.splitlines() if '"IOPlatformUUID"' in line), None)
    return uuid and f"mac-{hashlib.sha256(uuid.encode()).hexdigest()[:16]}"


def _ask_mac(*argv: str) -> str:
    """Empty on any other system."""
    if os.uname().sysname == "Darwin":
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(argv, text=True, errors="replace", timeout=10).strip()
    return ""
