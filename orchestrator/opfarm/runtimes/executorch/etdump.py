"""ExecuTorch's ETDump. Slots are those of `etdump_schema_flatcc.fbs`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from opfarm.formats.flatbuffer import FlatbufferError, Table, root
from opfarm.formats.source import Source
from opfarm.runtimes.executorch.pte import DTYPES, Place

IDENTIFIER = b"ED00"
MAX_EVENTS = 2_000_000


class EtdumpEvent(NamedTuple):
    name: str
    place: Place
    delegated: bool
    """A delegate wrote it, in a unit of its own choice."""
    start: int
    length: int


@dataclass(frozen=True)
class DumpedTensor:
    name: str
    dtype: str | None
    shape: tuple[int, ...]
    offset_bytes: int


@dataclass
class ETDump:
    blocks: list[list[EtdumpEvent]] = field(default_factory=list)
    """One per load or inference. An event comes after those nested in it."""
    tensors: list[DumpedTensor] = field(default_factory=list)
    cut_off: bool = False


def is_etdump(head: bytes) -> bool:
    """The runtime writes a size prefix, and flatc's conversion from JSON may not."""
    return IDENTIFIER in (head[8:12], head[4:8])


def read_etdump(source: Source) -> ETDump:
    data = source.read_bytes()
    prefix = 4 if data[8:12] == IDENTIFIER else 0
    size = prefix + int.from_bytes(data[:4], "little") if prefix else len(data)
    dump = ETDump(cut_off=len(data) < size)
    if not data:
        return dump
    try:
        _read_blocks(root(data, slice(prefix, size), identifier=IDENTIFIER), dump, source)
    except FlatbufferError as error:
        if not dump.cut_off:
            raise source.error(f"is a damaged ETDump: {error}") from error
    if dump.cut_off and not dump.blocks:
        raise source.error(
            f"is cut off at byte {len(data):,} of {size:,}. An ETDump keeps the layout of its events "
            "at its end, so none can be read"
        )
    dump.blocks.reverse()
    dump.tensors.reverse()
    return dump


def _read_blocks(top: Table, dump: ETDump, source: Source) -> None:
    count = 0
    # The file is written back to front, so a cut takes the earliest blocks.
    for run in top.tables(1)[::-1]:
        entries = run.tables(3)
        if (count := count + len(entries) + 1) > MAX_EVENTS:
            raise source.error(f"holds more than {MAX_EVENTS:,} events", "Profile fewer inferences.")
        events, tensors = [], []
        for entry in entries:
            if timed := entry.table(0):
                events.append(_event(timed))
            elif logged := entry.table(2):
                tensors += _tensors(logged)
        dump.blocks.append(events)
        dump.tensors += reversed(tensors)


def _event(event: Table) -> EtdumpEvent:
    name, text = event.string(0), event.string(4)
    start, end = event.integer(6, "Q"), event.integer(7, "Q")
    if end < start:
        raise FlatbufferError(f"the event {name or text!r:.80} ends before it starts")
    place = event.integer(1, "i"), event.integer(2, "i", -1)
    number = event.integer(3, "i", -1)
    delegated = text is not None or number != -1
    return EtdumpEvent(
        (text or f"op {number}") if delegated else name or "", place, delegated, start, end - start
    )


def _tensors(event: Table) -> list[DumpedTensor]:
    value = event.required(2)
    single, several = value.table(1), value.table(2)
    name = event.string(4) or f"instruction {event.integer(1, 'i', -1)}"
    return [
        DumpedTensor(name, DTYPES.get(tensor.integer(0, "b")), tensor.numbers(1, "q"), tensor.integer(3, "q"))
        for tensor in ([single] if single else several.tables(0) if several else [])
    ]
