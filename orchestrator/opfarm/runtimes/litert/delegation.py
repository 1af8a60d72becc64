"""What `benchmark_model`'s log says of its delegates: which were asked for, and what each one took."""

import re
from dataclasses import dataclass
from typing import Literal

from opfarm.runtimes.litert.collation import CPU, UNKNOWN_DELEGATE, XNNPACK, delegate_backend

Extent = Literal["asked", "none", "part", "all", "some"]
"""`asked`: the log tells no outcome. `some`: it was applied, and old versions do not say to how much."""

ON_CPU = (CPU, XNNPACK, "flex")

_NAME = r"(?P<name>[\w ]{1,40}?)"
_STATEMENTS: tuple[tuple[str, Extent], ...] = (
    (r"(?i)Use (?P<name>gpu|nnapi|hexagon|coreml|xnnpack|npu) ?: \[1\]", "asked"),
    (rf"Though {_NAME} delegate is (?:explicitly )?applied", "none"),
    (rf"{_NAME} acceleration is unsupported on this platform", "none"),
    (rf"(?:Could not create|Failed to apply) {_NAME} delegate", "none"),
    (rf"(?:Explicitly a|A)pplied {_NAME} delegate.* completely executed", "all"),
    (rf"(?:Explicitly a|A)pplied {_NAME} delegate.* not be executed", "none"),
    (
        rf"(?:Explicitly a|A)pplied {_NAME} delegate.* partially(?:.* w/ (?P<kernels>[0-9]{{1,9}}))?",
        "part",
    ),
    (rf"(?:Explicitly a|A)pplied {_NAME} delegate", "some"),
)
_LIBRARY = re.compile(r"(External) delegate path ?: \[(.+)\]", re.IGNORECASE)
_REPLACED = re.compile(
    r"Replacing ([0-9]{1,9})(?: out of ([0-9]{1,9}))? node\(s\) with delegate \(([^)]{1,80})\) node"
)
_UNDONE = "Restored original execution plan"


@dataclass
class DelegateUse:
    name: str
    backend: str
    extent: Extent
    kernels: int | None = None

    @property
    def ran(self) -> bool:
        return self.extent not in ("asked", "none")


class Delegation:
    def __init__(self) -> None:
        self._stated: dict[str, DelegateUse] = {}
        self._replaced: dict[str, DelegateUse] = {}
        """The interpreter's own lines, which count where the tool tells no outcome."""
        self._library = ""

    def read(self, text: str) -> None:
        text = text[:1000]
        if library := _LIBRARY.match(text):
            self._library = re.split(r"[/\\]", library[2])[-1]
            self._state(library[1].upper(), "asked", None)
        elif replaced := _REPLACED.match(text):
            taken, nodes, name = replaced.groups()
            extent: Extent = "some" if not nodes else "all" if taken == nodes else "part"
            if (backend := delegate_backend(name)) not in ON_CPU and int(taken):
                self._replaced.setdefault(backend, DelegateUse(name, backend, extent))
        elif text.startswith(_UNDONE):
            for use in self._replaced.values():
                use.extent = "none"
        else:
            for pattern, extent in _STATEMENTS:
                if found := re.match(pattern, text):
                    kernels = found.groupdict().get("kernels")
                    self._state(found["name"], extent, int(kernels) if kernels else None)
                    break

    def uses(self) -> list[DelegateUse]:
        """Accelerators come first. XNNPACK is on by default, so it is listed only if it was asked for."""
        uses = dict(self._stated)
        for backend, replaced in self._replaced.items():
            # An external delegate tells its kind only here.
            key = backend if backend in uses or UNKNOWN_DELEGATE not in uses else UNKNOWN_DELEGATE
            if key not in uses or uses[key].extent == "asked":
                uses[key] = replaced
            else:
                uses[key].backend = backend
        return sorted(uses.values(), key=lambda use: use.backend in ON_CPU)

    def _state(self, name: str, extent: Extent, kernels: int | None) -> None:
        backend = delegate_backend(name)
        if backend == UNKNOWN_DELEGATE:
            backend = delegate_backend(self._library)
        if extent != "asked" or backend not in self._stated:
            self._stated[backend] = DelegateUse(name, backend, extent, kernels)
