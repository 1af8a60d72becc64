"""Bundles at a terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from opfarm.bundles.bundle import Bundle
from opfarm.bundles.catalog import BundleInfo
from opfarm.bundles.declaration import flatten
from opfarm.reports.terminal.console import Cell, fields, joined, plain, table
from opfarm.units import format_bytes


def render_bundles(bundles: Sequence[BundleInfo]) -> RenderableType:
    if not bundles:
        return plain(
            "No bundles yet. A job fetches its default one; `opfarm bundle add NAME SOURCE` adds yours."
        )
    rows: list[list[Cell]] = [
        [
            each.name,
            _components(each),
            ", ".join(each.platforms),
            each.command["command"][0] if each.command else None,
        ]
        for each in bundles
    ]
    return table(["name", "components", "platforms", "program"], rows)


def render_bundle(bundle: BundleInfo) -> RenderableType:
    about: list[tuple[str, Cell]] = [
        ("Components", _components(bundle)),
        ("Sources", "\n".join(bundle.sources)),
        ("Platforms", ", ".join(bundle.platforms) or "whichever it is used on"),
        ("Command", " ".join(flatten(bundle.command["command"])) if bundle.command else None),
        ("Added", joined(f"{bundle.added_at:%Y-%m-%d %H:%M} UTC", bundle.default and "as a job's default")),
    ]
    builds = [_build(platform, build) for platform, build in bundle.builds.items()]
    return Group(plain(bundle.name, "bold"), fields(about), *builds)


def _components(bundle: BundleInfo) -> str:
    return joined(*(f"{name} {version}" for name, version in bundle.components.items()))


def _build(platform: str, build: Bundle) -> RenderableType:
    rows = [
        [file.name, format_bytes(file.size_bytes)]
        for file in build.files
        if not file.name.startswith("include/")
    ]
    return Group(plain(""), table([f"for {platform}", ">size"], rows))
