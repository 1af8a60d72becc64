"""Android libraries by their Maven coordinates."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from opfarm.bundles.cache import DownloadMeter, cached_layer
from opfarm.bundles.components import Package
from opfarm.bundles.layers import BundleLayer
from opfarm.bundles.local import read_local
from opfarm.errors import InfrastructureError, OpfarmError, SpecError, is_disk_full
from opfarm.store.files import FileStore

COORDINATES = r"(\w[\w.-]*):(\w[\w.-]*):(\w[\w.+-]*)(?:@aar)?"
_CHECKSUMS = ("sha512", "sha256", "sha1")
_GOOGLES_GROUPS = r"(com\.google\.ai\.edge|com\.google\.android\.gms|com\.android|androidx)(\..*)?"
_ONLY_FOR_MVN = ("{*}proxies/{*}proxy", "{*}profiles/{*}profile/{*}repositories/{*}repository")
_IDLE_SECONDS = 60
_MVN_SECONDS = 3600
_BY_HAND = "or download the AAR yourself and add the file"


@dataclass(frozen=True)
class MavenArtifact:
    group: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.group}:{self.name}:{self.version}"

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}.aar"

    @property
    def is_googles(self) -> bool:
        """Whether it is published in Google's repository, and not in Maven Central."""
        return bool(re.fullmatch(_GOOGLES_GROUPS, self.group))


def parse_coordinates(text: str) -> MavenArtifact:
    found = re.fullmatch(COORDINATES, text, re.ASCII)
    if not found or re.search(r"SNAPSHOT$|\+$|^(LATEST|RELEASE)$", found[3]):
        raise SpecError(
            f"{text!r} does not name one release in a Maven repository.",
            "Write group:artifact:version, such as com.qualcomm.qti:qnn-runtime:2.42.0.",
        )
    return MavenArtifact(*found.groups())


def maven_layer(
    artifact: MavenArtifact, repository: str | None, store: FileStore, progress: Callable[[str], None]
) -> BundleLayer:
    base = _chosen_repository(artifact, repository)

    def download(cache: FileStore) -> BundleLayer:
        progress(f"Fetching {artifact}")
        with cache.scratch() as scratch:
            aar = Path(scratch, artifact.file_name)
            if base:
                _fetch(artifact, base, aar, progress)
            else:
                _fetch_by_default(artifact, aar, progress)
            return read_local(str(artifact), aar, cache, Package(artifact.name, artifact.version))

    return cached_layer(f"{artifact} {base}", store, download, progress)


def _chosen_repository(artifact: MavenArtifact, given: str | None) -> str | None:
    """One repository often mirrors both Google's and Central, so Central's settings serve for either."""
    place = (
        given
        or (artifact.is_googles and os.environ.get("OPFARM_GOOGLE_MAVEN_REPOSITORY"))
        or os.environ.get("OPFARM_MAVEN_REPOSITORY")
        or (artifact.is_googles and _mirror("google"))
        or _mirror("central")
    )
    if not place:
        return None
    if "://" not in place:
        return Path(place).expanduser().absolute().as_uri()
    if not re.match(r"(https?://[^/@]+|file://[^/@]*)(/\S*)?$", place):
        raise SpecError(
            "The Maven repository must be a folder, or an http, https or file URL with no password in it.",
            f"Put one that needs a login in ~/.m2/settings.xml, so that `mvn` is used, {_BY_HAND}.",
        )
    return place.rstrip("/")


def _maven_settings() -> ElementTree.Element:
    path = Path.home() / ".m2" / "settings.xml"
    try:
        return ElementTree.parse(path).getroot()
    except FileNotFoundError:
        return ElementTree.Element("settings")
    except (ElementTree.ParseError, OSError) as error:
        raise SpecError(
            f"Cannot read {path}: {error}.", "Mend it, or set OPFARM_MAVEN_REPOSITORY."
        ) from error


def _mirror_entry(settings: ElementTree.Element, repository_id: str) -> ElementTree.Element | None:
    """As in Maven, a mirror that names the repository goes before one with a wildcard."""
    mirrors = [
        (mirror, {word.strip() for word in mirror.findtext("{*}mirrorOf", "").split(",")})
        for mirror in settings.iterfind("{*}mirrors/{*}mirror")
    ]
    for wanted in {repository_id}, {"*", "external:*"}:
        for mirror, mirrored in mirrors:
            if mirrored & wanted and f"!{repository_id}" not in mirrored:
                return mirror
    return None


def _mirror(repository_id: str) -> str | None:
    """The user's mirror, unless it takes a login or a property, which `mvn` must supply."""
    settings = _maven_settings()
    if (mirror := _mirror_entry(settings, repository_id)) is None:
        return None
    logins = {server.findtext("{*}id") for server in settings.iterfind("{*}servers/{*}server")}
    url = mirror.findtext("{*}url", "").strip()
    return None if mirror.findtext("{*}id") in logins or "${" in url else url


def _fetch_by_default(artifact: MavenArtifact, aar: Path, progress: Callable[[str], None]) -> None:
    """From Maven Central, or with `mvn` where its settings know of a way that opfarm cannot take."""
    settings, mvn = _maven_settings(), shutil.which("mvn")
    mirrored = _mirror_entry(settings, "central") is not None
    if mvn and (mirrored or any(settings.findall(part) for part in _ONLY_FOR_MVN)):
        return _fetch_with_mvn(mvn, artifact, aar, progress)
    if mirrored:
        raise SpecError(
            f"Cannot fetch {artifact}: the mirror in ~/.m2/settings.xml needs a login or a property, "
            "which only `mvn` can supply.",
            f"Install Maven, set OPFARM_MAVEN_REPOSITORY to a repository that needs no login, {_BY_HAND}.",
        )
    try:
        _fetch(artifact, _default_repository(artifact), aar, progress)
    except OpfarmError as error:
        if not mvn:
            raise
        try:  # Maven's own installation has settings too, and may name a mirror.
            _fetch_with_mvn(mvn, artifact, aar, progress)
        except OpfarmError:
            raise error from None


def _default_repository(artifact: MavenArtifact) -> str:
    if artifact.is_googles:
        raise SpecError(
            f"{artifact} is in Google's Maven repository, whose address is not set.",
            f"Set OPFARM_GOOGLE_MAVEN_REPOSITORY to its URL (Gradle's `google()`) or a mirror's, {_BY_HAND}.",
        )
    # Only the address: jgo's own download keeps a file that fails its checksum.
    from jgo.constants import MAVEN_CENTRAL_URL

    return str(MAVEN_CENTRAL_URL)


def _fetch(artifact: MavenArtifact, base: str, aar: Path, progress: Callable[[str], None]) -> None:
    url = f"{base}/{artifact.group.replace('.', '/')}/{artifact.name}/{artifact.version}/{artifact.file_name}"
    meter = DownloadMeter(str(artifact), progress)
    if not _download(url, aar, meter, absent=(404,)):
        raise SpecError(f"{base} has no AAR for {artifact}.", "Check the coordinates and the repository.")
    published = aar.with_suffix(".checksum")
    # A repository that is kept in an object store answers 403 for a file that it lacks.
    algorithm = next(
        (name for name in _CHECKSUMS if _download(f"{url}.{name}", published, meter, absent=(403, 404))), None
    )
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


def _download(url: str, target: Path, meter: DownloadMeter, absent: tuple[int, ...]) -> bool:
    """False if the repository has no such file, which it says with one of the statuses in `absent`."""
    import httpx

    from opfarm.network import web_client

    place = urlsplit(url)
    try:
        if place.scheme == "file":
            shutil.copyfile(unquote(place.path), target)
            return True
        with (
            web_client(httpx.URL(url), _IDLE_SECONDS) as client,
            client.stream("GET", url, headers={"User-Agent": "opfarm"}, follow_redirects=True) as response,
            target.open("wb") as out,
        ):
            if response.status_code in absent:
                return False
            if not response.is_success:
                raise httpx.HTTPError(f"it answered {response.status_code} {response.reason_phrase}")
            length = response.headers.get("Content-Length", "")
            for chunk in response.iter_bytes():
                out.write(chunk)
                if meter.is_due():
                    meter.show(out.tell(), int(length) if length.isdecimal() else None)
    except FileNotFoundError:
        return False
    except (OSError, httpx.HTTPError, httpx.InvalidURL, ImportError) as error:
        if is_disk_full(error):
            raise
        cause = str(error).rstrip(".") or repr(error)
        raise InfrastructureError(
            f"Cannot fetch {target.stem} from {place.netloc or url}: {cause}.",
            f"Check this host's network, set OPFARM_MAVEN_REPOSITORY to a working mirror, {_BY_HAND}.",
        ) from error
    return True


def _fetch_with_mvn(mvn: str, artifact: MavenArtifact, aar: Path, progress: Callable[[str], None]) -> None:
    progress(f"Asking mvn for {artifact}, which can take minutes")
    aar.unlink(missing_ok=True)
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
