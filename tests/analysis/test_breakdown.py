from opfarm.analysis.breakdown import fallback_notice, set_shares, splits_graph, spread_over_cycles
from opfarm_protocol.result import Fallback, Op


def ops_of(*times):
    return [Op(name="op", type="Conv", backend="cpu", time_us=time) for time in times]


def test_shares_are_of_measured_time_and_an_unmeasured_op_has_none():
    ops = ops_of(30, None, 10, 0)
    set_shares(ops)
    assert [op.share for op in ops] == [0.75, None, 0.25, 0]


def test_with_no_time_at_all_there_are_no_shares():
    ops = ops_of(0, 0)
    set_shares(ops)
    assert [op.share for op in ops] == [None, None]


def test_time_is_spread_in_proportion_to_cycles():
    assert spread_over_cycles(100, [3000, None, 1000]) == [75, None, 25]


def test_only_what_lies_between_two_partitions_splits_the_graph():
    order = ["cpu", "npu", "cpu", "npu", "cpu"]
    assert [splits_graph(order, position, "npu") for position in (0, 2, 4)] == [False, True, False]


def test_the_warning_names_the_costliest_fallbacks_and_their_total():
    fallbacks = [
        Fallback(
            name=f"op{n}", type="Erf", backend="cpu", time_us=100 * n, share=0.01 * n, splits_graph=n > 5
        )
        for n in range(1, 8)
    ]
    notice = fallback_notice(fallbacks, "qnn-htp")
    assert notice.code == "cpu_fallback"
    assert notice.message.startswith(
        "7 ops ran on cpu instead of qnn-htp: op7 (Erf, 700 µs, 7.0% of op time); op6"
    )
    assert "and 2 more. Together: 2.80 ms, 28.0% of op time. 2 of them lie between" in notice.message
    assert fallback_notice([], "qnn-htp") is None
