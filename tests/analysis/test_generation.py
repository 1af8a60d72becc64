"""A generation's figures from records, and its ops by phase."""

import pytest

from opfarm.analysis.breakdown import Breakdown, partition_of
from opfarm.analysis.generation import by_phase, join_phases, parting_token, summarize_generation
from opfarm_protocol.base import Notice
from opfarm_protocol.metrics import METRICS
from opfarm_protocol.records import Generated
from opfarm_protocol.result import Fallback, Generation, Measurements, Op, RuntimeInfo


def record(prefill_ms, decode_ms, phase="timed", tokens=(5, 6, 7)):
    times = {"prefill_ns": prefill_ms * 10**6, "decode_ns": decode_ms * 10**6}
    return Generated(source="runner", seq=0, kind="generation", phase=phase, tokens=tokens, **times)


def test_each_process_counts_once_and_the_warm_up_never():
    rounds = [[record(9000, 9000, "warmup"), record(200, 40)], [record(100, 20)] * 9, [record(250, 50)]]

    generation, notices = summarize_generation(rounds, prompt=100, decode=2, depth=0)

    figures = generation.first_token_us, generation.prefill_tokens_per_s, generation.decode_tokens_per_s
    assert [figure.median for figure in figures] == pytest.approx([200_000, 500, 50])
    assert all(figure.ci95[0] < figure.median < figure.ci95[1] for figure in figures) and not notices
    assert summarize_generation(rounds[:2], prompt=100, decode=2, depth=0)[0].first_token_us.ci95 is None


def test_ids_that_vary_between_runs_are_reported():
    rounds = [[record(1, 1)], [record(1, 1, tokens=(5, 6, 8))]]

    generation, (notice,) = summarize_generation(rounds, prompt=1, decode=2, depth=0)

    assert generation.tokens == [5, 6, 7] and "in 1 of 2 generations, from token 2 on" in notice.message


def test_sides_part_only_where_they_had_as_many_ids_before():
    a = Generation(prompt_tokens=8, depth=0, tokens=[1, 2, 3])

    assert parting_token(a, Generation(prompt_tokens=4, depth=4, tokens=[1, 2, 4, 5])) == 2
    assert parting_token(a, Generation(prompt_tokens=8, depth=0, tokens=[1, 2])) is None
    assert parting_token(a, Generation(prompt_tokens=8, depth=16, tokens=[9])) is None


def test_each_phase_keeps_its_own_placement():
    def ran_on(backend, **more):
        op = Op(name="mm", type="MatMul", backend=backend, partition=0, share=1)
        return Breakdown(ops=[op], partitions=[partition_of(backend, backend, [])], **more)

    fell = Fallback(name="mm", type="MatMul", backend="cpu", partition=0)
    decode = ran_on("cpu", fallbacks=[fell], warnings=[Notice(code="cpu_fallback", message="It fell.")])

    joined = join_phases({"prefill": ran_on("npu"), "decode": decode})

    assert [(op.label, op.partition) for op in joined.ops] == [("prefill: mm", 0), ("decode: mm", 1)]
    assert [notice.message for notice in joined.warnings] == ["In decode: It fell."]
    lists = {name: getattr(joined, name) for name in ("ops", "partitions", "fallbacks")}
    measured = Measurements(runtime=RuntimeInfo(name="any"), **lists)
    prefill, decode = by_phase(measured).values()
    assert not prefill.fallbacks and decode.partitions[decode.fallbacks[0].partition].backend == "cpu"
    blamed = {
        key: METRICS[key].ops_of(measured)[0].phase for key in ("first_token", "latency", "decode_rate")
    }
    assert blamed == {"first_token": "prefill", "latency": "decode", "decode_rate": "decode"}
