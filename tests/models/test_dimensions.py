import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.models.description import InputSlot
from opfarm.models.dimensions import Formula, empty_output_notices, settle_dims
from opfarm_protocol.result import OutputCheck

TOTAL = "past_sequence_length + 1"
DECODER = [InputSlot("mask", "int64", (1, TOTAL)), InputSlot("key", "float32", (1, "past_sequence_length"))]
quick = settings(derandomize=True, deadline=None, max_examples=100)
sizes = st.integers(0, 5000)


@pytest.mark.parametrize(
    ("dims", "shapes", "past", "total"),
    [
        ({"past_sequence_length": 16}, {}, 16, 17),
        ({"past_sequence_length": 0}, {}, 0, 1),
        ({}, {"key": (1, 8)}, 8, 9),
        ({}, {"mask": (1, 9)}, 8, 9),
        ({TOTAL: 5}, {}, 4, 5),
        ({TOTAL: 5, "past_sequence_length": 9}, {}, 9, 5),
    ],
)
def test_a_formula_and_its_term_follow_each_other_unless_both_are_set(dims, shapes, past, total):
    assert settle_dims(DECODER, dims, shapes) == ({TOTAL: total, "past_sequence_length": past}, [])


def test_only_the_term_is_said_to_be_defaulted():
    found, (notice,) = settle_dims(DECODER, {}, {})
    assert found == {TOTAL: 2, "past_sequence_length": 1} and TOTAL not in notice.message


def test_a_term_that_is_no_dimension_itself_can_be_set():
    assert settle_dims(DECODER[:1], {"past_sequence_length": 3}, {}) == ({TOTAL: 4}, [])


@pytest.mark.parametrize("name", ["batch-size", "n - 9", "n / 0", "n ** 99", "exit(n)", "n.real", "n:0"])
def test_a_name_that_gives_no_size_is_a_plain_dimension(name):
    found, (notice,) = settle_dims([InputSlot("x", "float32", ("n", name))], {"n": 4}, {})
    assert found == {"n": 4, name: 1} and name in notice.message


def test_a_dimension_of_0_is_warned_of_only_if_it_empties_an_output():
    full, empty = (OutputCheck(name=f"y{size}", dtype="float32", shape=[size, 4]) for size in (3, 0))

    (notice,) = empty_output_notices({"n": 0, "m": 2}, [], [full, empty])

    assert notice.code == "empty_output" and "(n=0) left the output 'y0' empty" in notice.message
    assert empty_output_notices({"n": 0}, [], [full]) == empty_output_notices({"n": 1}, [], [empty]) == []


@quick
@given(sizes, sizes, st.integers(1, 9))
def test_formulas_are_exact(a, b, k):
    expected = {
        f"{k}*a + b": k * a + b,
        f"(a + b) // {k}": (a + b) // k,
        f"floor(a/{k} - 1/{k}) + 1": (a - 1) // k + 1,
        f"ceiling(a/{k})": (a + k - 1) // k,
        f"Max(a, b) - Mod(a, {k})": max(a, b) - a % k,
    }
    assert {name: Formula(name).size({"a": a, "b": b}) for name in expected} == expected
    assert Formula(f"{k}*a + b").solve(k * a + b, {"b": b}) == {"a": a}


@quick
@given(st.text() | st.lists(st.sampled_from([*"n()+-*/%,07 ", "max(", "floor("])).map("".join), sizes)
def test_any_name_gives_a_size_or_none(name, n):
    formula = Formula(name)
    assert (formula.size({"n": n}) or 0) >= 0
    assert not (solved := formula.solve(n, {})) or formula.size(solved) == n
