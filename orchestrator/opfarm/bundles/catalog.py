"""Adds, lists and removes bundles, and gives a device its build of one.

Most jobs find their build stored, so what reads a source is imported only where one is read.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from opfarm.bundles.bundle import SYSTEM, Bundle
from opfarm.bundles.layers import BundleLayer, stack
from opfarm.bundles.linking import device_platform
from opfarm.errors import NotFound, SpecError, suggest
from opfarm.store import bundles as rows
from opfarm.store.database import Store
from opfarm_protocol.base import Message
from opfarm_protocol.facts import DeviceFacts

Progress = Callable[[str], None]
_NAME = r"\w[\w.+-]{0,199}"


class _Definition(Message):
    sources: list[str]
    """As they were given."""
    layers: list[BundleLayer | str]
    """A string is a pinned pip requirement."""
    default: bool = False


class BundleInfo(Message):
    name: str
    sources: list[str]
    components: dict[str, str]
    platforms: list[str]
    """What its own files are built for. A pip requirement adds each platform that it is fetched for."""
    default: bool
    """opfarm added it, for a job that named no bundle."""
    command: dict[str, Any] | None
    added_at: datetime
    builds: dict[str, Bundle]
    """What devices have been given so far, by platform."""


def check_bundle_name(name: str) -> None:
    if name.lower() == SYSTEM:
        raise SpecError(f"The name {SYSTEM} stands for a device's own libraries.", "Choose another name.")
    if not re.fullmatch(_NAME, name, re.ASCII):
        raise SpecError(
            f"{name!r} cannot be a bundle's name.",
            "The name comes before the sources. Use letters, digits and . _ + -, such as ort-1.22.",
        )


def add_bundle(
    store: Store,
    name: str,
    sources: Sequence[str | BundleLayer],
    *,
    preset: str | None = None,
    maven_repository: str | None = None,
    progress: Progress = lambda _: None,
) -> BundleInfo:
    """Layers the sources in order. Adding the very same content under the same name again changes nothing."""
    from opfarm.bundles.declaration_file import read_preset
    from opfarm.bundles.sources import read_source

    check_bundle_name(name)
    if not sources:
        raise SpecError(f"Bundle {name} needs a source.", "Name a wheel, an AAR, a folder or a requirement.")
    declared = (
        [BundleLayer(source=f"preset {preset}", command=read_preset(preset).model_dump(mode="json"))]
        if preset
        else []
    )
    read = (
        read_source(source, store.files, maven_repository, progress) if isinstance(source, str) else source
        for source in sources
    )
    layers = [*read, *declared]
    _check_programs(name, layers)
    given = [source if isinstance(source, str) else source.source for source in sources]
    definition = _Definition(sources=given, layers=layers)
    if _Definition(**rows.define(store, name, definition.model_dump(mode="json"))).layers != layers:
        raise SpecError(
            f"There is already a bundle {name}, with other content.",
            f"Choose another name, or first run `opfarm bundle remove {name}`.",
        )
    return show_bundle(store, name)


def list_bundles(store: Store) -> list[BundleInfo]:
    return [
        _describe(row.name, row.definition, row.added_at, builds) for row, builds in rows.everything(store)
    ]


def show_bundle(store: Store, name: str) -> BundleInfo:
    for info in list_bundles(store):
        if info.name == name:
            return info
    raise _unknown(store, name)


def remove_bundle(store: Store, name: str) -> None:
    if name not in rows.names(store):
        raise _unknown(store, name)
    if jobs := rows.remove_unless_used(store, name):
        raise SpecError(
            f"Bundle {name} is in use by unfinished jobs: {', '.join(jobs[:5])}{', …' * (len(jobs) > 5)}.",
            "Wait for them, or cancel them with `opfarm job cancel`.",
        )


def resolve_bundle(
    store: Store, name: str | None, default_sources: Sequence[str], facts: DeviceFacts, progress: Progress
) -> Bundle:
    """With no name, the bundle made of `default_sources`; with none of those either, the device's own."""
    if name == SYSTEM or (name is None and not default_sources):
        return Bundle(name=SYSTEM)
    platform = " ".join(filter(None, (device_platform(facts), facts.libc_version, facts.hexagon)))
    if name is None:
        name, stored, build = _find_default(store, list(default_sources), platform, progress)
    else:
        stored, build = rows.find(store, name, platform)
    if stored is None:
        raise _unknown(store, name)
    if build is None:
        from opfarm.bundles.wheels import wheel_layer

        layers = [
            wheel_layer(layer, facts, store.files, progress) if isinstance(layer, str) else layer
            for layer in _Definition(**stored).layers
        ]
        build = rows.keep_build(
            store, name, stored, platform, stack(name, layers, facts).model_dump(mode="json")
        )
    return Bundle(**build)


def _check_programs(name: str, layers: Sequence[BundleLayer | str]) -> None:
    from opfarm.bundles.declaration import Declaration

    read = [layer for layer in layers if isinstance(layer, BundleLayer)]
    command = next((layer.command for layer in reversed(read) if layer.command), None)
    if command is None or len(read) < len(layers):  # What a requirement holds is not known yet.
        return
    held = {file.basename for layer in read for file in layer.all_files() if file.name.startswith("bin/")}
    for program in Declaration(**command).programs():
        if not program.startswith("/") and program not in held:
            raise SpecError(
                f"Bundle {name} would run {program}, but none of its sources holds a program of that name.",
                f"{suggest(program, held)} A script needs a #! line.",
            )


def _find_default(
    store: Store, sources: list[str], platform: str, progress: Progress
) -> tuple[str, dict[str, Any] | None, dict[str, Any] | None]:
    plain = "+".join(map(_short_name, sources))
    # A user may have given the plain name to something else.
    for name in (plain, f"{plain}+{hashlib.sha256(repr(sources).encode()).hexdigest()[:8]}"):
        stored, build = rows.find(store, name, platform)
        if stored is None:
            layers = [_read_default(source, store, progress) for source in sources]
            definition = _Definition(sources=sources, layers=layers, default=True)
            stored = rows.define(store, name, definition.model_dump(mode="json"))
        if stored["sources"] == sources:
            return name, stored, build
    raise SpecError(f"The default bundle's name, {name}, is taken.", f"Run `opfarm bundle remove {name}`.")


def _read_default(source: str, store: Store, progress: Progress) -> BundleLayer | str:
    from opfarm.bundles.sources import read_source

    if re.fullmatch(r"[\w.-]+==[\w.+]+", source):  # Unchecked, so that a cached one needs no network.
        return source
    # The current folder may well hold a checkout that is named like the package.
    return read_source(source if re.search("[:/]", source) else f"pip:{source}", store.files, None, progress)


def _short_name(source: str) -> str:
    """The package and its version, from a requirement or from Maven coordinates."""
    words = re.sub(r"^(pip|maven):", "", source).rpartition("/")[2].split(":")[-2:]
    return re.sub(r"[^\w.]+", "-", re.sub(r"[<>~!].*", "", "-".join(words)))


def _describe(name: str, stored: dict[str, Any], added_at: float, builds: dict[str, Any]) -> BundleInfo:
    definition = _Definition(**stored)
    built = {platform: Bundle(**manifest) for platform, manifest in builds.items()}
    layers = [_unfetched(layer) if isinstance(layer, str) else layer for layer in definition.layers]
    components = {key: version for layer in layers for key, version in layer.components.items()}
    for bundle in built.values():
        components |= bundle.components
    platforms = {platform for layer in layers for platform in layer.platforms()}
    platforms |= {
        platform for b in built.values() for platform in BundleLayer(source=name, files=b.files).platforms()
    }
    return BundleInfo(
        name=name,
        sources=[layer.source for layer in layers],
        components={key: version for key, version in components.items() if version},
        platforms=sorted(platforms),
        default=definition.default,
        command=next((layer.command for layer in reversed(layers) if layer.command), None),
        added_at=datetime.fromtimestamp(added_at, UTC),
        builds=built,
    )


def _unfetched(pinned: str) -> BundleLayer:
    name, _, version = pinned.partition("==")
    return BundleLayer(source=pinned, components={name: version})


def _unknown(store: Store, name: str) -> SpecError:
    return NotFound(f"There is no bundle {name}.", suggest(name, [*rows.names(store), SYSTEM]))
