import pytest

from opfarm.analysis.coverage import coverage_notices
from opfarm_protocol.result import Phase
from tests.results import op, result


@pytest.mark.parametrize(
    ("latency_us", "op_times_us", "warned"),
    [(8200, [40, 20], True), (8200, [4200], False), (80, [2, 3], False), (9000, [2] * 500, False)],
    ids=["launches", "most of it", "tiny model", "many tiny ops"],
)
def test_a_gap_is_told_only_if_no_profiler_explains_it(latency_us, op_times_us, warned):
    ops = [op(f"op{number}", "Add", time_us) for number, time_us in enumerate(op_times_us)]
    assert bool(coverage_notices(result((latency_us,) * 3, ops))) == warned


def test_ops_are_held_against_the_fastest_inference_of_their_own_pass():
    assert not coverage_notices(result((9000,) * 3, [op("a", "Add", 2000)]), [50_000, 2100, 9000])


def test_cycles_count_with_their_partitions_time_or_are_not_judged():
    ops = [op("conv", "Conv", cycles=7000, partition=1), op("edge", "QuantizeLinear", 10, partition=0)]
    measured = result((9000,) * 3, ops)
    assert not coverage_notices(measured)
    measured.phases = [Phase(name="execute", partition=1, time_us=8000)]
    assert not coverage_notices(measured)
    measured.phases = [Phase(name="execute", partition=1, time_us=900)]
    assert coverage_notices(measured)
