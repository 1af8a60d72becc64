"""The inputs of a .tflite model."""

from opfarm.errors import ModelError
from opfarm.formats.tflite import Operator, Subgraph, Tensor
from opfarm.models.description import InputSlot
from opfarm.models.workload import ALL, FIRST, LATER, NONE, SECOND, DataFlow, OpRules

MODEL_FILE = "model.tflite"
"""One name for every model, so that a renamed file is still in the device's cache."""
BATCH = "batch"

_FEEDABLE = frozenset(
    {"bool", "bfloat16", "complex64", "complex128"}
    | {f"float{bits}" for bits in (16, 32, 64)}
    | {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
)

_KEEPS_VALUES = {
    "BROADCAST_TO": FIRST,
    "CAST": FIRST,
    "CONCATENATION": ALL,
    "EXPAND_DIMS": FIRST,
    "GATHER": FIRST,
    "PACK": ALL,
    "PAD": FIRST,
    "RESHAPE": FIRST,
    "SELECT": LATER,
    "SELECT_V2": LATER,
    "SLICE": FIRST,
    "SPLIT": LATER,
    "SPLIT_V": FIRST,
    "SQUEEZE": FIRST,
    "STRIDED_SLICE": FIRST,
    "TILE": FIRST,
    "TRANSPOSE": FIRST,
    "UNPACK": FIRST,
}
"""The inputs whose values an operator passes on unchanged."""
_RULES = OpRules(
    sizing={
        **dict.fromkeys(("RANGE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), ALL),
        **dict.fromkeys(("FILL", "UNIQUE", "WHERE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), FIRST),
        **dict.fromkeys(("BROADCAST_TO", "MIRROR_PAD", "ONE_HOT", "PAD", "PADV2", "RESHAPE"), SECOND),
        **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SPLIT_V", "TILE", "TOPK_V2"), SECOND),
        "SEGMENT_SUM": SECOND,
        "SLICE": slice(2, 3),
        "STRIDED_SLICE": LATER,
    },
    counts={
        "FILL": FIRST,
        **dict.fromkeys(("BROADCAST_TO", "ONE_HOT", "RESHAPE", "TILE", "TOPK_V2"), SECOND),
    },
    divisors={**dict.fromkeys(("DIV", "FLOOR_DIV", "FLOOR_MOD"), SECOND), "RANGE": slice(2, 3)},
    carried=_KEEPS_VALUES,
    measuring={"SHAPE", "ZEROS_LIKE"},
    sized_by={"SHAPE": NONE, "DYNAMIC_UPDATE_SLICE": FIRST},
)


def input_slots(graph: Subgraph, *, resizable: bool) -> list[InputSlot]:
    """A runtime that cannot resize gets the shapes that the file stores."""
    limits = _index_limits(graph)
    names = [graph.tensors[index].name for index in graph.inputs]
    slots = []
    for position, index in enumerate(graph.inputs):
        tensor = graph.tensors[index]
        name = tensor.name if tensor.name and names.count(tensor.name) == 1 else f"input_{position}"
        if tensor.dtype not in _FEEDABLE:
            raise ModelError(
                f"The input {name} has the type {tensor.dtype}, which opfarm cannot feed to a .tflite model.",
                "Convert the model with numeric inputs, leaving tokenizing or packing outside it.",
            )
        if not resizable and min(tensor.shape, default=0) < 0:
            raise ModelError(
                f"The input {name} has no stored shape, and this runtime cannot resize it.",
                "Convert the model with fixed shapes, or run it with --runtime litert.",
            )
        shape = _named_shape(name, tensor) if resizable else tensor.shape
        slots.append(InputSlot(name, tensor.dtype, shape, limits.get(index)))
    return _data_flow(graph).marked(slots, graph.inputs)


def _data_flow(graph: Subgraph) -> DataFlow:
    """Subgraphs are not entered. So a WHILE is left out: most only count the steps of a recurrent layer."""
    flow = DataFlow(_RULES)
    for operator in graph.operators:
        if operator.type != "WHILE":
            integers = any("int" in graph.tensors[index].dtype for index in operator.outputs)
            truncates = operator.type == "CAST" and integers
            flow.add_op(operator.type, operator.inputs, operator.outputs, truncates=truncates)
        if operator.type in ("IF", "STABLEHLO_CASE"):
            flow.add_choice(operator.inputs[FIRST], f"the branch of its {operator.type} op")
    for index in graph.outputs:
        # A file says that a size is dynamic only where its converter could not work it out.
        if graph.tensors[index].dynamic_axes or not graph.tensors[index].shape:
            flow.add_output(index, graph.tensors[index].name)
    return flow


def _named_shape(name: str, tensor: Tensor) -> tuple[int | str, ...]:
    """The format has no names for dimensions, so only the batch is taken to be shared between inputs."""
    batched = len(tensor.shape) > 1
    return tuple(
        (BATCH if batched and axis == 0 else f"{name}.{axis}") if axis in tensor.dynamic_axes else size
        for axis, size in enumerate(tensor.shape)
    )


def _index_limits(graph: Subgraph) -> dict[int, int]:
    """For each tensor whose values end up as indexes, the rows of the smallest table that they index."""
    limits: dict[int, int] = {}

    def bound(tensor: int, rows: int) -> None:
        limits[tensor] = min(rows, limits.get(tensor, rows))

    for operator in reversed(graph.operators):
        if lookup := _lookup(graph, operator):
            bound(*lookup)
        inherited = [limits[output] for output in operator.outputs if output in limits]
        if inherited and operator.type in _KEEPS_VALUES:
            rows = min(inherited)
            for tensor in operator.inputs[_KEEPS_VALUES[operator.type]]:
                bound(tensor, rows)
    return limits


def _lookup(graph: Subgraph, operator: Operator) -> tuple[int, int] | None:
    """The tensor of indexes, and their limit. A dynamic table is at least as large as it is stored."""
    if len(operator.inputs) < 2:
        return None
    table, indexes = operator.inputs[:2]
    if operator.type == "EMBEDDING_LOOKUP":
        indexes, table = table, indexes
        sizes = graph.tensors[table].shape[:1]
    elif operator.type == "GATHER":
        sizes = graph.tensors[table].shape[operator.gather_axis :][:1]
    elif operator.type == "GATHER_ND":
        depth = graph.tensors[indexes].shape[-1:] or (1,)
        sizes = graph.tensors[table].shape[: depth[0]]
    else:
        return None
    return (indexes, max(1, min(sizes))) if sizes else None
