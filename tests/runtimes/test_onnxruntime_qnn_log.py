from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.runtimes.onnxruntime.qnn_log import read_compose_times, read_refusals
from tests.fixtures.onnxruntime.recorded import FOLDER

LOG = (FOLDER / "compiled.log").read_text()


def test_only_refused_nodes_have_a_reason():
    refusals = read_refusals(LOG)
    assert refusals.keys() == {"x_QuantizeLinear", "odd_one", "y_DequantizeLinear"}
    assert refusals["odd_one"].startswith("Operators of type `Hardmax` are not supported by QNN EP. Hardmax")


def test_unnamed_nodes_are_told_apart_by_index():
    assert read_refusals((FOLDER / "unnamed.log").read_text()).keys() == {"Hardmax_1", "Hardmax_3"}


def test_compose_time_is_the_gap_between_two_lines():
    log = (
        "2026-01-01 23:59:59.999000123 [V:onnxruntime:, qnn_model.cc:269] ComposeGraph Graph name: a\n"
        "2026-01-02 00:00:00.001500456 [V:onnxruntime:, qnn_model.cc:376] GetGraphInfoFromModel completed.\n"
    )
    assert read_compose_times(log) == [2500]
    assert len(read_compose_times(LOG)) == 2


def test_a_log_without_timestamps_gives_no_compose_time():
    assert read_compose_times("ComposeGraph Graph name: a\nGetGraphInfoFromModel completed.\n") == []


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, len(LOG)))
def test_a_cut_log_blames_no_node_that_passed(end):
    assert read_refusals(LOG[:end]).keys() <= read_refusals(LOG).keys()
