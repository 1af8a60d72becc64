"""The lines that the supervisor and a runner append to a round's spool. See docs/agent.md."""

import json
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, ValidationError

from opfarm_protocol.base import Message, Node, RelativePath

PROTOCOL_VERSION = 1

Nanoseconds = Annotated[int, Field(ge=0, lt=2**63)]


class Record(Message):
    """Each source numbers its records from 0. A kind that this version lacks stays a plain `Record`."""

    model_config = ConfigDict(extra="allow")

    source: str
    seq: NonNegativeInt
    kind: str


class Hello(Record):
    """The first record of each source."""

    protocol: int
    program: str


class Pinned(Record):
    """The runner has pinned itself to the CPUs in `OPFARM_CPUS`."""


class RuntimeOpened(Record):
    version: str | None = None
    components: dict[str, str] = {}


class Loaded(Record):
    time_ns: Nanoseconds


class Placed(Record):
    """One partition, in the order that the runtime lists them."""

    native_backend: str
    nodes: list[Node]


class FirstInference(Record):
    time_ns: Nanoseconds


class Samples(Record):
    phase: Literal["warmup", "timed"]
    turn: NonNegativeInt | None = None
    """From 1, where the sides of a comparison took turns."""
    times_ns: list[Nanoseconds]
    cpus: list[NonNegativeInt] = []
    """Where the runner's own thread was at the end of these inferences."""


class Generated(Record):
    """One generation of a language model. Each of its decode steps is also among the samples."""

    phase: Literal["warmup", "timed"]
    prefill_ns: Nanoseconds
    decode_ns: Nanoseconds
    """Of all its steps."""
    tokens: list[int]
    """The id that prefill chose, and then each step's."""
    cache_bytes: NonNegativeInt | None = None


class OutputWritten(Record):
    name: str
    dtype: str
    shape: list[NonNegativeInt]
    file: RelativePath


class Memory(Record):
    peak_memory_bytes: NonNegativeInt | None = None
    peak_dma_bytes: NonNegativeInt | None = None


class Failed(Record):
    stage: str
    """`usage`, `library`, `provider`, `options`, `load`, `input`, `run` or `output`.

    Pinning fails with `cpus` if none of them is available, and else with `pin`. Waiting for a turn fails
    with `turns`.
    """
    message: str


class Done(Record):
    """The runner's last record: all its files are whole."""


class Exited(Record):
    """The supervisor's last record. `code` is the shell's: 128 + N for signal N."""

    code: int
    reason: str
    """`exited`, `timeout` or `stopped`."""
    unpinned: str | None = None
    """Why `taskset` did not pin the runner: `absent`, `unavailable` (the CPUs were) or `failed`."""


KINDS: dict[str, type[Record]] = {
    "hello": Hello,
    "pinned": Pinned,
    "runtime": RuntimeOpened,
    "loaded": Loaded,
    "partition": Placed,
    "first_inference": FirstInference,
    "samples": Samples,
    "generation": Generated,
    "output": OutputWritten,
    "memory": Memory,
    "error": Failed,
    "done": Done,
    "exit": Exited,
}


def parse_record(line: bytes) -> Record:
    """Raises `ValueError` for a line that is not a record."""
    try:
        # Names in models need not be UTF-8, and the native runners pass them through.
        fields = json.loads(line.decode(errors="replace"))
        return KINDS.get(Record.model_validate(fields).kind, Record).model_validate(fields)
    except (ValidationError, json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not a record: {line[:120]!r}") from error
