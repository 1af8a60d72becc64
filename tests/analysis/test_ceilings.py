"""How clock ceilings, and changes in them, are told."""

import pytest

from opfarm.analysis.ceilings import ceiling_change, describe_ceilings
from opfarm_protocol.conditions import ClockCeiling, Method


def method(little_khz, prime_khz, cpus=None):
    ceilings = [
        ClockCeiling(cpus=[0, 1, 2, 3], ceiling_khz=little_khz, max_khz=1_785_600),
        ClockCeiling(cpus=[7], ceiling_khz=prime_khz, max_khz=2_995_200),
    ]
    return Method(stopped="rounds", cpus=cpus, ceilings=ceilings)


FREE = method(1_785_600, 2_995_200)


def test_a_change_of_ceiling_names_the_cpus_and_both_clocks():
    assert ceiling_change(FREE, method(1_363_200, 1_843_200)) == (
        "The clock ceiling went from 1.79 to 1.36 GHz on CPUs 0-3, and from 3.00 to 1.84 GHz on CPU 7."
    )


@pytest.mark.parametrize(
    "other",
    [None, Method(stopped="rounds"), method(1_785_000, 2_995_200), method(1_785_600, 1_843_200, cpus=[0, 1])],
)
def test_a_ceiling_that_is_unknown_rounded_or_of_unused_cpus_has_not_changed(other):
    assert ceiling_change(FREE, other) is None
    assert ceiling_change(other, FREE) is None


def test_equal_ceilings_are_told_once():
    ceilings = [ClockCeiling(cpus=[cpu], ceiling_khz=2_000_000, max_khz=4_000_000) for cpu in (0, 1, 2, 5)]
    assert describe_ceilings(ceilings) == "2.00 of 4.00 GHz on CPUs 0-2,5"
