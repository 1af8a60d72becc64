"""Whether a round was pinned, by the runner or by taskset, and what is said when it was not."""

import pytest

from opfarm.execution.collation import caveats_of
from opfarm.execution.context import Account
from opfarm.execution.pinning import pinning_failure
from opfarm.execution.round_failure import RoundEnding
from opfarm_protocol.conditions import Method, RoundInfo
from opfarm_protocol.records import KINDS
from opfarm_protocol.spec import JobSpec

HELLO = {"kind": "hello", "protocol": 1, "program": "runner"}


def failure(said, unpinned, writes_records=True):
    records = [KINDS[each["kind"]](source="runner", seq=seq, **each) for seq, each in enumerate(said)]
    exited = KINDS["exit"](
        source="supervisor", seq=1, kind="exit", code=0, reason="exited", unpinned=unpinned
    )
    return pinning_failure([7], RoundEnding([*records, exited], writes_records, rebooted=False))


@pytest.mark.parametrize(("said", "unpinned"), [([HELLO, {"kind": "pinned"}], "absent"), ([HELLO], None)])
def test_either_the_runner_or_taskset_may_pin(said, unpinned):
    assert failure(said, unpinned) is None


def test_a_runner_that_could_not_start_is_not_blamed_on_pinning():
    assert failure([], "absent") is None


def test_taskset_is_advised_only_for_a_program_that_needs_it():
    for error in (failure([HELLO], "absent"), failure([], "absent", writes_records=False)):
        assert "Install taskset" in error.hint
    paused = failure([HELLO, {"kind": "error", "stage": "cpus", "message": "Invalid argument"}], "absent")
    assert "Cannot pin to CPU 7" in paused.message and "paused" in paused.message
    assert "taskset" not in paused.message + paused.hint


def test_a_runner_that_left_its_cluster_is_told_of():
    rounds = [RoundInfo(number=1, ran_on_cpus=[4, 7]), RoundInfo(number=2, ran_on_cpus=[0], counted=False)]
    account = Account(method=Method(stopped="rounds", cpus=[7]), rounds=rounds, conditions=[], sustained=[])

    (notice,) = caveats_of(JobSpec.model_construct(), account)

    assert notice.code == "left_cluster" and "pinned to CPU 7, but ran on CPU 4 " in notice.message
