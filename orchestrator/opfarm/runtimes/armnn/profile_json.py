"""The JSON that Arm NN prints, which is often not JSON.

Releases have repeated keys, left commas out or added them, and printed freed memory as a kernel's name. None
escapes a name. The document may also sit anywhere in a log, and more than once.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from opfarm.errors import SpecError
from opfarm.formats.source import MAX_HELD_BYTES, MAX_NESTING, Source

START = re.compile(r'"ArmNN"\s{0,8}:\s{0,64}\{')
MAX_ENTRIES = 2_000_000
"""Objects and strings in one document."""
MAX_NUMBERS = 10_000_000

_LOOKAHEAD = 1 << 14
_GAP = re.compile(r"[\s,]*")
# Garbage may hold quotes and line breaks, but a key never runs on into the next line's key or bracket.
_KEY = re.compile(r'"((?:(?!\n\s{0,64}["}\]]).){0,8192}?)"[ ]?:\s{0,256}(?=[-"{\[\w])', re.DOTALL)
_STRING = re.compile(r'"((?:[^"\\\n]|\\.){0,8192})"')
_NUMBER = re.compile(r"-?[0-9]{1,32}(?:\.[0-9]{1,32})?(?:[eE][-+]?[0-9]{1,3})?(?=[\s,\]}])")


@dataclass
class JsonBlock:
    """An object or an array. An array's items have the key ""."""

    entries: list[tuple[str, "JsonBlock | str"]] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    whole: bool = False
    """Its closing bracket came before the file ended."""

    def text(self, key: str) -> str | None:
        return next((value for name, value in self.entries if name == key and isinstance(value, str)), None)

    def block(self, key: str) -> "JsonBlock | None":
        return next((value for name, value in self.blocks() if name == key), None)

    def blocks(self) -> list[tuple[str, "JsonBlock"]]:
        return [(name, value) for name, value in self.entries if isinstance(value, JsonBlock)]


def read_documents(source: Source) -> Iterator[JsonBlock]:
    """The value of each `"ArmNN"` key in the file."""
    scanner = _Scanner(source)
    while scanner.find_start():
        yield scanner.document()


class _Scanner:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.chunks = source.text_chunks(MAX_HELD_BYTES)
        self.text = ""
        self.position = 0
        self.lines_dropped = 0
        self.ended = False

    def find_start(self) -> bool:
        while not (found := START.search(self.text, self.position)):
            if self.ended:
                return False
            self.position = max(self.position, len(self.text) - _LOOKAHEAD // 2)
            self._fill()
        self.position = found.end()
        return True

    def document(self) -> JsonBlock:
        document = JsonBlock()
        open_blocks = [(document, "}")]
        entries = numbers = 0
        while open_blocks and (character := self._peek()):
            block, closer = open_blocks[-1]
            if character == closer:
                self.position += 1
                block.whole = True
                open_blocks.pop()
            elif closer == "]" and (number := self._take(_NUMBER)):
                block.numbers.append(self._finite(number[0]))
                numbers += 1
            elif entry := self._entry(keyed=closer == "}"):
                block.entries.append(entry)
                entries += 1
                if isinstance(entry[1], JsonBlock):
                    open_blocks.append((entry[1], "}" if self.text[self.position - 1] == "{" else "]"))
            else:
                self._accept_cut()
                break
            self._check_limits(len(open_blocks), entries, numbers)
        return document

    def _entry(self, *, keyed: bool) -> tuple[str, JsonBlock | str] | None:
        key = ""
        if keyed:
            if not (found := self._take(_KEY)):
                return None
            key = _unescaped(found[1])
        if self.text[self.position] in "{[":
            self.position += 1
            return key, JsonBlock()
        if found := self._take(_STRING):
            return key, _unescaped(found[1])
        return (key, found[0]) if (found := self._take(_NUMBER)) else None

    def _accept_cut(self) -> None:
        """What cannot be read is a cut only if the document does not go on after it."""
        rest = self.text[self.position :]
        if not self.ended or re.search(r"\n\s{0,64}[}\]]|[}\]],?\s{0,64}[\"}]", rest):
            raise self._damage(f"cannot be read from {rest[:40]!r} on")
        self.position = len(self.text)

    def _check_limits(self, depth: int, entries: int, numbers: int) -> None:
        if depth > MAX_NESTING:
            raise self._damage(f"is nested deeper than the limit of {MAX_NESTING} levels")
        if entries > MAX_ENTRIES or numbers > MAX_NUMBERS:
            raise self.source.error(
                f"has more than the limit of {MAX_ENTRIES:,} entries or {MAX_NUMBERS:,} measurements",
                "Profile fewer inferences.",
            )

    def _finite(self, digits: str) -> float:
        if not math.isfinite(number := float(digits)):
            raise self._damage(f"has the impossible number {digits}")
        return number

    def _damage(self, cause: str) -> SpecError:
        line = self.lines_dropped + self.text.count("\n", 0, self.position) + 1
        return self.source.error(
            f"holds an Arm NN profile that {cause} (line {line})",
            "Save the program's stdout alone, so that nothing else is mixed into the profile.",
        )

    def _peek(self) -> str:
        """The next character that means something; empty at the end of the file."""
        while True:
            self._take(_GAP)
            if self.ended or len(self.text) - self.position >= _LOOKAHEAD:
                return self.text[self.position : self.position + 1]
            self._fill()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def _fill(self) -> None:
        chunk = next(self.chunks, None)
        self.ended = chunk is None
        self.lines_dropped += self.text.count("\n", 0, self.position)
        self.text = self.text[self.position :] + (chunk or "")
        self.position = 0


def _unescaped(text: str) -> str:
    """A file that went through a JSON tool has escapes; in Arm NN's own, a backslash is itself."""
    if "\\" not in text:
        return text
    try:
        return str(json.loads(f'"{text}"')).encode(errors="replace").decode()
    except ValueError:
        return text
