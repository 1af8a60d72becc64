"""ExecuTorch's `.pte` and `.ptd` files. Slots are those of `program.fbs` and `flat_tensor.fbs`."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opfarm.errors import ModelError
from opfarm.formats.flatbuffer import Bytes, FlatbufferError, Table, Tables, mapped, root
from opfarm.runtimes.executorch.pte_delegates import Delegate, read_delegate

IDENTIFIER = b"ET12"
DATA_IDENTIFIER = b"FT01"
MAX_OPS = 1_000_000

DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64",
    11: "bool", 12: "int8", 13: "uint8", 14: "int32", 15: "bfloat16", 22: "uint16", 27: "uint16",
    28: "uint32", 29: "uint64",
}  # fmt: skip
"""NumPy's names for ExecuTorch's scalar types."""

_TENSOR_VALUE = 5
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_IN_SEGMENT = _EXTERNAL = 1

Place = tuple[int, int]
"""An instruction's chain and its index there, as an ETDump names them."""


@dataclass(frozen=True)
class MethodInput:
    position: int
    """Among all of the method's arguments, tensors or not."""
    dtype: str | None
    shape: tuple[int, ...]
    bounded: bool
    """`shape` is only an upper bound. The file does not say which dimensions may be smaller."""
    index_limit: int | None


@dataclass(frozen=True)
class ProgramMethod:
    name: str
    inputs: list[MethodInput]
    calls: dict[Place, str | Delegate]
    """In program order: a kernel, as `aten::mean.out`, or a delegate."""
    external_keys: frozenset[str]
    """The constants that it needs from `.ptd` files."""

    @property
    def delegates(self) -> list[Delegate]:
        return [call for call in self.calls.values() if isinstance(call, Delegate)]

    @property
    def kernels(self) -> list[str]:
        return [call for call in self.calls.values() if isinstance(call, str)]


def method_names(path: Path) -> list[str]:
    with _opened(path, IDENTIFIER, "ExecuTorch program") as (_, program):
        return [plan.string(0) or "" for plan in program.tables(1)]


def read_method(path: Path, name: str) -> ProgramMethod:
    with _opened(path, IDENTIFIER, "ExecuTorch program") as (data, program):
        plan = next((plan for plan in program.tables(1) if (plan.string(0) or "") == name), None)
        if plan is None:
            raise FlatbufferError(f"it has no method {name!r}")
        segments = _segments(data, program.tables(4), b"eh00", base_at=24)
        delegates = _delegates(program, plan, segments)
        operators = [".".join(filter(None, [op.string(0), op.string(1)])) for op in plan.tables(6)]
        calls = {place: call for place, call, _ in _calls(plan, operators, delegates)}
        # Many instructions may call one large delegate, and each call is listed with all of its nodes.
        if sum(map(_op_count, calls.values())) > MAX_OPS:
            raise ModelError(
                f"Method {name!r} of {path.name} has more than {MAX_OPS:,} ops.",
                "Export a part of the model.",
            )
        held = {entry.string(0) for entry in program.tables(7)}
        wanted = {key for delegate in set(delegates) for key in delegate.constant_keys if key not in held}
        inputs = _inputs(plan, _index_limits(plan, operators, delegates))
        return ProgramMethod(name, inputs, calls, frozenset(wanted | _external_tensors(plan)))


def read_data_keys(path: Path) -> frozenset[str]:
    """The names of the constants in a `.ptd`."""
    with _opened(path, DATA_IDENTIFIER, "ExecuTorch data file") as (data, tensors):
        _segments(data, tensors.tables(1), b"FH01", base_at=32)
        return frozenset(entry.string(0) or "" for entry in tensors.tables(2))


@contextmanager
def _opened(path: Path, identifier: bytes, what: str) -> Iterator[tuple[Bytes, Table]]:
    try:
        with mapped(path) as data:
            yield data, root(data, identifier=identifier)
    except FlatbufferError as error:
        raise ModelError(
            f"{path.name} is not a whole {what}: {error}.", "Copy it again, or export it again."
        ) from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _segments(data: Bytes, entries: Tables, magic: bytes, base_at: int) -> list[slice]:
    """Bulk data follows the flatbuffer, at an offset that an extended header gives."""
    has_header = data[8:12] == magic and len(data) >= base_at + 8
    base = struct.unpack_from("<Q", data, base_at)[0] if has_header else 0
    spans = []
    for entry in entries:
        start, size = base + entry.integer(0, "Q"), entry.integer(1, "Q")
        if size and start + size > len(data):
            raise FlatbufferError(f"it is cut off at byte {len(data):,} of at least {start + size:,}")
        spans.append(slice(start, start + size))
    return spans


def _op_count(call: str | Delegate) -> int:
    return len(call.node_types) if isinstance(call, Delegate) and call.node_types else 1


def _item(items: list[str] | list[Delegate], index: int) -> str | Delegate:
    if not 0 <= index < len(items):
        raise FlatbufferError(f"an instruction calls entry {index} of a list of {len(items)}")
    return items[index]


def _delegates(program: Table, plan: Table, segments: list[slice]) -> list[Delegate]:
    delegates = []
    for entry in plan.tables(7):
        reference = entry.required(1)
        index = reference.integer(1, "I")
        if reference.integer(0, "b") != _IN_SEGMENT:
            payload = program.tables(3)[index].span(0)
        elif index < len(segments):
            payload = segments[index]
        else:
            raise FlatbufferError(f"a delegate is in segment {index} of {len(segments)}")
        specs = {spec.string(0) or "": spec.span(1) for spec in entry.tables(2)}
        delegates.append(read_delegate(entry.string(0) or "", program, payload, specs))
    return delegates


def _calls(
    plan: Table, operators: list[str], delegates: list[Delegate]
) -> Iterator[tuple[Place, str | Delegate, Table]]:
    for chain_index, chain in enumerate(plan.tables(5)):
        for index, instruction in enumerate(chain.tables(2)):
            if (kind := instruction.integer(0, "B")) in (_KERNEL_CALL, _DELEGATE_CALL):
                call = instruction.required(1)
                target = _item(operators if kind == _KERNEL_CALL else delegates, call.integer(0, "i"))
                yield (chain_index, index), target, call


def _tensor(value: Table) -> Table | None:
    return value.required(1) if value.integer(0, "B") == _TENSOR_VALUE else None


def _index_limits(plan: Table, operators: list[str], delegates: list[Delegate]) -> dict[int, int]:
    """By value: the rows of the smallest embedding table that it indexes."""
    limits: dict[int, int] = {}
    for _, target, call in _calls(plan, operators, delegates):
        if target == "aten::embedding.out" and len(arguments := call.numbers(1, "i")) > 1:
            table = _tensor(plan.tables(2)[arguments[0]])
            if table and (sizes := table.numbers(2, "i")) and sizes[0] > 0:
                limits[arguments[1]] = min(sizes[0], limits.get(arguments[1], sizes[0]))
    return limits


def _inputs(plan: Table, index_limits: dict[int, int]) -> list[MethodInput]:
    inputs = []
    for position, value in enumerate(plan.numbers(3, "i")):
        if tensor := _tensor(plan.tables(2)[value]):
            shape = tensor.numbers(2, "i")
            if any(size < 0 for size in shape):
                raise FlatbufferError(f"input {position} has a negative size")
            dtype = DTYPES.get(tensor.integer(0, "b"))
            inputs.append(
                MethodInput(position, dtype, shape, bool(tensor.integer(8, "b")), index_limits.get(value))
            )
    return inputs


def _external_tensors(plan: Table) -> set[str]:
    extras = (tensor.table(9) for tensor in map(_tensor, plan.tables(2)) if tensor)
    return {extra.string(1) or "" for extra in extras if extra and extra.integer(2, "b") == _EXTERNAL}
