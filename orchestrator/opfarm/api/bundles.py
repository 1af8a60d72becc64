"""`farm.bundles`: what `opfarm bundle` does."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from opfarm.api.farm_link import FarmLink
from opfarm.api.options import PathLike
from opfarm.errors import SpecError

if TYPE_CHECKING:
    from opfarm.bundles.catalog import BundleInfo
    from opfarm.toolchains.platforms import WrittenRunner


class Bundles:
    """The bundle code is slow to import, so each method imports it."""

    def __init__(self, link: FarmLink) -> None:
        self._link = link

    def add(
        self,
        name: str,
        *sources: PathLike,
        preset: str | None = None,
        maven_repository: str | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> "BundleInfo":
        """Layer the sources, each over those before it. Files are read here; the farm downloads the rest."""
        from opfarm.api.operations.bundles import NewBundle, add_bundle
        from opfarm.bundles.catalog import check_bundle_name
        from opfarm.bundles.sources import is_local, read_source

        check_bundle_name(name)
        read = [
            read_source(word, self._link.files, maven_repository, progress) if is_local(word) else word
            for word in (os.fspath(source) for source in sources)
        ]
        new = NewBundle.of(sources=read, preset=preset, maven_repository=maven_repository)
        return self._link.call(add_bundle, name, new, progress=progress)

    def build_runner(
        self,
        runtime: str,
        platform: str,
        output: PathLike | None = None,
        *,
        progress: Callable[[str], None] = lambda _: None,
    ) -> "WrittenRunner":
        """Build a runner on this machine, and write it to a file or into a folder (default: the current)."""
        from opfarm.runtimes.registry import runtime_named
        from opfarm.toolchains.platforms import write_runner

        recipe = runtime_named(runtime).recipe
        if recipe is None or recipe.language != "c":
            raise SpecError(
                f"The {runtime} runner is in C++, and is built against a bundle's headers and libraries.",
                "Add that bundle, and install the NDK for Android or g++ for Linux. "
                "The first job that uses the bundle builds the runner.",
            )
        return write_runner(recipe, platform, Path(output or "."), self._link.files, progress)

    def show(self, name: str) -> "BundleInfo":
        from opfarm.api.operations.bundles import show_bundle

        return self._link.call(show_bundle, name)

    def remove(self, name: str) -> "BundleInfo":
        """Refused while an unfinished job names it."""
        from opfarm.api.operations.bundles import remove_bundle

        return self._link.call(remove_bundle, name)

    def list(self) -> "list[BundleInfo]":
        from opfarm.api.operations.bundles import list_bundles

        return self._link.collect(list_bundles)
