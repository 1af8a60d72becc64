"""Comparisons whose sides take turns, with real runners, and what is made of their turns."""

import json

import pytest

from opfarm.analysis.latency import turn_medians
from opfarm.execution import held_device
from opfarm.execution.side import TimedRound
from opfarm.execution.supervisor import shared_script
from opfarm.execution.turns import judge_together
from opfarm.scheduling.request import RunRequest
from opfarm_protocol.conditions import RoundInfo
from tests.agent import sensors
from tests.execution.test_measuring import add as add
from tests.execution.test_measuring import submit_pair
from tests.lab.machine import wait_until
from tests.user import artifact, codes

BRIEF = {"rounds": 1, "warmup": 1, "level": "off"}


def test_a_native_and_a_python_runner_take_turns_and_shared_throttling_discards_nothing(
    cli, add, model, local_device
):
    add(local_device, sensors.BOARD | {"bin/dumpsys": sensors.dumpsys("shared-round-1")})
    sides = [
        RunRequest(model, runner=kind, iterations=8, threads=1, **BRIEF) for kind in ("native", "python")
    ]

    result = cli.json("job", "wait", submit_pair(cli, *sides))

    for side in (result, result["baseline"]["measurements"]):
        (done,) = side["rounds"]
        assert (done["turns"], done["throttled"], done["counted"]) == (8, True, True)
        assert (side["method"]["interleaving"], side["latency_us"]["count"]) == ("turns", 8)
        assert side["outputs"] and side["load_us"]["cold"] and side["peak_memory_bytes"]
    assert result["rounds"][0]["ratio"] > 0
    assert "throttled_together" in codes(result) and "whole_rounds" not in codes(result)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("kill -9 $own_pid", "may not fit"), ("unset OPFARM_TURNS", "too old to take turns")],
)
def test_a_side_that_cannot_take_turns_gets_whole_rounds_and_the_result_says_why(
    cli, add, model, local_device, monkeypatch, fault, reason
):
    add(local_device, sensors.BOARD)
    monkeypatch.setattr(held_device, "shared_script", lambda s: shared_script([s[0], f"{fault}\n{s[1]}"]))

    result = cli.json("job", "wait", submit_pair(cli, *[RunRequest(model, iterations=3, **BRIEF)] * 2))

    assert (result["method"]["interleaving"], result["rounds"][0]["turns"]) == ("rounds", None)
    assert [reason in each["message"] for each in result["warnings"] if each["code"] == "whole_rounds"] == [
        True
    ]


@pytest.mark.parametrize("ending", ["crash", "cancel"])
def test_a_pair_that_is_cut_short_on_a_phone_keeps_its_records_and_leaves_nothing(
    cli, add, model, phone, ending
):
    attempt = f"{add(phone, sensors.BOARD)}/attempts/*"
    # Each gets a turn of 10 ms at once, and only the baseline would never end.
    counts = (10**7 if ending == "cancel" else 20, 10**7)
    job = submit_pair(cli, *(RunRequest(model, iterations=count, **BRIEF) for count in counts))
    waiting = cli.start("job", "wait", job, "--json")
    wait_until(lambda: '"turn"' in phone.run(f"cat {attempt}/rounds/*+1/records.jsonl").stdout, "a turn")

    if ending == "cancel":
        cli("job", "cancel", job)
    else:
        phone.shell(f"kill -SEGV $(cut -d: -f1 {attempt}/control/*+1/runner)")

    result = json.loads(waiting.communicate()[0])
    assert result["status"] == {"cancel": "cancelled", "crash": "failed"}[ending]
    assert ending == "cancel" or "The baseline: The runner crashed with SIGSEGV" in result["error"]["message"]
    assert '"turn":1' in artifact(result, "baseline/round-1/records.jsonl").read_text()
    phone.wait_until_idle()


def judged(*sides):
    rounds = [TimedRound(RoundInfo(number=1, flags=flags), 0, list(turns)) for turns, flags in sides]
    judge_together(rounds)
    return [done.info for done in rounds]


def test_a_drift_spoils_a_pair_only_if_one_side_had_it_alone():
    rising, level = [100, 101, 102, 130, 131, 132, 160, 161, 162], [100] * 9

    slower, faster, baseline = judged(
        *(([work * time for time in rising], ["drifting"]) for work in (1.05, 0.5, 1))
    )
    assert [slower.ratio, faster.ratio, baseline.ratio] == [pytest.approx(1.05), pytest.approx(0.5), None]
    assert slower.flags == faster.flags == baseline.flags == []
    assert [info.flags for info in judged((level, []), (rising, ["drifting"]))] == [["partner"], ["drifting"]]


def test_an_interrupted_inference_does_not_decide_a_turn_but_a_model_that_is_mostly_slow_is_slow():
    assert turn_medians([[10, 11, 12, 10, 10], [10, 40, 50], [30, 90]]) == [10, 10, 30]
    assert turn_medians([[10, 40, 41], [10, 42, 43]]) == [40, 42]
