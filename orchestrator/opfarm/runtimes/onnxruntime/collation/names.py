"""From the names that ONNX Runtime and QNN give nodes and providers, back to the model's and opfarm's."""

import re
from collections.abc import Sequence

from opfarm.analysis.breakdown import plain_type
from opfarm_protocol.base import Node
from opfarm_protocol.result import Partition

EP_CONTEXT = "EPContext"

_TOKEN = re.compile(r"(?:_token_[0-9]+)+$")
_COUNTER = re.compile(r"_[0-9]{1,9}$")
_BLOCKED_LAYOUT = re.compile(r"(?:_bn|_mul)?_nchwc$")
_FOLDED_INTO_PRODUCER = frozenset(
    {"BatchNormalization", "Add", "Mul", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh"}
)
_MAX_FOLDED = 6
CPU = "cpu"
QNN_PROVIDER = "QNNExecutionProvider"
QNN_DEFAULT_BACKEND = "qnn-htp"


class ModelNode(Node):
    """With its tensors, a node can also be found where the runtime named a kernel after its output."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


def without_token(name: str) -> str:
    """A rewritten node keeps its name, made unique by `_token_N`."""
    return _TOKEN.sub("", name) if len(name) < 1024 else name


def without_counter(name: str) -> str:
    return _COUNTER.sub("", name)


class ModelNames:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._complete = bool(nodes) and all(node.type != EP_CONTEXT for node in nodes)
        self._nodes = {(node.name, plain_type(node.type)): node for node in nodes if node.name}
        self._by_name = {node.name: node for node in nodes if node.name}
        self._positions = {node.name: position for position, node in enumerate(nodes) if node.name}
        self._producers = {out: node for node in nodes if isinstance(node, ModelNode) for out in node.outputs}

    def find(self, runtime_name: str, kernel_type: str) -> Node | None:
        """The model's node that a kernel stands for."""
        name, kind = without_token(runtime_name), plain_type(kernel_type)
        return (
            self._nodes.get((runtime_name, kind))
            or self._nodes.get((name, kind))
            or self._by_output(name, kind)
            or (self._by_name.get(name) if name == runtime_name != kernel_type else None)
        )

    def name_of(self, runtime_name: str, kernel_type: str) -> str:
        if self._complete:
            node = self.find(runtime_name, kernel_type)
            return node.name if node and node.name else runtime_name
        name = without_token(runtime_name)
        # A node that the runtime added is named after its type.
        return name if name not in ("", kernel_type) else runtime_name

    def position_of(self, runtime_name: str, kernel_type: str) -> int | None:
        return self._positions.get(self.name_of(runtime_name, kernel_type))

    def _by_output(self, name: str, kind: str) -> Node | None:
        tensor, found = _BLOCKED_LAYOUT.subn("", name)
        node = self._producers.get(tensor) if found else None
        if node and not name.removeprefix(tensor).startswith("_nchwc"):
            return node
        # By then, the ops that follow a convolution were folded into it, and it writes their output.
        for _ in range(_MAX_FOLDED):
            if not node or node.type == kind:
                return node
            node = (
                self._producers.get(node.inputs[0])
                if node.type in _FOLDED_INTO_PRODUCER and node.inputs
                else None
            )
        return None


def backend_of(native_provider: str, requested_backend: str | None) -> str:
    """QNN's provider has one name for all its backends, so only the request tells them apart."""
    short, requested = _short(native_provider), requested_backend or ""
    if short == "qnn":
        return requested if requested.startswith("qnn-") else QNN_DEFAULT_BACKEND
    return requested if short != CPU and _short(requested) == short else short


def main_backend(partitions: Sequence[Partition]) -> str:
    """What a session must have asked for: ONNX Runtime uses no provider but the CPU's unasked."""
    return next((partition.backend for partition in partitions if partition.backend != CPU), CPU)


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider") or provider
