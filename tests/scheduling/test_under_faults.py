from contextlib import closing

import pytest

from tests.lab.chaos import FAULTS, run_with_faults, witness
from tests.lab.machine import wait_until
from tests.lab.phone import Phone


def test_every_job_ends_once_and_no_runners_overlap_whatever_fails(tmp_path):
    outcome = run_with_faults(tmp_path, seed=1, jobs=20)

    assert outcome.violations == []
    assert outcome.faults.keys() == FAULTS.keys()
    assert outcome.statuses == {"succeeded": 20}, outcome.errors
    assert outcome.adoptions >= 2 and outcome.retries >= 1 and outcome.runners >= 3 * 20


@pytest.fixture
def phone(tmp_path):
    with closing(Phone(tmp_path)) as own:
        yield own


def test_the_devices_record_shows_two_runners_at_once(phone):
    record = witness.Witness(phone, b"#!/bin/sh\n")
    phone.shell("cat > witness.sh; mkdir -p work/attempts/a/1 work/attempts/b/1", witness.SCRIPT.encode())
    start = "cd work/attempts/{}/1 && sh ../../../../witness.sh 9>/dev/null &"
    with record.holding() as held:
        for attempt in "ab":
            phone.shell(start.format(attempt))
            wait_until(lambda attempt=attempt: held() == attempt, "a runner")
    phone.wait_until_idle()
    assert record.violations() == [f"overlap {phone.home}/work/attempts/b/1 ×1"]
