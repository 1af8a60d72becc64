"""What `opfarm tune` may change. A runtime declares its own as `TUNABLES`, in a module `tuning` beside it."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from inspect import getmodule

from opfarm.runtimes.registry import runtime_named
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import RuntimeInfo


class Tunables:
    """A runtime that declares nothing has its threads and its cluster tuned."""

    def other_backends(self, default: str, bundle: str | None, facts: DeviceFacts) -> Sequence[str]:
        """Those that may work on this device, and are no emulator. `bundle` is the user's choice."""
        return ()

    def uses_threads(self, backend: str) -> bool:
        return True

    def options(self, backend: str, threads: int | None, facts: DeviceFacts) -> Mapping[str, Sequence[str]]:
        """The values to try besides each one's default. The options that matter most come first."""
        return {}

    def code(self, ran: RuntimeInfo, dims: Mapping[str, int]) -> str | None:
        """Lines that give an app these settings through the runtime's own interface."""
        return None


def tunables_of(runtime: str) -> Tunables:
    package = getattr(getmodule(type(runtime_named(runtime))), "__package__", None)
    if not package or not find_spec(f"{package}.tuning"):
        return Tunables()
    declared: Tunables = import_module(f"{package}.tuning").TUNABLES
    return declared
