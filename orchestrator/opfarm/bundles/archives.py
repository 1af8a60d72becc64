"""Unpacks zip, tar, conda and Debian archives, and refuses those that leave their folder or swell too far."""

import io
import lzma
import os
import posixpath
import re
import shutil
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from opfarm.errors import InfrastructureError, SpecError

MAX_MEMBERS = 200_000
MAX_RATIO = 100
"""Libraries shrink about fourfold, and headers tenfold."""
_ALWAYS_ALLOWED_BYTES = 64 << 20
_MAX_LINK_BYTES = 4096
_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
_DEB_MAGIC = _AR_MAGIC + b"debian-binary"
_MAGICS = (b"PK\x03\x04", b"PK\x05\x06", _DEB_MAGIC, b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
_UNREADABLE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    ValueError,
    OSError,
)
DEB_CONTROL = "DEBIAN"
"""The folder that a Debian package's control files are unpacked into."""


@dataclass(frozen=True)
class _Member:
    name: str
    size_bytes: int = 0
    content: IO[bytes] | None = None
    link: str | None = None
    """Relative to the member's own folder."""


def is_archive(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(262)
    return head.startswith(_MAGICS) or head[257:] == b"ustar"


def unpack(archive: Path, folder: Path) -> None:
    """Links are made last, so that nothing is ever written through one."""
    try:
        links = _write_files(archive, folder)
        _make_links(archive, folder.resolve(), links)
    except (*_UNREADABLE, RuntimeError) as error:  # zipfile's word for a password or an unknown method.
        raise SpecError(
            f"Cannot unpack {archive.name}: {str(error).splitlines()[0].rstrip(':')}.",
            "Download it again, or unpack it yourself and add the folder.",
        ) from error


def _write_files(archive: Path, folder: Path) -> dict[str, str]:
    allowed_bytes = max(_ALWAYS_ALLOWED_BYTES, MAX_RATIO * archive.stat().st_size)
    free_bytes = shutil.disk_usage(folder).free
    links, total_bytes = {}, 0
    for count, member in enumerate(_members(archive), 1):
        if member.name.startswith("/") or ".." in PurePosixPath(member.name).parts:
            raise _refusal(archive, f"its member {member.name!r} would be written outside its folder")
        total_bytes += member.size_bytes
        if count > MAX_MEMBERS:
            raise _refusal(archive, f"it has over {MAX_MEMBERS:,} members")
        if total_bytes > allowed_bytes:
            raise _refusal(archive, f"it unpacks to over {MAX_RATIO} times its size")
        if total_bytes > free_bytes:
            raise InfrastructureError(
                f"There is no room to unpack {archive.name} in {folder}.", "Free some space on that disk."
            )
        if member.link is not None:
            links[member.name] = member.link
        elif member.content:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / member.name).open("wb") as out:
                shutil.copyfileobj(member.content, out)
    return links


def _make_links(archive: Path, folder: Path, links: dict[str, str]) -> None:
    def check(path: Path, name: str) -> None:
        if not Path(os.path.realpath(path)).is_relative_to(folder):
            raise _refusal(archive, f"its link {name!r} leads outside its folder")

    for name, target in links.items():
        link = folder / name
        check(link.parent, name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    for name in links:  # Only now, since one link can change where another leads.
        check(folder / name, name)


def _refusal(archive: Path, why: str) -> SpecError:
    return SpecError(f"Refused {archive.name}: {why}.", "Get the archive from a source that you trust.")


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as stream:
        head = stream.read(len(_DEB_MAGIC))
        stream.seek(0)
        if head == _DEB_MAGIC:
            yield from _deb_members(stream)
        elif head.startswith(b"PK"):
            yield from _zip_members(stream)
        else:
            yield from _tar_members(stream)


def _zip_members(stream: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as archive:
        is_conda = "metadata.json" in archive.namelist()
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")  # Windows PowerShell writes backslashes.
            with archive.open(info) as content:
                if is_conda and re.fullmatch(r"(pkg|info)-[^/]+\.tar\.zst", name):
                    yield from _zstd_tar_members(content)
                elif stat.S_ISLNK(info.external_attr >> 16):
                    yield _Member(name, link=os.fsdecode(content.read(_MAX_LINK_BYTES)))
                else:
                    yield _Member(name, info.file_size, None if name.endswith("/") else content)


def _zstd_tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    class Inflated(zstd.ZstdFile):
        """Members are read by the caller, so a fault is translated where it arises."""

        def read(self, size: int | None = -1) -> bytes:
            try:
                return super().read(-1 if size is None else size)
            except zstd.ZstdError as error:
                raise ValueError(error) from error

    with Inflated(stream) as inflated:
        yield from _tar_members(cast(IO[bytes], inflated))


def _tar_members(stream: IO[bytes], prefix: str = "", *, rooted: bool = False) -> Iterator[_Member]:
    """In a `rooted` archive, an absolute link means a place in the archive."""
    with tarfile.open(fileobj=stream) as archive:
        for info in archive:
            name = prefix + info.name
            absolute = info.linkname.startswith("/")
            if (info.islnk() and not absolute) or (info.issym() and absolute and rooted):
                up = "../" * len(PurePosixPath(name).parent.parts)
                yield _Member(name, link=posixpath.normpath(up + info.linkname.lstrip("/")))
            elif info.islnk() or info.issym():
                yield _Member(name, link=info.linkname)
            else:
                yield _Member(name, info.size, archive.extractfile(info) if info.isfile() else None)


def _deb_members(stream: IO[bytes]) -> Iterator[_Member]:
    stream.seek(len(_AR_MAGIC))
    while header := stream.read(_AR_HEADER_BYTES):
        size_bytes = int(header[48:58])
        if size_bytes < 0 or len(part := stream.read(size_bytes)) < size_bytes:
            raise EOFError("it is cut short")
        stream.seek(size_bytes % 2, os.SEEK_CUR)
        if header.startswith(b"control.tar"):
            yield from _tar_members(io.BytesIO(part), f"{DEB_CONTROL}/")
        elif header.startswith(b"data.tar"):
            yield from _tar_members(io.BytesIO(part), rooted=True)
