"""A source once it has been read, and how sources stack up for one device."""

import re
from collections.abc import Sequence
from typing import Any

from opfarm.bundles.binaries import version_key
from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.bundles.components import Component, all_components
from opfarm.bundles.linking import device_platform, file_platform, fits, glibc_suffices, own_loader
from opfarm.errors import RuntimeFailure
from opfarm_protocol.base import Message
from opfarm_protocol.facts import DeviceFacts


class BundleLayer(Message):
    source: str
    files: list[BundleFile] = []
    """For every platform that the source holds, so a name may come more than once."""
    targets: dict[str, list[BundleFile]] = {}
    """Sets of further files, of which a device gets one."""
    components: dict[str, str | None] = {}
    command: dict[str, Any] | None = None

    def all_files(self) -> list[BundleFile]:
        return [*self.files, *(file for files in self.targets.values() for file in files)]

    def platforms(self) -> list[str]:
        return sorted({file_platform(file) for file in _native(self.all_files())})


def stack(name: str, layers: Sequence[BundleLayer], facts: DeviceFacts) -> Bundle:
    """Later layers win. One with nothing for this device is passed over only if another stands in for it."""
    same_arch = [file for layer in layers for file in layer.all_files() if file.arch == facts.arch]
    if own_loader(same_arch):
        facts = facts.model_copy(update={"libc": "glibc", "libc_version": None})
    files: dict[str, BundleFile] = {}
    components: dict[str, str | None] = {}
    command, foreign = None, []
    for layer in layers:
        chosen = _files_for(layer, facts)
        if layer.platforms() and not _native(chosen):
            foreign.append(layer)
            continue
        for component in all_components():
            if _replaces(component, layer, chosen, components):
                files = {key: file for key, file in files.items() if not re.fullmatch(component.members, key)}
                components.pop(component.name, None)
        files |= {file.name: file for file in chosen}
        components |= {key: version or components.get(key) for key, version in layer.components.items()}
        command = layer.command or command
    for layer in foreign:
        if not _has_stand_in(layer, files, components):
            raise RuntimeFailure(
                f"Bundle {name} does not fit this device, which is {device_platform(facts)}: "
                f"{layer.source} is built for {', '.join(layer.platforms())}.",
                f"Add a bundle built for {device_platform(facts)}, or choose another device.",
            )
    known = {component: version for component, version in components.items() if version}
    return Bundle(name=name, files=[files[key] for key in sorted(files)], components=known, command=command)


def _native(files: Sequence[BundleFile]) -> list[BundleFile]:
    return [file for file in files if (file.arch or file.libc) and file.arch != "hexagon"]


def _files_for(layer: BundleLayer, facts: DeviceFacts) -> list[BundleFile]:
    def preference(target: str) -> tuple[bool, bool, tuple[int, ...]]:
        files = layer.targets[target]
        stub = f"{facts.hexagon or 'v?'}stub.so"
        return (
            all(glibc_suffices(file, facts) for file in files),
            any(file.name.lower().endswith(stub) for file in files),
            version_key(target),
        )

    usable = [target for target, files in layer.targets.items() if all(fits(file, facts) for file in files)]
    best = layer.targets[max(usable, key=preference)] if usable else []
    return [*(file for file in layer.files if fits(file, facts)), *best]


def _replaces(
    component: Component, layer: BundleLayer, chosen: Sequence[BundleFile], earlier: dict[str, str | None]
) -> bool:
    """Releases never mix. Further files of the same one, such as headers or a signed Skel, join it."""
    if component.name not in earlier:
        return False
    version = layer.components.get(component.name)
    if version is not None and version != earlier[component.name]:
        return True
    # Two builds of one QNN release need not match either, and a library of unknown version may be any.
    distrusted = version is None or component.stamp is not None
    return distrusted and any(re.fullmatch(component.library, file.name) for file in chosen)


def _has_stand_in(
    layer: BundleLayer, files: dict[str, BundleFile], components: dict[str, str | None]
) -> bool:
    if layer.components:
        return layer.components.items() <= components.items()
    return all(file.name in files for file in _native(layer.all_files()))
