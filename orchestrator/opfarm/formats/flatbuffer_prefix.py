"""Changes a flatbuffer by writing a new root before it.

Offsets only point forward. So new tables in front of a file can refer to any of its old ones, and the file
itself, with its weights and with fields that opfarm does not know, follows unchanged.

A layout has one letter for each of a table's slots: a `struct` code for a scalar, or `>` for an offset.
"""

import struct
from collections.abc import Mapping, Sequence

from opfarm.formats.flatbuffer import Table

_CELL = 8
"""Every field gets this many bytes, which aligns any scalar."""
_KEPT_ALIGNMENT = 4096


class FlatbufferPrefix:
    """Each method returns where it wrote, counted from the old file's start, and so below zero."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._start = 0

    def integers(self, values: Sequence[int]) -> int:
        return self._prepend(struct.pack(f"<I{len(values)}i", len(values), *values))

    def string(self, text: str) -> int:
        encoded = text.encode()
        return self._prepend(struct.pack("<I", len(encoded)) + encoded + b"\0")

    def tables(self, positions: Sequence[int]) -> int:
        start = self._start - _padded(4 + 4 * len(positions))
        offsets = [position - (start + 4 + 4 * index) for index, position in enumerate(positions)]
        return self._prepend(struct.pack(f"<{len(offsets) + 1}I", len(offsets), *offsets))

    def table(self, layout: str, changes: Mapping[int, int | None], like: Table | None = None) -> int:
        """A copy of `like` with some slots changed. None leaves a slot out."""
        kept = {
            slot: like.target(slot) if code == ">" else like.integer(slot, code)
            for slot, code in enumerate(layout)
            if like and like.has(slot)
        }
        fields = {slot: value for slot, value in {**kept, **changes}.items() if value is not None}
        size = _CELL * (1 + len(layout))
        start = self._start - size
        places = [_CELL * (1 + slot) if slot in fields else 0 for slot in range(len(layout))]
        vtable = struct.pack(f"<{len(layout) + 2}H", 4 + 2 * len(layout), size, *places)
        body = bytearray(size)
        struct.pack_into("<i", body, 0, _padded(len(vtable)))
        for slot, value in fields.items():
            code, place = layout[slot], places[slot]
            packed = ("<I", value - start - place) if code == ">" else (f"<{code}", value)
            struct.pack_into(packed[0], body, place, packed[1])
        self._prepend(bytes(body))
        self._prepend(vtable)
        return start

    def finish(self, root: int, identifier: bytes) -> bytes:
        """The bytes to put before the old file."""
        size = _padded(8 - self._start, _KEPT_ALIGNMENT)
        header = struct.pack("<I", size + root) + identifier
        return header.ljust(size + self._start, b"\0") + b"".join(reversed(self._chunks))

    def _prepend(self, content: bytes) -> int:
        self._chunks.append(content.ljust(_padded(len(content)), b"\0"))
        self._start -= len(self._chunks[-1])
        return self._start


def _padded(size: int, alignment: int = _CELL) -> int:
    return -(-size // alignment) * alignment
