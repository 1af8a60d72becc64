"""Reads an untrusted flatbuffer in place, without its generated code.

A field is named by its slot: its position in the schema's table, from 0. A union takes two slots, its type
and then its value. Scalars are named by their `struct` code (`i`, `Q`, `f`).
"""

import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

Bytes = bytes | mmap.mmap

# Offsets may share a target, so a small file can unfold into a huge tree. Reading is charged against these.
_WORK_PER_BYTE = 32
_LEAST_WORK = 1 << 20
_MOST_WORK = 1 << 28
_TABLE_WORK = 16


class FlatbufferError(ValueError):
    """The bytes are cut off, damaged, or not of the expected schema."""


@contextmanager
def mapped(path: Path) -> Iterator[Bytes]:
    """The file's bytes, without reading those that nobody asks for. Tables are usable only inside."""
    with path.open("rb") as stream:
        if os.fstat(stream.fileno()).st_size == 0:
            yield b""
        else:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield data


def root(data: Bytes, span: slice = slice(None), *, identifier: bytes | None = None) -> "Table":
    """The root table of the flatbuffer that fills `data[span]`. Skip a size prefix with `slice(4, None)`."""
    start, end, _ = span.indices(len(data))
    budget = _Budget(min(_LEAST_WORK + _WORK_PER_BYTE * (end - start), _MOST_WORK))
    return _Buffer(data, start, end, budget).root(identifier)


@dataclass
class _Budget:
    work_left: int


@dataclass
class _Buffer:
    data: Bytes
    start: int
    end: int
    budget: _Budget

    def root(self, identifier: bytes | None) -> "Table":
        self.check(self.start, 8)
        if identifier is not None and (found := self.data[self.start + 4 : self.start + 8]) != identifier:
            raise FlatbufferError(f"its identifier is {found!r}, not {identifier!r}")
        return Table(self, self.follow(self.start))

    def check(self, position: int, size: int) -> None:
        if position < self.start or position + size > self.end:
            raise FlatbufferError(f"it refers to byte {position + size:,}, but ends at {self.end:,}")

    def charge(self, work: int) -> None:
        self.budget.work_left -= work
        if self.budget.work_left < 0:
            raise FlatbufferError("it holds more entries than a file of its size can, or than opfarm reads")

    def scalar(self, code: str, position: int) -> Any:
        self.check(position, struct.calcsize("<" + code))
        return struct.unpack_from("<" + code, self.data, position)[0]

    def follow(self, position: int) -> int:
        return position + int(self.scalar("I", position))

    def vector(self, position: int, item_size: int) -> range:
        """Where each item starts."""
        size = self.scalar("I", position) * item_size
        self.check(position + 4, size)
        return range(position + 4, position + 4 + size, item_size)

    def string(self, position: int) -> str:
        span = self.vector(position, 1)
        self.charge(_TABLE_WORK + len(span))
        return self.data[span.start : span.stop].decode(errors="replace")


class Table:
    """An absent field reads as its default: the number given, None, or an empty sequence."""

    def __init__(self, buffer: _Buffer, position: int) -> None:
        buffer.charge(_TABLE_WORK)
        self._buffer = buffer
        self._position = position
        self._vtable = position - buffer.scalar("i", position)
        self._vtable_size = buffer.scalar("H", self._vtable)

    @property
    def data(self) -> Bytes:
        return self._buffer.data

    @property
    def position(self) -> int:
        return self._position

    def nested(self, span: slice) -> "Table":
        """The root of another flatbuffer in the same data. Reading it is charged to this one."""
        start, end, _ = span.indices(len(self.data))
        return _Buffer(self.data, start, end, self._buffer.budget).root(None)

    def has(self, slot: int) -> bool:
        return self._field(slot) is not None

    def integer(self, slot: int, code: str, default: int = 0) -> int:
        position = self._field(slot)
        return default if position is None else int(self._buffer.scalar(code, position))

    def real(self, slot: int, code: str, default: float = 0.0) -> float:
        position = self._field(slot)
        return default if position is None else float(self._buffer.scalar(code, position))

    def string(self, slot: int) -> str | None:
        position = self.target(slot)
        return None if position is None else self._buffer.string(position)

    def table(self, slot: int) -> "Table | None":
        position = self.target(slot)
        return None if position is None else Table(self._buffer, position)

    def required(self, slot: int) -> "Table":
        if (table := self.table(slot)) is None:
            raise FlatbufferError(f"the table at byte {self._position:,} lacks its field {slot}")
        return table

    def tables(self, slot: int) -> "Tables":
        return Tables(self._buffer, self._vector(slot, 4))

    def strings(self, slot: int) -> list[str]:
        return [self._buffer.string(self._buffer.follow(item)) for item in self._vector(slot, 4)]

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        items = self._vector(slot, struct.calcsize("<" + code))
        self._buffer.charge(len(items) * items.step)
        return struct.unpack_from(f"<{len(items)}{code}", self._buffer.data, items.start)

    def span(self, slot: int) -> slice:
        """Where a vector of bytes lies in the data, so that a large one need not be copied."""
        items = self._vector(slot, 1)
        return slice(items.start, items.stop)

    def blob(self, slot: int) -> bytes:
        span = self.span(slot)
        self._buffer.charge(span.stop - span.start)
        return self._buffer.data[span]

    def target(self, slot: int) -> int | None:
        """Where the table, vector or string in this slot starts."""
        position = self._field(slot)
        return None if position is None else self._buffer.follow(position)

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._buffer.scalar("H", self._vtable + entry) if entry + 2 <= self._vtable_size else 0
        return self._position + offset if offset else None

    def _vector(self, slot: int, item_size: int) -> range:
        position = self.target(slot)
        return range(0, 0, item_size) if position is None else self._buffer.vector(position, item_size)


class Tables(Sequence[Table]):
    """A vector of tables. Indexes come from the file, so one outside it, or negative, is damage."""

    def __init__(self, buffer: _Buffer, items: range) -> None:
        self._buffer = buffer
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Table]:
        return (Table(self._buffer, self._buffer.follow(item)) for item in self._items)

    @overload
    def __getitem__(self, index: int) -> Table: ...
    @overload
    def __getitem__(self, index: slice) -> "Tables": ...
    def __getitem__(self, index: int | slice) -> "Table | Tables":
        if isinstance(index, slice):
            return Tables(self._buffer, self._items[index])
        if not 0 <= index < len(self):
            raise FlatbufferError(f"it refers to entry {index} of a list of {len(self)}")
        return Table(self._buffer, self._buffer.follow(self._items[index]))
