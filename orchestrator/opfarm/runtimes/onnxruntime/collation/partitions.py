"""Which partition each profiled node belongs to."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from opfarm.analysis.breakdown import partition_of, plain_type
from opfarm.runtimes.onnxruntime.collation.names import EP_CONTEXT, ModelNames, backend_of, without_token
from opfarm.runtimes.onnxruntime.profile import OrtKernel, ProfiledNode
from opfarm_protocol.base import Node
from opfarm_protocol.records import Placed
from opfarm_protocol.result import Partition


@dataclass
class Layout:
    partitions: list[Partition]
    homes: dict[ProfiledNode, int] = field(default_factory=dict)
    inferred: set[ProfiledNode] = field(default_factory=set)
    """Made or renamed after placement was recorded, so their partition is the likeliest one."""
    unprofiled: list[tuple[int, Node]] = field(default_factory=list)
    """Placed, but no kernel stands for them: fused away, or in a branch not taken."""


def layout_from_profile(nodes: Sequence[ProfiledNode], backend: str | None) -> Layout:
    """As ONNX Runtime itself records it: a partition per compiled subgraph, and one per other node."""
    partitions = [
        partition_of(
            backend_of(kernel.provider, backend),
            kernel.provider,
            [Node(name=kernel.name, type=kernel.type)] if kernel.compiled_number is None else [],
            opaque=kernel.compiled_number is not None,
        )
        for kernel in (node.kernel for node in nodes)
    ]
    return Layout(partitions, {node: index for index, node in enumerate(nodes)})


def layout_from_placement(
    placed: Sequence[Placed], nodes: Sequence[ProfiledNode], backend: str | None, names: ModelNames
) -> Layout:
    layout = Layout(
        [
            partition_of(
                backend_of(part.native_backend, backend),
                part.native_backend,
                part.nodes,
                opaque=any(node.type == EP_CONTEXT for node in part.nodes),
            )
            for part in placed
        ]
    )
    compiled = [node for node in nodes if node.kernel.compiled_number is not None]
    _house_compiled(layout, compiled)
    _house_kernels(layout, [node for node in nodes if node.kernel.compiled_number is None], names)
    return layout


def _house_compiled(layout: Layout, nodes: list[ProfiledNode]) -> None:
    """Partitions are listed in the order of compiling, which need not be the order they run in."""
    for provider in {node.kernel.provider for node in nodes}:
        own = sorted(
            (n for n in nodes if n.kernel.provider == provider), key=lambda n: n.kernel.compiled_number or 0
        )
        listed = [index for index, part in enumerate(layout.partitions) if part.native_backend == provider]
        for rank, node in enumerate(own):
            # A partition in a branch that was not taken leaves a gap.
            position = rank if len(own) == len(listed) else node.kernel.compiled_number or 0
            if position < len(listed):
                layout.homes[node] = listed[position]


def _house_kernels(layout: Layout, nodes: list[ProfiledNode], names: ModelNames) -> None:
    compiled = set(layout.homes.values())
    free = [
        (index, node)
        for index, part in enumerate(layout.partitions)
        if index not in compiled
        for node in part.nodes
    ]

    # Placement lists subgraphs first, untaken branches too, so nodes that look alike are paired from the end.
    last_first = sorted(nodes, key=lambda n: (-len(n.parents), len(n.kernel.index), n.kernel.index))[::-1]

    def claim(of_kernel: Callable[[OrtKernel], Hashable], of_placed: Callable[[Node], Hashable]) -> None:
        queues: dict[Hashable, list[int]] = defaultdict(list)
        for position, (index, placed) in enumerate(free):
            queues[layout.partitions[index].native_backend, of_placed(placed)].append(position)
        claimed = set()
        for node in last_first:
            if node not in layout.homes and (
                queue := queues.get((node.kernel.provider, of_kernel(node.kernel)))
            ):
                claimed.add(queue[-1])
                layout.homes[node] = free[queue.pop()][0]
        free[:] = [entry for position, entry in enumerate(free) if position not in claimed]

    claim(lambda k: (k.name, k.type), lambda n: (n.name, n.type))
    claim(lambda k: _is_unnamed(k) and k.type, lambda n: None if n.name else n.type)
    claim(lambda k: names.name_of(k.name, k.type), lambda n: names.name_of(n.name, n.type))
    claim(
        lambda k: (without_token(k.name), plain_type(k.type)),
        lambda n: (without_token(n.name), plain_type(n.type)),
    )
    layout.inferred = {node for node in nodes if node not in layout.homes}
    claim(lambda k: plain_type(k.type), lambda n: plain_type(n.type))
    _house_with_neighbours(layout, nodes)
    layout.unprofiled = free


def _house_with_neighbours(layout: Layout, nodes: list[ProfiledNode]) -> None:
    for ordered in (nodes, nodes[::-1]):
        last: dict[str, int] = {}
        for node in ordered:
            if node in layout.homes:
                last[node.kernel.provider] = layout.homes[node]
            elif node.kernel.provider in last:
                layout.homes[node] = last[node.kernel.provider]
    first = {part.native_backend: index for index, part in reversed(list(enumerate(layout.partitions)))}
    for node in nodes:
        if node not in layout.homes and node.kernel.provider in first:
            layout.homes[node] = first[node.kernel.provider]


def _is_unnamed(kernel: OrtKernel) -> bool:
    return kernel.name == f"{kernel.type}_{kernel.index}"
