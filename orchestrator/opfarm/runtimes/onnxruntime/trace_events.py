"""The events of ONNX Runtime's JSON array, a batch at a time, however the file is laid out."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import msgspec

from opfarm.formats.source import MAX_LINE_LENGTH, MIB, Source

Microseconds = Annotated[float, msgspec.Meta(ge=0, le=2**53)]


class Args(msgspec.Struct, gc=False):
    op_name: str = ""
    provider: str = ""
    node_index: str | float = ""
    parent_name: str = ""
    """In a GPU kernel's event: the event of the node that launched it."""
    input_type_shape: msgspec.Raw = msgspec.Raw()
    output_type_shape: msgspec.Raw = msgspec.Raw()


class TraceEvent(msgspec.Struct, gc=False):
    name: str
    ts: Microseconds
    dur: Microseconds
    cat: str = ""
    tid: float | str = 0
    args: Args | None = None


_EVENT_START = r'(?=\{\s*"(?:cat|pid|tid|dur|ts|ph|name|args)"\s*:)'
ARRAY_START = re.compile(r"\[\s*" + _EVENT_START)
_BOUNDARY = re.compile(r"\}\s*,\s*" + _EVENT_START)
_ARRAY_END = re.compile(r"\s*(?:,\s*)?\]")
_BEFORE_NAME, _AFTER_NAME = '"name" :"', '","args" :'
_USUAL_EVENT_LENGTH = 8192
_EARLY_END = re.compile(r"\}\s*\}\s*,?\s*\]")
_SHAPES_WITH_COMMA, _SHAPES = "]},]", "]}]"
"""Version 1.11 leaves a comma after the last shape if a later input is a constant."""

_decode_batch = msgspec.json.Decoder(list[TraceEvent]).decode
_decode_event = msgspec.json.Decoder(TraceEvent).decode


class EventStream:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.count = 0
        self.closed = False
        """The array's closing bracket was there."""

    def __iter__(self) -> Iterator[list[TraceEvent]]:
        try:
            for batch in self._batches():
                self.count += len(batch)
                yield batch
        except RecursionError as error:
            raise self.source.error("is nested too deeply to be a profile") from error

    def _batches(self) -> Iterator[list[TraceEvent]]:
        chunks = self.source.text_chunks()
        opening = next(chunks, "")
        start = ARRAY_START.search(opening)
        if not start:
            raise self.source.error(
                "holds no ONNX Runtime events",
                "ONNX Runtime writes its profile when profiling ends: let the process end normally.",
            )
        held = opening[start.end() :]
        for text in chunks:
            if boundary := _last_boundary(held):
                yield self._whole(held[: boundary.start() + 1])
                held = held[boundary.end() :]
            elif len(held) > MAX_LINE_LENGTH:
                raise self.source.error(f"has an event longer than the limit of {MAX_LINE_LENGTH // MIB} MiB")
            held += text
        if boundary := _last_boundary(held):
            yield self._whole(held[: boundary.start() + 1])
            held = held[boundary.end() :]
        yield self._last(held)

    def _whole(self, events: str) -> list[TraceEvent]:
        try:
            return _decode_batch(f"[{events}]")
        except msgspec.DecodeError:
            if _SHAPES_WITH_COMMA in events:
                return self._whole(events.replace(_SHAPES_WITH_COMMA, _SHAPES))
            pieces = _BOUNDARY.split(events[:-1])
            return [self._mended(piece + "}", self.count + n) for n, piece in enumerate(pieces, 1)]

    def _mended(self, event: str, number: int) -> TraceEvent:
        try:
            return _decode_event(event)
        except msgspec.DecodeError as error:
            cause = error
        if _EARLY_END.search(event):
            raise self.source.error(
                f"has more events after its end, at event {number:,}: two sessions wrote this one file, "
                "or two profiles were joined",
                "ONNX Runtime names a profile by the time it starts, so give each session its own "
                "`profile_file_prefix`.",
            )
        # Older versions write a node's name without escaping it.
        head, _, rest = event.partition(_BEFORE_NAME)
        name, found, args = rest.rpartition(_AFTER_NAME)
        if found and _AFTER_NAME not in name:
            with suppress(msgspec.DecodeError):
                return _decode_event(head + _BEFORE_NAME + json.dumps(name)[1:-1] + _AFTER_NAME + args)
        raise self.source.error(
            f"is damaged at event {number:,}: {cause}",
            "Give the file as ONNX Runtime wrote it: one profile, not several joined.",
        )

    def _last(self, rest: str) -> list[TraceEvent]:
        rest = rest.replace(_SHAPES_WITH_COMMA, _SHAPES)
        try:
            _, end = json.JSONDecoder().raw_decode(rest)
        except ValueError:
            return []
        self.closed = bool(_ARRAY_END.match(rest, end))
        return [self._mended(rest[:end], self.count + 1)]


def _last_boundary(text: str) -> re.Match[str] | None:
    for start in (max(0, len(text) - _USUAL_EVENT_LENGTH), 0):
        if matches := list(_BOUNDARY.finditer(text, start)):
            return matches[-1]
    return None
