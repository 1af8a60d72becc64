"""Reads a GGUF model's header, and finds its other parts. The weights are never read."""

import os
import re
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import BinaryIO

from opfarm.errors import ModelError
from opfarm.models.description import read_head

MAGIC = b"GGUF"
MAX_ENTRIES = 100_000
"""Of metadata, and of tensors."""
MAX_TEXTS = 10_000_000
"""In all lists together. A vocabulary and its merges are under a million."""

Value = int | float | str | list[int] | None

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TEXT, _LIST = 8, 9
_LONGEST_KEPT = 1024
_MAX_RANK = 4
# By ggml's type: the values in a block, and its bytes.
_BLOCKS = {
    0: (1, 4),
    1: (1, 2),
    24: (1, 1),
    25: (1, 2),
    26: (1, 4),
    27: (1, 8),
    28: (1, 8),
    30: (1, 2),
    2: (32, 18),
    3: (32, 20),
    6: (32, 22),
    7: (32, 24),
    8: (32, 34),
    20: (32, 18),
    39: (32, 17),
    10: (256, 84),
    11: (256, 110),
    12: (256, 144),
    13: (256, 176),
    14: (256, 210),
    15: (256, 292),
    16: (256, 66),
    17: (256, 74),
    18: (256, 98),
    19: (256, 50),
    21: (256, 110),
    22: (256, 82),
    23: (256, 136),
    29: (256, 56),
    34: (256, 54),
    35: (256, 66),
    40: (64, 36),
    41: (128, 18),
}
_PART = r"(.+)-(\d{5})-of-(\d{5})\.gguf"
# With one of these, some layers keep less than a key and a value for each token.
_SMALLER_CACHE = r"sliding_window|kv_lora_rank|shared_kv_layers|\.ssm\.|\.wkv\.|full_attention_interval"
_AGAIN = "Download or convert it again."


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Value]
    """A long text or list is None."""
    shapes: dict[str, tuple[int, ...]]
    """Of its tensors, with the innermost dimension first."""

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture") or "")

    def number(self, key: str) -> int | None:
        """`{}` in the key stands for the architecture."""
        value = self.metadata.get(key.replace("{}", self.architecture))
        return value if isinstance(value, int) and value > 0 else None

    def cache_bytes_per_token(self, value_bytes: float) -> int:
        """0 unless every layer has plain attention, so that no model is refused on a guess."""
        heads, layers = self.number("{}.attention.head_count"), self.number("{}.block_count")
        kv_heads = self.metadata.get(f"{self.architecture}.attention.head_count_kv", heads)
        plain = not any(re.search(_SMALLER_CACHE, key) for key in self.metadata)
        if not (plain and heads and layers and isinstance(kv_heads, int | list)):
            return 0
        all_heads = sum(kv_heads) if isinstance(kv_heads, list) else layers * kv_heads
        usual = (self.number("{}.embedding_length") or 0) // heads
        width = sum(self.number(f"{{}}.attention.{part}_length") or usual for part in ("key", "value"))
        return int(all_heads * width * value_bytes)


def part_names(path: Path, header: GgufHeader) -> list[str]:
    count = header.number("split.count") or 1
    if count == 1:
        return [path.name]
    named = re.fullmatch(_PART, path.name)
    if not named or int(named[3]) != count or not 1 <= int(named[2]) <= count:
        raise ModelError(
            f"{path.name} is one of {count} parts, and llama.cpp finds the others by its name.",
            f"Name the parts as they were made, such as model-00001-of-{count:05}.gguf.",
        )
    return [f"{named[1]}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def read_model(path: Path) -> tuple[GgufHeader, list[Path]]:
    """The first part's metadata with the tensors of all, and the parts in order. `path` is any of them."""
    header = read_header(path)
    paths = [path.with_name(name) for name in part_names(path, header)]
    if (count := len(paths)) == 1:
        return header, paths
    headers = []
    for index, part in enumerate(paths):
        read_head(part, "part")
        headers.append(header if part == path else read_header(part))
        if (headers[-1].metadata.get("split.no"), headers[-1].number("split.count")) != (index, count):
            raise ModelError(f"{part.name} is not part {index + 1} of {count}, as its name says.", _AGAIN)
    shapes = {name: shape for each in headers for name, shape in each.shapes.items()}
    if headers[0].number("split.tensors.count") not in (None, len(shapes)):
        raise ModelError(f"The parts of {paths[0].name} are not all of one model.", _AGAIN)
    return GgufHeader(headers[0].metadata, shapes), paths


def read_header(path: Path) -> GgufHeader:
    with path.open("rb") as stream:
        return _HeaderReader(stream, path.name).read()


class _HeaderReader:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = stream
        self._name = name
        self._size_bytes = os.fstat(stream.fileno()).st_size
        self._texts = 0

    def read(self) -> GgufHeader:
        if self._take(4) != MAGIC:
            raise self._damaged("it does not start as GGUF does")
        if (version := self._whole("I")) not in (2, 3):
            what = "is big-endian" if version % 65536 == 0 else f"has version {version} of GGUF"
            raise ModelError(f"{self._name} {what}, which opfarm does not read.", _AGAIN)
        tensors, entries = self._whole("Q"), self._whole("Q")
        if max(tensors, entries) > MAX_ENTRIES:
            raise self._damaged(f"it lists over {MAX_ENTRIES:,} tensors or keys")
        metadata = {self._text() or "": self._value(self._whole("I")) for _ in range(entries)}
        header, end = GgufHeader(metadata, {}), 0
        for _ in range(tensors):
            name, rank = self._text() or "", self._whole("I")
            if rank > _MAX_RANK:
                raise self._damaged(f"a tensor has {rank} dimensions")
            shape = header.shapes[name] = tuple(self._whole("Q") for _ in range(rank))
            # A type that is newer than the table has at least a bit for each value.
            values, size_bytes = _BLOCKS.get(self._whole("I"), (8, 1))
            end = max(end, self._whole("Q") + prod(shape) // values * size_bytes)
        position = self._stream.tell()
        needed = position + -position % (header.number("general.alignment") or 32) + end
        if tensors and needed > self._size_bytes:
            raise ModelError(
                f"{self._name} is cut off: it has {self._size_bytes:,} of its {needed:,} bytes.", _AGAIN
            )
        return header

    def _value(self, kind: int) -> Value:
        if kind == _TEXT:
            return self._text()
        if kind != _LIST:
            number: int | float = struct.unpack(code := self._code(kind), self._take(struct.calcsize(code)))[
                0
            ]
            return number
        kind, count = self._whole("I"), self._whole("Q")
        if kind == _TEXT:
            self._texts += count
            if self._texts > MAX_TEXTS:
                raise self._damaged(f"it lists over {MAX_TEXTS:,} texts")
            for _ in range(count):
                self._skip(self._whole("Q"))
            return None
        size_bytes = count * struct.calcsize(code := self._code(kind))
        if count > _LONGEST_KEPT or code in ("<f", "<d"):
            self._skip(size_bytes)
            return None
        return [number for (number,) in struct.iter_unpack(code, self._take(size_bytes))]

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self._damaged(f"a value has the unknown type {kind}")
        return f"<{_NUMBERS[kind]}"

    def _text(self) -> str | None:
        if (length := self._whole("Q")) <= _LONGEST_KEPT:
            return self._take(length).decode(errors="replace")
        self._skip(length)
        return None

    def _whole(self, code: str) -> int:
        return int.from_bytes(self._take(struct.calcsize(f"<{code}")), "little")

    def _take(self, count: int) -> bytes:
        if len(taken := self._stream.read(count)) < count:
            raise self._cut()
        return taken

    def _skip(self, count: int) -> None:
        if count > self._size_bytes or self._stream.seek(count, os.SEEK_CUR) > self._size_bytes:
            raise self._cut()

    def _cut(self) -> ModelError:
        return ModelError(f"{self._name} is cut off inside its header.", _AGAIN)

    def _damaged(self, why: str) -> ModelError:
        return ModelError(f"{self._name} is damaged: {why}.", _AGAIN)
