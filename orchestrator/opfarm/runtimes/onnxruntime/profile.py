"""ONNX Runtime's JSON profile, folded into each node's own time per inference while it streams by."""

import re
from array import array
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from opfarm.formats.source import MAX_NESTING, Source
from opfarm.runtimes.onnxruntime.trace_events import ARRAY_START, Args, EventStream, TraceEvent
from opfarm_protocol.base import Notice

EVENT_CAP = 1_000_000
"""ONNX Runtime records no more than this by default. Only newer versions say when they stopped."""
MAX_EVENTS = 5_000_000
MAX_NODES = 100_000

UNKNOWN_PROVIDER = "unknown"
"""The first versions do not name a node's provider."""

_KERNEL = "_kernel_time"
_QUEUEING_PROVIDERS = frozenset(
    f"{name}ExecutionProvider"
    for name in ("CUDA", "ROCM", "Dml", "WebGpu", "Js", "Tensorrt", "NvTensorRTRTX", "MIGraphX")
)
"""Their nodes end as soon as the work is queued on the GPU."""
_LOAD_EVENTS = frozenset(
    {"model_loading_uri", "model_loading_array", "model_loading_proto", "model_loading_istream"}
    | {"model_loading_from_saved_proto", "session_initialization"}
)
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
_LOOKUPS = frozenset({"Gather", "GatherBlockQuantized"})
_CATEGORY = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_decode_shapes = msgspec.json.Decoder(list[dict[str, list[float]]]).decode


@dataclass(frozen=True, eq=False)
class OrtKernel:
    """What an event says of its node. Nodes of different subgraphs can say the same."""

    name: str
    type: str
    provider: str
    index: str
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    compiled_number: int | None
    """Set for a whole partition that a provider compiled: its place in the order of compiling."""


@dataclass(eq=False)
class ProfiledNode:
    kernel: OrtKernel
    parents: tuple[OrtKernel, ...]
    """The If, Loop and Scan nodes that hold it, outermost first."""
    first_inference: int
    times_us: "array[float]" = field(default_factory=lambda: array("d"))
    """Its own time, summed over its calls, in each inference that ran it."""


@dataclass
class OrtProfile:
    name: str
    nodes: list[ProfiledNode] = field(default_factory=list)
    """In the order in which they first ended."""
    inference_times_us: list[float] = field(default_factory=list)
    compiled_calls: list[tuple[int, OrtKernel, float]] = field(default_factory=list)
    """Each call of a compiled partition, in order: the inference, the partition and its time."""
    timed_on_gpu: set[OrtKernel] = field(default_factory=set)
    """Their times are those of the GPU kernels that they launched."""
    tokens: dict[int, int] = field(default_factory=dict)
    """By inference, the length of the one row of ids that it looked up in a table, if it did."""
    load_us: float | None = None
    whole: bool = True
    warnings: list[Notice] = field(default_factory=list)


_Path = tuple[OrtKernel, ...]
_Call = tuple[float, float, OrtKernel, dict[_Path, float] | None]
"""Start, duration, node and, if others ran inside it or on a GPU, the own time of each and of itself."""


def is_ort_profile(source: Source) -> bool:
    return bool(ARRAY_START.search(source.opening) and _CATEGORY.search(source.opening))


def read_ort_profile(source: Source, only: Container[int] | None = None) -> OrtProfile:
    """With `only`, as if it held just the inferences with those numbers, from 0."""
    events = EventStream(source)
    folding = _Folding(source, only)
    for batch in events:
        if events.count > MAX_EVENTS:
            raise source.error(
                f"has more events than the limit of {MAX_EVENTS:,}", "Profile fewer inferences."
            )
        folding.add(batch)
    profile = folding.profile
    count = len(profile.inference_times_us)
    capped = folding.truncated or events.count == EVENT_CAP
    if not count:
        cause = "reached its cap of events" if capped else "ends" if events.closed else "is cut off"
        raise source.error(
            f"holds no whole inference: it {cause} before the first one finished",
            "Run at least one inference with profiling on, and end profiling before copying the file.",
        )
    kept = f"the first {count:,} inferences" if count > 1 else "the first inference"
    if capped:
        message = f"ONNX Runtime stopped recording at its cap of events. The result covers {kept}."
        profile.warnings.append(Notice(code="profile_capped", message=message))
    elif not events.closed or any(folding.open_calls.values()):
        profile.warnings.append(source.cut_off_notice(kept))
    profile.whole = not profile.warnings
    folding.use_dispatches()
    profile.warnings += _launch_time_notices(profile)
    return profile


def _launch_time_notices(profile: OrtProfile) -> list[Notice]:
    providers = {node.kernel.provider for node in profile.nodes} & _QUEUEING_PROVIDERS
    return [
        Notice(
            code="launch_times",
            message=f"The profile has no GPU kernel times for {provider}. Its ops show how long each took "
            "to launch or to wait for earlier work, not how long it ran. Profile with a build of ONNX "
            "Runtime that has GPU profiling, such as one made with --enable_cuda_profiling.",
        )
        for provider in sorted(providers - {kernel.provider for kernel in profile.timed_on_gpu})
    ]


class _Folding:
    """An event is written when it ends, so a node follows those that ran inside it, and `model_run` all."""

    def __init__(self, source: Source, only: Container[int] | None) -> None:
        self.source = source
        self.only = only
        self.inferences_seen = 0
        self.embeddings: set[OrtKernel] = set()
        self.profile = OrtProfile(source.name)
        self.open_calls: dict[float | str, list[_Call]] = {}
        self.truncated = False
        self.open_compiled: list[tuple[OrtKernel, float]] = []
        self.kernels: dict[tuple[str, str, str | float], OrtKernel] = {}
        self.nodes: dict[_Path, ProfiledNode] = {}
        self.last_node: TraceEvent | None = None
        self.unnamed: dict[tuple[str, str], OrtKernel] = {}
        self.numbered: dict[tuple[OrtKernel, int], OrtKernel] = {}
        self.dispatches_us: dict[str, array[float]] = {}

    def add(self, events: list[TraceEvent]) -> None:
        for event in events:
            if self.only is not None and self._is_left_out(event, self.only):
                continue
            if event.name.endswith(_KERNEL):
                self._add_call(event)
                self.last_node = event
            elif event.cat == "Kernel":
                self._add_gpu_kernel(event)
            elif event.cat == "Api":
                self._add_dispatch(event)
            elif self.unnamed and event.name == "SequentialExecutor::Execute":
                self._number_unnamed(self.open_calls.get(event.tid, []), event.ts)
            elif event.name == "model_run":
                self._end_inference(event)
            elif event.name == "profile_truncated":
                self.truncated = True
            elif event.name in _LOAD_EVENTS:
                self.profile.load_us = (self.profile.load_us or 0) + event.dur

    def _is_left_out(self, event: TraceEvent, only: Container[int]) -> bool:
        left_out = self.inferences_seen not in only and event.name not in _LOAD_EVENTS
        self.inferences_seen += event.name == "model_run"
        return left_out

    def _add_call(self, event: TraceEvent) -> None:
        args = event.args or Args()
        kernel = self.kernels.get((event.name, args.op_name, args.node_index)) or self._new_kernel(
            event, args
        )
        if (
            self.embeddings
            and kernel in self.embeddings
            and (count := _ids_in(_shapes(args.input_type_shape)))
        ):
            self.profile.tokens.setdefault(len(self.profile.inference_times_us), count)
        calls = self.open_calls.get(event.tid)
        if calls is None:
            calls = self.open_calls[event.tid] = []
        inside = None
        if calls and calls[-1][0] >= event.ts and (calls[-1][0] > event.ts or kernel.type in _CONTROL_FLOW):
            inside = self._adopt(calls, event, kernel)
        calls.append((event.ts, event.dur, kernel, inside))
        if kernel.compiled_number is not None:
            self.open_compiled.append((kernel, event.dur))

    def _add_gpu_kernel(self, event: TraceEvent) -> None:
        """CUDA's and ROCm's kernels follow the node that launched them. Older ones name only its type."""
        node, args = self.last_node, event.args
        if not (node and args and (calls := self.open_calls.get(node.tid))):
            return
        start, duration, kernel, inside = calls[-1]
        launched = args.parent_name == node.name if args.parent_name else args.op_name == kernel.type
        if launched and kernel.type not in _CONTROL_FLOW:
            own = inside or {}
            own[(kernel,)] = own.get((kernel,), 0.0) + event.dur
            calls[-1] = start, duration, kernel, own
            self.profile.timed_on_gpu.add(kernel)

    def _add_dispatch(self, event: TraceEvent) -> None:
        """WebGPU's come after all other events, on another clock, and are named `node&type&program`."""
        if node := event.name.rpartition("&")[0]:
            self._check_room(len(self.dispatches_us))
            self.dispatches_us.setdefault(node, array("d")).append(event.dur)

    def use_dispatches(self) -> None:
        """Only their order tells their inference, so each node's must divide evenly, or none is used."""
        if not self.dispatches_us:
            return
        nodes = {f"{node.kernel.name}&{node.kernel.type}": node for node in self.profile.nodes}
        if len(nodes) < len(self.profile.nodes) or any(
            name not in nodes or len(times) % len(nodes[name].times_us)
            for name, times in self.dispatches_us.items()
        ):
            return
        for name, times in self.dispatches_us.items():
            node = nodes[name]
            each = len(times) // len(node.times_us)
            node.times_us = array("d", (sum(times[at : at + each]) for at in range(0, len(times), each)))
            self.profile.timed_on_gpu.add(node.kernel)

    def _number_unnamed(self, calls: list[_Call], since: float) -> None:
        """Old versions give such nodes no name or index, so their order in one run of a graph names them."""
        first = len(calls)
        while first and calls[first - 1][0] >= since:
            first -= 1
        nameless = [at for at in range(first, len(calls)) if not calls[at][2].name]
        for number, at in enumerate(nameless):
            start, duration, kernel, inside = calls[at]
            if (kernel, number) not in self.numbered:
                self._check_room(len(self.numbered))
                self.numbered[kernel, number] = replace(kernel, name=f"{kernel.type}_{number}")
            named = self.numbered[kernel, number]
            inside = inside and {(named, *path[1:]): time for path, time in inside.items()}
            calls[at] = start, duration, named, inside

    def _adopt(self, calls: list[_Call], event: TraceEvent, parent: OrtKernel) -> dict[_Path, float]:
        first = len(calls)
        while first and calls[first - 1][0] >= event.ts:
            first -= 1
        children = calls[first:]
        del calls[first:]
        if children[-1][0] > event.ts + event.dur + 1:
            raise self._disordered()
        times = {(parent, *path): time for path, time in _own_times(children).items()}
        if any(len(path) > MAX_NESTING for path in times):
            raise self.source.error(f"nests nodes deeper than the limit of {MAX_NESTING}")
        times[(parent,)] = max(0.0, event.dur - sum(child[1] for child in children))
        return times

    def _end_inference(self, event: TraceEvent) -> None:
        calls = self.open_calls.pop(event.tid, None)
        if not calls:
            # The parallel executor runs nodes on its pool's threads.
            calls = sorted(
                (call for own in self.open_calls.values() for call in own), key=lambda call: call[0]
            )
            self.open_calls.clear()
        if calls and not event.ts <= calls[0][0] <= calls[-1][0] <= event.ts + event.dur + 1:
            raise self._disordered()
        if self.unnamed:
            self._number_unnamed(calls, event.ts)
        inference = len(self.profile.inference_times_us)
        for path, time_us in _own_times(calls).items():
            (self.nodes.get(path) or self._new_node(path, inference)).times_us.append(time_us)
        self.profile.compiled_calls += [(inference, *call) for call in self.open_compiled]
        self.open_compiled.clear()
        self.profile.inference_times_us.append(event.dur)

    def _new_kernel(self, event: TraceEvent, args: Args) -> OrtKernel:
        name = event.name.removesuffix(_KERNEL)
        if not args.op_name:
            raise self.source.error(f"does not give the type of node {name[:200]!r}")
        self._check_room(len(self.kernels) + len(self.unnamed))
        provider, index = args.provider or UNKNOWN_PROVIDER, str(args.node_index).removesuffix(".0")
        if not name and not index:
            nameless = OrtKernel("", args.op_name, provider, "", [], [], None)
            return self.unnamed.setdefault((args.op_name, provider), nameless)
        stem, _, number = name.rpartition("_")
        compiled = stem == f"{args.provider}_{args.op_name}" and number.isdecimal() and len(number) < 10
        kernel = self.kernels[event.name, args.op_name, args.node_index] = OrtKernel(
            name or f"{args.op_name}_{index}",
            args.op_name,
            provider,
            index,
            _shapes(args.input_type_shape),
            _shapes(args.output_type_shape),
            int(number) if compiled else None,
        )
        if kernel.type in _LOOKUPS and _ids_in(kernel.inputs):
            self.embeddings.add(kernel)
        return kernel

    def _new_node(self, path: _Path, inference: int) -> ProfiledNode:
        self._check_room(len(self.nodes))
        node = self.nodes[path] = ProfiledNode(path[-1], path[:-1], inference)
        self.profile.nodes.append(node)
        return node

    def _check_room(self, count: int) -> None:
        if count >= MAX_NODES:
            raise self.source.error(
                f"has more nodes than the limit of {MAX_NODES:,}", "Profile part of the model."
            )

    def _disordered(self) -> Exception:
        return self.source.error(
            "has events out of order, or lacks some, so its nodes cannot be assigned to inferences",
            "Give the file as ONNX Runtime wrote it, not sorted or filtered.",
        )


def _own_times(calls: list[_Call]) -> dict[_Path, float]:
    times: dict[_Path, float] = {}
    for _, duration, kernel, inside in calls:
        if inside is None:
            path = (kernel,)
            times[path] = times.get(path, 0.0) + duration
        else:
            for inner, time in inside.items():
                times[inner] = times.get(inner, 0.0) + time
    return times


def _ids_in(inputs: list[dict[str, Any]]) -> int | None:
    """Of a lookup's inputs: a table of weights, and one row of ids."""
    match inputs:
        case [{"dtype": table, "shape": [_, _]}, {"shape": [1, int(count)]}, *_] if table not in (
            "int64",
            "bool",
        ):
            return count
    return None


def _shapes(raw: msgspec.Raw) -> list[dict[str, Any]]:
    try:
        tensors = _decode_shapes(raw)
    except msgspec.DecodeError:
        return []
    return [
        {"dtype": dtype, "shape": list(map(int, shape))}
        for tensor in tensors
        for dtype, shape in tensor.items()
    ]
