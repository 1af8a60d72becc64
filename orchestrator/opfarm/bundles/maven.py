"""Android libraries by their Maven coordinates."""

import hashlib
import http.client
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from opfarm.bundles.cache import cached_layer
from opfarm.bundles.components import Package
from opfarm.bundles.layers import Layer
from opfarm.bundles.local import read_local
from opfarm.errors import InfrastructureError, SpecError
from opfarm.store.files import FileStore

COORDINATES = r"(\w[\w.-]*):(\w[\w.-]*):(\w[\w.+-]*)(?:@aar)?"
_CHECKSUMS = ("sha512", "sha256", "sha1")
_IDLE_SECONDS = 60
_MVN_SECONDS = 3600
_BY_HAND = "or download the AAR yourself and add the file"


@dataclass(frozen=True)
class Artifact:
    group: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.group}:{self.name}:{self.version}"

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}.aar"


def parse_coordinates(text: str) -> Artifact:
    found = re.fullmatch(COORDINATES, text, re.ASCII)
    if not found or re.search(r"SNAPSHOT$|\+$|^(LATEST|RELEASE)$", found[3]):
        raise SpecError(
            f"{text!r} does not name one release in a Maven repository.",
            "Write group:artifact:version, such as com.qualcomm.qti:qnn-runtime:2.42.0.",
        )
    return Artifact(*found.groups())


def maven_layer(
    artifact: Artifact, repository: str | None, store: FileStore, progress: Callable[[str], None]
) -> Layer:
    base = _repository_url(repository)

    def download(cache: FileStore) -> Layer:
        progress(f"Fetching {artifact}")
        with cache.scratch() as scratch:
            aar = Path(scratch, artifact.file_name)
            if base:
                _fetch(artifact, base, aar)
            else:
                _fetch_with_mvn(artifact, aar)
            return read_local(str(artifact), aar, cache, Package(artifact.name, artifact.version))

    return cached_layer(f"{artifact} {base}", store, download, progress)


def _repository_url(given: str | None) -> str | None:
    place = given or os.environ.get("OPFARM_MAVEN_REPOSITORY") or _mirror()
    if not place:
        return None
    if "://" not in place:
        return Path(place).expanduser().absolute().as_uri()
    if not re.match(r"(https?://[^/@]+|file://[^/@]*)(/\S*)?$", place):
        raise SpecError(
            "The Maven repository must be a folder, or an http, https or file URL with no password in it.",
            f"For one that needs a login, leave it unset so that `mvn` is used, {_BY_HAND}.",
        )
    return place.rstrip("/")


def _mirror() -> str | None:
    """The user's mirror of Maven Central, unless it takes a login or a property, which `mvn` must supply."""
    path = Path.home() / ".m2" / "settings.xml"
    try:
        settings = ElementTree.parse(path)
    except FileNotFoundError:
        return None
    except (ElementTree.ParseError, OSError) as error:
        raise SpecError(
            f"Cannot read {path}: {error}.", "Mend it, or set OPFARM_MAVEN_REPOSITORY."
        ) from error
    logins = {server.findtext("{*}id") for server in settings.iterfind("{*}servers/{*}server")}
    for mirror in settings.iterfind("{*}mirrors/{*}mirror"):
        mirrored = {word.strip() for word in mirror.findtext("{*}mirrorOf", "").split(",")}
        if mirrored & {"*", "central", "external:*"} and "!central" not in mirrored:
            url = mirror.findtext("{*}url", "").strip()
            return None if mirror.findtext("{*}id") in logins or "${" in url else url
    return None


def _fetch(artifact: Artifact, base: str, aar: Path) -> None:
    url = f"{base}/{artifact.group.replace('.', '/')}/{artifact.name}/{artifact.version}/{artifact.file_name}"
    if not _download(url, aar):
        raise SpecError(f"{base} has no AAR for {artifact}.", "Check the coordinates and the repository.")
    published = aar.with_suffix(".checksum")
    algorithm = next((name for name in _CHECKSUMS if _download(f"{url}.{name}", published)), None)
    if not algorithm:
        raise SpecError(
            f"{base} has no checksum for {artifact}.", f"Publish its .sha256 or .sha1 beside it, {_BY_HAND}."
        )
    with aar.open("rb") as stream:
        actual = hashlib.file_digest(stream, algorithm).hexdigest()
    if actual.encode() not in published.read_bytes().lower().split():
        raise InfrastructureError(
            f"{artifact} does not match the {algorithm} checksum that {base} gives for it.",
            "Try again. If it fails again, the repository's copy is damaged.",
        )


def _download(url: str, target: Path) -> bool:
    """False if the repository has no such file."""
    try:
        with urllib.request.urlopen(url, timeout=_IDLE_SECONDS) as response, target.open("wb") as out:
            shutil.copyfileobj(response, out)
    except (OSError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if getattr(error, "code", None) == http.HTTPStatus.NOT_FOUND or isinstance(cause, FileNotFoundError):
            return False
        raise InfrastructureError(
            f"Cannot fetch {target.stem} from {urlsplit(url).netloc or url}: {cause}.",
            f"Check this host's network and the repository's address, {_BY_HAND}.",
        ) from error
    return True


def _fetch_with_mvn(artifact: Artifact, aar: Path) -> None:
    mvn = shutil.which("mvn")
    if not mvn:
        raise SpecError(
            f"Cannot fetch {artifact}: no Maven repository is set, and `mvn` is not installed.",
            f"Set OPFARM_MAVEN_REPOSITORY to the URL of Maven Central or of your mirror of it, {_BY_HAND}.",
        )
    argv = [mvn, "--batch-mode", "--quiet", "--strict-checksums", "dependency:copy"]
    argv += [f"-Dartifact={artifact}:aar", f"-DoutputDirectory={aar.parent}"]
    try:
        done = subprocess.run(
            argv, cwd=aar.parent, capture_output=True, text=True, errors="replace", timeout=_MVN_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise InfrastructureError("mvn did not finish in an hour.", "Check this host's network.") from error
    if done.returncode or not aar.is_file():
        cause = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise SpecError(
            f"mvn could not fetch {artifact}: {cause}",
            f"Check the coordinates and Maven's settings, {_BY_HAND}.",
        )
