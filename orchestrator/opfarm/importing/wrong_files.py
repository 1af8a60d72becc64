"""Files that people give by mistake, and what to tell them."""

import re
from typing import NamedTuple

from opfarm.errors import SpecError
from opfarm.formats.source import Source

_RUN_IT = "To profile a model, use `opfarm run`."
_UNPACK = "Unpack it, and give the files inside."


class _Stranger(NamedTuple):
    start: bytes
    cause: str
    hint: str


_STRANGERS = (
    _Stranger(
        rb"\s*(?:\[\s*\]\s*)?\Z",
        "is empty",
        "Most runtimes write a profile only when profiling ends: let the process end normally.",
    ),
    _Stranger(
        rb"version https://git-lfs", "is a Git LFS pointer, not the file itself", "Run `git lfs pull`."
    ),
    _Stranger(rb"....TFL3", "is a TensorFlow Lite model, not a profile", _RUN_IT),
    _Stranger(rb"....ET[0-9]{2}", "is an ExecuTorch program, not a profile", _RUN_IT),
    _Stranger(rb"GGUF", "is a GGUF model, not a profile", _RUN_IT),
    _Stranger(rb"....ORTM", "is an ONNX Runtime model, not a profile", _RUN_IT),
    _Stranger(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "is an ONNX model, not a profile", _RUN_IT),
    _Stranger(rb"PK\x03\x04.*xl/|\xd0\xcf\x11\xe0", "is a spreadsheet workbook", "Save the sheet as CSV."),
    _Stranger(
        rb"PK\x03\x04.{26}mimetype.{0,64}spreadsheet", "is a spreadsheet workbook", "Save the sheet as CSV."
    ),
    _Stranger(rb"PK\x03\x04", "is a zip archive", _UNPACK),
    _Stranger(rb".{257}ustar", "is a tar archive", _UNPACK),
    _Stranger(
        rb"\xfd7zXZ\x00|BZh[1-9]1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b",
        "is compressed in a way that opfarm does not read",
        _UNPACK,
    ),
    _Stranger(
        rb"\s*(?i:<!doctype html|<html)",
        "is a web page",
        "Download the raw file, not the page that shows it.",
    ),
)


def refuse_stranger(source: Source) -> None:
    """Comes before the formats' own tests, which would find a profile's text inside a tar."""
    for stranger in _STRANGERS:
        if re.match(stranger.start, source.head, re.DOTALL):
            raise source.error(stranger.cause, stranger.hint)


def unknown_format(source: Source, known: list[str]) -> SpecError:
    if '"traceEvents"' in source.opening:
        return source.error(
            "is a Chrome trace, but not ONNX Runtime's",
            "For an optrace, give the QHAS summary that qnn-profile-viewer writes beside it.",
        )
    if re.search(r"_qnn\.log|qnn-profiling-data.*\.log", source.name):
        return source.error(
            "is QNN's binary log, which only Qualcomm's tools read",
            "Give the CSV written beside it, or the CSV or QHAS summary that qnn-profile-viewer makes of it.",
        )
    kind = "binary data" if "\0" in source.opening else "text"
    return source.error(
        f"is not a profile that opfarm knows: it is {kind} that starts with {source.opening.lstrip()[:40]!r}",
        f"opfarm imports: {', '.join(known)}.",
    )
