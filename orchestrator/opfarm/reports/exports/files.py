"""Writes an export so that no reader ever sees half of it."""

import os
import secrets
import shutil
from pathlib import Path

from opfarm.errors import SpecError

_ELSEWHERE = "Choose another file, in a folder that exists and that you may write to."


def write_export(file: str | os.PathLike[str], content: bytes) -> Path:
    given = Path(file).absolute()
    try:
        if given.exists() and not given.is_file():  # A pipe or /dev/null must not be replaced.
            given.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(given)), content)
    except OSError as error:
        raise SpecError(f"Cannot write {given}: {error.strerror}.", _ELSEWHERE) from error
    return given


def check_report_name(file: str) -> None:
    """Before the minutes of measuring that the report is to show."""
    path = Path(file).absolute()
    if path.suffix.lower() not in (".html", ".htm", ".md", ".markdown", ".csv"):
        raise SpecError(
            f"{file!r} is not the name of an HTML, Markdown or CSV file.",
            "End it in .html, .md or .csv. For JSON, use --json.",
        )
    check_writable(path)


def check_writable(file: str | os.PathLike[str]) -> None:
    path = Path(file).absolute()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise SpecError(f"Cannot write {path}.", _ELSEWHERE)


def _replace(target: Path, content: bytes) -> None:
    partial = target.with_name(f".opfarm-{secrets.token_hex(4)}.partial")
    try:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
