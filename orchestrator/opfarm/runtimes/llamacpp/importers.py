"""Imports `llama-bench`'s output, and the profiles of llama.cpp's Hexagon and OpenCL backends."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from opfarm.analysis.breakdown import Breakdown, make_names_unique, partition_of, set_shares
from opfarm.analysis.generation import join_phases
from opfarm.formats.source import Source
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.importing.generation import estimate_of, measurements_of_generation, unproven_notice
from opfarm.runtimes.llamacpp.accelerator_profiles import (
    HEXAGON_MARK,
    OPENCL_MARK,
    AcceleratorEvent,
    read_hexagon,
    read_opencl,
)
from opfarm.runtimes.llamacpp.llama_bench import (
    JSON_MARK,
    TABLE_MARK,
    BenchTest,
    read_bench_json,
    read_bench_table,
)
from opfarm.runtimes.llamacpp.runtime import BACKENDS
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Generation, GenerationPhase, Op, RuntimeInfo

_OPTIONS = ("n_batch", "n_ubatch", "type_k", "type_v", "flash_attn", "n_gpu_layers", "devices")
_TESTS_NAMED = 6
_FIRST_LAYER = re.compile(r".+-0\b.*")


def _load_bench(sources: Mapping[str, Source]) -> ImportedProfile:
    """A result is one workload: the first prompt test and the first generation test of the same settings."""
    (source,) = sources.values()
    tests, cut_off = (read_bench_json if source.holds(JSON_MARK) else read_bench_table)(source)
    apart = [test for test in tests if bool(test.prompt) != bool(test.decode)]
    if not apart:
        raise source.error(
            "holds no whole test of prefill or of decode alone",
            "Run llama-bench with -p and -n, and let it finish. A -pg test times both as one.",
        )
    settings, depth = apart[0].settings, apart[0].depth
    alike = [test for test in apart if (test.settings, test.depth) == (settings, depth)]
    prefill = next((test for test in alike if test.prompt), None)
    decode = next((test for test in alike if test.decode), None)
    generation = Generation(depth=depth)
    if prefill:
        generation.prompt_tokens = prefill.prompt
        generation.prefill_tokens_per_s = estimate_of(prefill.rates)
        generation.first_token_us = estimate_of(prefill.prompt * 1e6 / rate for rate in prefill.rates if rate)
    if decode:
        generation.decode_tokens = decode.decode
        generation.decode_tokens_per_s = estimate_of(decode.rates)
    measured = measurements_of_generation(generation, _runtime(settings))
    if measured.runtime.backend is None:
        more = f"It names the backends that were loaded ({settings.get('backends')}), used or not."
        measured.warnings.append(unproven_notice(source, more))
    if left_out := [test for test in tests if test is not prefill and test is not decode]:
        measured.warnings.append(_left_out_notice(source, left_out))
    if cut_off:
        measured.warnings.append(source.cut_off_notice("its whole tests"))
    file_name = re.split(r"[/\\]", settings.get("model_filename", ""))[-1].removesuffix(".gguf")
    return ImportedProfile(measured, file_name or settings.get("model_type"))


def _runtime(settings: Mapping[str, str]) -> RuntimeInfo:
    """`n_gpu_layers` is only what was asked for: it is 99 also where there is no GPU."""
    loaded = set(settings.get("backends", "").split(",")) - {"CPU", "BLAS"}
    threads, build = settings.get("n_threads", ""), settings.get("build_number")
    return RuntimeInfo(
        name="llamacpp",
        version=None if build in ("0", "1") else build,  # As built without its history.
        backend="cpu" if not loaded or settings.get("devices") == "none" else None,
        runner="llama-bench",
        threads=int(threads) if re.fullmatch(r"[0-9]{1,6}", threads) else None,
        options={name: settings[name] for name in _OPTIONS if name in settings},
    )


def _left_out_notice(source: Source, tests: Sequence[BenchTest]) -> Notice:
    named = "; ".join(f"{test.label} at {median(test.rates):,.2f} tokens/s" for test in tests[:_TESTS_NAMED])
    more = f"; and {len(tests) - _TESTS_NAMED} more" if tests[_TESTS_NAMED:] else ""
    message = (
        f"A result is one workload, so it has the first in {source.name} and leaves out: {named}{more}. "
        "To import another, put its rows in a file of their own."
    )
    return Notice(code="several_workloads", message=message)


def _load_hexagon(sources: Mapping[str, Source]) -> ImportedProfile:
    (source,) = sources.values()
    return _of_events(source, "hexagon", read_hexagon(source))


def _load_opencl(sources: Mapping[str, Source]) -> ImportedProfile:
    (source,) = sources.values()
    return _of_events(source, "opencl", read_opencl(source))


def _of_events(source: Source, backend: str, events: Sequence[AcceleratorEvent]) -> ImportedProfile:
    if not events:
        raise source.error("holds no whole op", "Run llama.cpp with a prompt, and let it end normally.")
    graphs = _graphs(events)
    by_phase: dict[GenerationPhase, list[list[AcceleratorEvent]]] = {
        "prefill": [graph for graph in graphs if _tokens(graph) > 1],
        "decode": [graph for graph in graphs if _tokens(graph) == 1],
    }
    breakdowns = {phase: _breakdown(backend, own) for phase, own in by_phase.items() if own}
    breakdown = join_phases(breakdowns) if breakdowns else _breakdown(backend, graphs)
    message = f"{source.name} lists only the ops on {backend}, so those on the CPU are unknown."
    breakdown.warnings.append(Notice(code="accelerator_only", message=message))
    return ImportedProfile(measurements_of(breakdown, RuntimeInfo(name="llamacpp", backend=backend)))


def _graphs(events: Sequence[AcceleratorEvent]) -> list[list[AcceleratorEvent]]:
    """Nothing marks a step. A new graph has begun when layer 0 returns after a later layer or the output."""
    graphs: list[list[AcceleratorEvent]] = [[]]
    past_first_layer = False
    for event in events:
        if _FIRST_LAYER.fullmatch(event.name):
            if past_first_layer:
                graphs.append([])
            past_first_layer = False
        elif re.search(r"-[1-9]|^result_", event.name):
            past_first_layer = True
        graphs[-1].append(event)
    return graphs


def _tokens(graph: Sequence[AcceleratorEvent]) -> int:
    """The first layer's first norm or multiplication gives a row for each token. 0 if there is none."""
    telling = (e for e in graph if re.search(r"(?i)norm|mul_m|gem[mv]", e.kind) and len(e.shape) > 1)
    return next((event.shape[1] for event in telling if _FIRST_LAYER.fullmatch(event.name)), 0)


def _breakdown(backend: str, graphs: Sequence[Sequence[AcceleratorEvent]]) -> Breakdown:
    """Each op has its median over the graphs of the most tokens, which leaves a short warm-up out."""
    runs: dict[tuple[str, str, int], list[AcceleratorEvent]] = defaultdict(list)
    widest = max(map(_tokens, graphs))
    for graph in (each for each in graphs if _tokens(each) == widest):
        seen: Counter[tuple[str, str]] = Counter()
        for event in graph:
            runs[event.name, event.kind, seen[event.name, event.kind]].append(event)
            seen[event.name, event.kind] += 1
    ops = [_op(backend, events) for events in runs.values()]
    make_names_unique(ops)
    set_shares(ops)
    nodes = [Node(name=op.name, type=op.type) for op in ops]
    return Breakdown("detailed", ops, [partition_of(backend, BACKENDS[backend].scheduled_as, nodes)])


def _op(backend: str, events: Sequence[AcceleratorEvent]) -> Op:
    first, cycles = events[0], [event.cycles for event in events if event.cycles is not None]
    return Op(
        name=first.name or first.kind,
        type=first.kind,
        backend=backend,
        partition=0,
        time_us=median(event.time_us for event in events),
        cycles=median(cycles) if cycles else None,
        details={"weight": first.weight} if first.weight else {},
    )


FORMATS = (
    Format("hexagon-log", "llama.cpp Hexagon profile", lambda s: s.holds(HEXAGON_MARK), _load_hexagon),
    Format("opencl-csv", "llama.cpp OpenCL profile", lambda s: s.holds(OPENCL_MARK), _load_opencl),
    Format(
        "llama-bench",
        "llama-bench output",
        lambda source: source.holds(JSON_MARK) or source.holds(TABLE_MARK),
        _load_bench,
        weakness=1,
    ),
)
