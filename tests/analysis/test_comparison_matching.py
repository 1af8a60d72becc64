import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.analysis.breakdown import set_shares
from opfarm.analysis.comparison.matching import match_ops
from tests.results import op


def pairs(a, b):
    set_shares(a)
    set_shares(b)
    return [(match.a, match.b) for match in match_ops(a, b)]


@pytest.mark.parametrize(
    ("name", "kind", "renamed", "kernel"),
    [
        ("conv1", "Conv", "conv1_token_17", "Conv"),
        ("conv1_token_3", "Conv", "conv1_token_4_token_9", "NhwcFusedConv"),
        ("stem_out", "Conv", "stem_out_bn_nchwc", "Conv"),
        ("fc1", "Gemm", "fused fc1", "FusedGemm"),
        ("fc1", "MatMul", "fc1/MatMulAddFusion/", "Gemm"),
        ("conv1:OpId_17 (cycles)", "Conv", "conv1:OpId_23 (cycles)", "Conv"),
    ],
)
def test_an_op_is_found_under_the_name_that_the_runtime_gave_it(name, kind, renamed, kernel):
    matches = match_ops([op(name, kind), op("other", kind)], [op("other", kind), op(renamed, kernel)])

    assert [(match.a, match.b, match.by) for match in matches] == [(0, 1, "renamed"), (1, 0, "name")]


@pytest.mark.parametrize("name", ["Conv_{}", "/features/features.{}/Conv", "Convolution (NHWC) #{}"])
def test_shapes_tell_which_op_was_inserted_when_the_rest_were_renumbered(name):
    def chain(*widths):
        return [op(name.format(n), "Conv", 10, shape=[width]) for n, width in enumerate(widths)]

    assert pairs(chain(8, 16, 32), chain(8, 99, 16, 32)) == [(0, 0), (1, 2), (2, 3)]
    assert pairs(chain(8, 99, 16, 32), chain(8, 16, 32)) == [(0, 0), (2, 1), (3, 2)]


def test_without_shapes_cost_tells_it():
    def chain(*times):
        return [op(f"Convolution #{n}", "Convolution", time) for n, time in enumerate(times, 1)]

    assert pairs(chain(10, 200, 40), chain(900, 11, 190, 42)) == [(0, 1), (1, 2), (2, 3)]
    assert pairs(chain(10, 200, 40), chain(1, 100, 2000, 400)) == [(0, 1), (1, 2), (2, 3)]


def test_neighbours_tell_it_among_ops_that_look_alike():
    def chain(*kinds):
        return [op(f"{kind}_{n}", kind, 10) for n, kind in enumerate(kinds)]

    old, new = chain("Conv", "Relu", "Add", "Relu"), chain("Relu", "Conv", "Relu", "Add", "Relu")

    assert pairs(old, new) == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_a_delegates_numbers_start_again_in_each_partition():
    def xnnpack(number, time_us, partition):
        return op(f"Convolution #{number}", "Convolution", time_us, partition=partition)

    whole = [xnnpack(1, 10, 0), xnnpack(2, 50, 0), xnnpack(3, 90, 0)]
    split = [xnnpack(1, 10, 0), op("erf.out #1", "erf", 5), xnnpack(1, 50, 2), xnnpack(2, 90, 2)]

    assert pairs(whole, split) == [(0, 0), (1, 2), (2, 3)]
    assert pairs(split, split) == [(n, n) for n in range(4)]


def test_a_name_holds_when_a_neighbour_was_fused_away_and_branches_swapped():
    old = [op("relu1", "Relu", 1), op("relu2", "Relu", 5), op("relu3", "Relu", 9)]

    assert pairs(old, [op("relu3", "Relu", 1), op("relu1", "Relu", 9)]) == [(0, 1), (2, 0)]


def test_runtimes_have_their_own_words_for_a_type():
    old = [op("stem", "Conv", 9), op("head", "Gemm", 1)]

    assert pairs(old, [op("x #1", "Convolution", 9), op("y #1", "FULLY_CONNECTED", 1)]) == [(0, 0), (1, 1)]


def test_one_op_inserted_among_ten_thousand_is_the_only_one_left_over():
    def chain(widths):
        return [op(f"Conv_{n}", "Conv", 10, shape=[width]) for n, width in enumerate(widths)]

    widths = [n % 7 + 1 for n in range(10_000)]
    found = pairs(chain(widths), chain([*widths[:4321], 99, *widths[4321:]]))

    assert found == [(n, n + (n >= 4321)) for n in range(10_000)]


OPS = st.lists(
    st.builds(
        op,
        st.sampled_from(["", "a", "a_1", "a_2", "b #1", "a_token_1"]),
        st.sampled_from(["Conv", "Relu"]),
        st.none() | st.integers(0, 9),
    ),
    max_size=8,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(OPS, OPS)
def test_no_op_is_matched_twice_and_each_matches_itself(a, b):
    found = pairs(a, b)

    assert len({one for one, _ in found}) == len({other for _, other in found}) == len(found)
    assert pairs(a, a) == [(n, n) for n in range(len(a))]
