"""Tells what kind of source a word names, and reads it as far as that needs no device."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from opfarm.bundles.layers import BundleLayer
from opfarm.bundles.local import read_local
from opfarm.bundles.maven import maven_layer, parse_coordinates
from opfarm.bundles.wheels import pin
from opfarm.errors import SpecError
from opfarm.store.files import FileStore

_FILE_LIKE = r"[/\\]|^[.~]|\.(whl|aar|zip|tar|tgz|gz|xz|bz2|deb|conda|so|yaml)$"


def is_local(source: str) -> bool:
    """Whether it names a file or a folder, as opposed to something to download."""
    found = os.path.exists(os.path.expanduser(source))
    return not source.startswith("pip:") and (found or bool(re.search(_FILE_LIKE, source)))


def read_source(
    source: str, store: FileStore, maven_repository: str | None, progress: Callable[[str], None]
) -> BundleLayer | str:
    """A pip requirement comes back pinned, since its files depend on the device."""
    if source.startswith("pip:"):
        return pin(_requirement(source.removeprefix("pip:")))
    path = Path(os.path.expanduser(source))
    if source and os.path.exists(path):
        progress(f"Reading {source}")
        return read_local(str(path.absolute()), path, store)
    if "://" in source:
        raise SpecError("A bundle's source cannot be a URL.", "Download the file, and add that.")
    if re.search(_FILE_LIKE, source):
        raise SpecError(f"There is no file or folder {source}.", "Check the path.")
    if ":" in source:
        return maven_layer(
            parse_coordinates(source.removeprefix("maven:")), maven_repository, store, progress
        )
    return pin(_requirement(source))


def _requirement(text: str) -> Requirement:
    hint = "Name a file, a folder, a pip requirement (name==version) or group:artifact:version."
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise SpecError(f"{text!r} is not a source for a bundle.", hint) from error
    if requirement.url or requirement.marker or requirement.extras:
        raise SpecError(f"{text!r} has a URL, a marker or extras, but a bundle takes only a version.", hint)
    return requirement
