"""Finds which tensors of a .tflite model can be read, and rewrites the model to expose or replace them.

A tensor is known here by its index, as text, since names may be empty or alike.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opfarm.analysis.layer_matching import Dataflow, FlowOp
from opfarm.analysis.quantization import Quantization
from opfarm.errors import ModelError
from opfarm.formats.flatbuffer import FlatbufferError, Table, mapped, root
from opfarm.formats.flatbuffer_prefix import FlatbufferPrefix
from opfarm.formats.tflite import IDENTIFIER, read_tflite
from opfarm.runtimes.layer_pass import Tap
from opfarm.store.files import FileStore
from opfarm_protocol.spec import JobSpec

# The slots of the schema's tables.
_MODEL = "I>>>>>>>>>"
_SUBGRAPH = ">>>>>i"
_TENSOR = ">bI>>B>>B>I"
_OPERATOR = "I>>B>>b>>QQB>i"
_BUFFER = ">QQ"
_SIGNATURE = ">>>>I"
_TENSOR_MAP = ">I"

_REALS = ("float32", "float16")
_CODES = ("int8", "uint8", "int16")


class TfliteGraph:
    """The subgraph of one signature, or of the first."""

    def __init__(self, spec: JobSpec, store: FileStore, signature: str) -> None:
        self._path = path = store.path(spec.model.files[0].sha256)
        self.model = model = read_tflite(path, spec.model.name)
        self._index = model.signatures.get(signature, next(iter(model.signatures.values()), 0))
        self.graph = graph = model.subgraphs[self._index]
        self.outputs = [str(index) for index in graph.outputs]
        self.inputs = dict(zip(map(str, graph.inputs), spec.inputs, strict=False))
        with self._opened() as whole:
            tables = whole.tables(2)[self._index].tables(0)
            self.coded = {
                str(index): coding
                for index, tensor in enumerate(graph.tensors)
                if tensor.dtype in _CODES and (coding := _quantization(tables[index], tensor.dtype))
            }
        origins = {index: str(index) for index in graph.inputs}
        ops: list[FlowOp] = []
        taps: dict[str, Tap] = {}
        for op in graph.operators:
            read = tuple(origins[index] for index in op.inputs if index in origins)
            if not (read and op.outputs) or op.type == "SHAPE":
                continue
            made = tuple(map(str, op.outputs))
            if op.type in ("QUANTIZE", "DEQUANTIZE"):
                origin = origins[op.outputs[0]] = read[0]
                if made[0] in self.coded and origin not in self.coded:
                    kind = taps[origin].op if origin in taps else "input"
                    taps[origin] = Tap(origin, kind, made[0], self.coded[made[0]])
                continue
            origins.update(zip(op.outputs, made, strict=True))
            ops.append(FlowOp(op.type, read, made))
            for tensor in made:
                if tensor in self.coded or graph.tensors[int(tensor)].dtype in _REALS:
                    taps[tensor] = Tap(tensor, op.type, tensor, self.coded.get(tensor))
        ends = [origins.get(index, str(index)) for index in graph.outputs]
        names = {t: graph.tensors[int(t)].name or f"tensor {t}" for t in (*origins.values(), *ends)}
        self.flow = Dataflow([str(index) for index in graph.inputs], ops, ends, names)
        self.taps = list(taps.values())

    def rewritten(
        self, tensors: Sequence[str], fed: Mapping[str, Sequence[int]], signatures: int
    ) -> tuple[bytes, list[str]]:
        """The file with these tensors after its own outputs, and all its outputs then.

        Each tensor in `fed` gets a twin of that shape, which is one more input, and which ops read in its
        place. The subgraph is given this many signatures, so that the job's own number for it still holds.
        """
        outputs = [*self.outputs, *(t for t in dict.fromkeys(tensors) if t not in self.outputs)]
        with self._opened() as model:
            # A large model finds its weights by their distance from the file's start, which this moves.
            shift = len(self._prefix(model, outputs, fed, signatures, 0))
            return self._prefix(model, outputs, fed, signatures, shift) + model.data[:], outputs

    @contextmanager
    def _opened(self) -> Iterator[Table]:
        try:
            with mapped(self._path) as data:
                yield root(data)
        except (FlatbufferError, struct.error) as error:
            raise ModelError(f"The .tflite model is damaged: {error}.") from error

    def _prefix(
        self,
        model: Table,
        exposed: Sequence[str],
        fed: Mapping[str, Sequence[int]],
        signatures: int,
        shift: int,
    ) -> bytes:
        new, graph = FlatbufferPrefix(), model.tables(2)[self._index]
        tensors = [tensor.position for tensor in graph.tables(0)]
        twins = {int(tensor): len(tensors) + number for number, tensor in enumerate(fed)}
        for tensor, shape in fed.items():
            changes = {0: new.integers(shape), 2: 0, 3: new.string(f"opfarm:fed:{tensor}"), 7: None}
            tensors.append(new.table(_TENSOR, changes, graph.tables(0)[int(tensor)]))

        def rewired(op: Table) -> int:
            changes = {1: new.integers([twins.get(index, index) for index in op.numbers(1, "i")])}
            if (options_at := op.integer(9, "Q")) > 1:
                changes[9] = options_at + shift
            return new.table(_OPERATOR, changes, op)

        def moved(buffer: Table) -> int:
            offset = buffer.integer(1, "Q")
            return new.table(_BUFFER, {1: offset + shift}, buffer) if offset > 1 else buffer.position

        def named(indexes: Sequence[int]) -> int:
            # Numbered so that they sort as they are listed, whichever order LiteRT takes.
            maps = [new.table(_TENSOR_MAP, {0: new.string(f"{n:06}"), 1: i}) for n, i in enumerate(indexes)]
            return new.tables(maps)

        inputs, outputs = [*self.graph.inputs, *twins.values()], [*map(int, exposed)]
        operators = new.tables([rewired(op) for op in graph.tables(3)])
        subgraphs = [subgraph.position for subgraph in model.tables(2)]
        parts = {0: new.tables(tensors), 1: new.integers(inputs), 2: new.integers(outputs), 3: operators}
        subgraphs[self._index] = new.table(_SUBGRAPH, parts, graph)
        ends = {0: named(inputs), 1: named(outputs), 4: self._index}
        entries = [new.table(_SIGNATURE, {**ends, 2: new.string(f"{n:06}")}) for n in range(signatures)]
        buffers = new.tables([moved(buffer) for buffer in model.tables(4)])
        parts = {2: new.tables(subgraphs), 4: buffers, 7: new.tables(entries)}
        return new.finish(new.table(_MODEL, parts, model), IDENTIFIER)


def _quantization(tensor: Table, dtype: str) -> Quantization | None:
    """None unless one scale serves the whole tensor."""
    table = tensor.table(4)
    scales, zero_points = (table.numbers(2, "f"), table.numbers(3, "q")) if table else ((), ())
    if len(scales) != 1 or not 0 < scales[0] < math.inf:
        return None
    return Quantization(dtype, scales[0], zero_points[0] if zero_points else 0)
