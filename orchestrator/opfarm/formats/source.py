"""A file as people keep it: gzipped, with a BOM, in UTF-16, with CRLF or with terminal colours."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from opfarm.errors import SpecError
from opfarm_protocol.base import Notice

MIB = 1 << 20
MAX_STREAMED_BYTES = 4096 * MIB
MAX_HELD_BYTES = 256 * MIB
"""For a format that has to be in memory whole. Both limits count bytes after decompression."""
MAX_LINE_LENGTH = 16 * MIB
MAX_NESTING = 64
OPENING_BYTES = MIB // 4

_GZIP_MAGIC = b"\x1f\x8b"
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]{0,32}[A-Za-z]|\(B)")
_LONGEST_TERMINAL_CODE = 35
Amount = Annotated[float, msgspec.Meta(ge=0, le=2**63)]
Document = TypeVar("Document")

_OPENING_BRACE = re.compile(r"^[ \t]*\{", re.MULTILINE)


class Source:
    """Every method reads the file from its start, and fails with a `SpecError` that names it."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or path.name
        self.cut_off = False
        """A read has met the end of a gzip stream that was cut short."""
        self.ends_mid_line = False
        """The last line that `lines` gave had no line break, so a number at its end may have lost digits."""

    def error(self, cause: str, hint: str | None = None) -> SpecError:
        """`cause` continues a sentence whose subject is the file: "holds no whole inference"."""
        return SpecError(f"{self.name} {cause}", hint or "Copy the file again from where it was made.")

    def cut_off_notice(self, kept: str) -> Notice:
        """`kept` says what is whole: "the first 2 inferences"."""
        return Notice(code="profile_cut_off", message=f"{self.name} is cut off. The result covers {kept}.")

    @cached_property
    def head(self) -> bytes:
        """The first bytes after decompression, to tell a binary format by."""
        return next(self.chunks(), b"")

    @cached_property
    def opening(self) -> str:
        """The first text, to tell a text format by. It may end in the middle of a line."""
        return next(self.text_chunks(), "")

    def holds(self, pattern: re.Pattern[str]) -> bool:
        """Whether a short pattern occurs anywhere: in a log, a profile may come after much else."""
        tail = ""
        for text in self.text_chunks():
            if pattern.search(tail + text):
                return True
            tail = text[-1024:]
        return False

    def open(self) -> io.BufferedReader:
        """Its bytes as they are."""
        try:
            return self.path.open("rb")
        except OSError as error:
            raise self._unreadable(error) from error

    def chunks(self, limit: int = MAX_STREAMED_BYTES) -> Iterator[bytes]:
        size = 0
        try:
            with self.open() as file:
                for chunk in self._inflated(file) if file.peek(2)[:2] == _GZIP_MAGIC else _plain(file):
                    size += len(chunk)
                    if size > limit:
                        raise self.error(
                            f"is larger than the limit of {limit // MIB:,} MiB", "Profile fewer inferences."
                        )
                    yield chunk
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self.error(f"is a damaged gzip file: {error}") from error
        except OSError as error:
            raise self._unreadable(error) from error

    def read_bytes(self, limit: int = MAX_HELD_BYTES) -> bytes:
        return b"".join(self.chunks(limit))

    def text_chunks(self, limit: int = MAX_STREAMED_BYTES) -> Iterator[str]:
        """Lines end in LF, and bytes that are not text become U+FFFD."""
        held = ""
        for decoded in self._decoded(limit):
            text = held + decoded
            held = ""
            if "\x1b" in text:
                text = _TERMINAL_CODE.sub("", text)
                # A code may straddle two chunks.
                if (start := text.rfind("\x1b", -_LONGEST_TERMINAL_CODE)) >= 0:
                    text, held = text[:start], text[start:]
            if text:
                yield text
        if held:
            yield held

    def read_text(self, limit: int = MAX_HELD_BYTES) -> str:
        return "".join(self.text_chunks(limit))

    def lines(self) -> Iterator[str]:
        """Each line without its line break, blank ones included."""
        self.ends_mid_line = False
        rest = ""
        for text in self.text_chunks():
            *whole, rest = (rest + text).split("\n")
            yield from whole
            if len(rest) > MAX_LINE_LENGTH:
                raise self.error(f"has a line longer than the limit of {MAX_LINE_LENGTH // MIB} MiB")
        if rest:
            self.ends_mid_line = True
            yield rest

    def _unreadable(self, error: OSError) -> SpecError:
        return SpecError(f"cannot read {self.path}: {error.strerror}", "Check the path.")

    def _decoded(self, limit: int) -> Iterator[str]:
        chunks = self.chunks(limit)
        first = next(chunks, b"")
        encoding = "utf-16" if first[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
        for chunk in chain([first], chunks):
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)

    def _inflated(self, file: io.BufferedReader) -> Iterator[bytes]:
        # read() would drop what it had inflated on meeting a cut; read1() hands it over first.
        held = bytearray()
        with gzip.GzipFile(fileobj=file) as stream:
            try:
                while piece := stream.read1(OPENING_BYTES):
                    held += piece
                    if len(held) >= OPENING_BYTES:
                        yield bytes(held)
                        held.clear()
            except EOFError:
                self.cut_off = True
        if held:
            yield bytes(held)


def _plain(file: io.BufferedReader) -> Iterator[bytes]:
    return iter(lambda: file.read(OPENING_BYTES), b"")


def read_json(source: Source, shape: type[Document], kind: str) -> Document:
    """A title or log lines around the document are passed over."""
    text = source.read_text()
    start = _OPENING_BRACE.search(text)
    try:
        return msgspec.json.decode(text[start.start() if start else 0 : text.rfind("}") + 1], type=shape)
    except RecursionError as error:
        raise source.error(f"is nested too deeply to be {kind}") from error
    except msgspec.ValidationError as error:
        raise source.error(f"is not valid as {kind}: {error}") from error
    except msgspec.DecodeError as error:
        state = "cut off" if "truncated" in str(error) else f"damaged ({error})"
        raise source.error(f"is {state}, and {kind} can only be read whole") from error
