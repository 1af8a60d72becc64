"""The giving of turns on each kind of shell. The sides are scripts that speak the runners' protocol."""

import pytest

from opfarm.execution.supervisor import runner_script, shared_script
from opfarm.runtimes.rounds import Command
from tests.agent.test_supervisor import attempt as attempt
from tests.lab.machine import wait_until

SPEAKING = """
exec 5<"$OPFARM_TURNS"
rest() { echo "$OPFARM_SIDE $1 $$ 0" >&6 || exit 1; until read -r _ <&5; do :; done; }
turn() { rest waiting; echo "$OPFARM_SIDE" >>../order; }
"""
ENDLESS = "while :; do turn; sleep 0.05; done"


def share(attempt, *bodies, timeout_s=300):
    scripts = [runner_script(Command(["sh", "-c", SPEAKING + body])) for body in bodies]
    assert attempt("launch", "r", timeout_s, shared_script(scripts)) == "launched"


def order(attempt):
    return "".join(attempt.read("attempts/a1/rounds/order").split())


def test_sides_take_turns_and_one_that_crashes_or_finishes_early_holds_up_nobody(attempt):
    first_is_stopped = "read -r pid <../pid; until grep -q 'State:.T' /proc/$pid/status; do :; done"
    share(
        attempt,
        "echo $$ >../pid; turn; turn; turn; turn; rest finished",
        f"turn; {first_is_stopped}; turn; kill -SEGV $$",
        "turn; rest finished; echo 2 >>../order",
        "exit 3",
    )

    assert attempt.follow()[-1]["code"] == 0
    assert order(attempt) == "012" + "01" + "0" + "0" + "2"
    assert [attempt.follow(f"r+{side}")[-1]["code"] % 128 for side in range(4)] == [0, 11, 0, 3]
    attempt.device.wait_until_idle()


def test_a_side_that_hangs_ends_with_the_others_at_the_deadline(attempt):
    share(attempt, ENDLESS, "turn; sleep 300", timeout_s=1)

    assert attempt.follow()[-1]["reason"] == "timeout"
    attempt.device.wait_until_idle()


def test_an_adopter_finds_the_turns_going_on_and_only_it_can_stop_them(attempt):
    share(attempt, ENDLESS, ENDLESS)
    wait_until(lambda: "0101" in order(attempt), "turns")
    rival, adopter = attempt.other(scope="another-farm", name="b1"), attempt.other(token=6)
    attempt.device.shell(f"kill -9 {attempt.pid('supervisor')}")

    assert attempt.run("stop").returncode == 90
    assert rival.launch("true") == "busy"
    taken = len(order(attempt))
    wait_until(lambda: len(order(attempt)) > taken, "more turns")
    adopter("stop")
    attempt.device.wait_until_idle()


@pytest.mark.parametrize("victim", ["the round's script", "the giver of turns"])
def test_no_stopped_side_outlives_the_shells_that_would_wake_it(attempt, victim):
    share(attempt, ENDLESS, ENDLESS)
    wait_until(lambda: "0101" in order(attempt), "turns")
    pid = attempt.pid("runner")
    if victim == "the giver of turns":  # Of the script's grandchildren, it alone has no child.
        stats = [line.split() for line in attempt.device.run("cat /proc/[0-9]*/stat").stdout.splitlines()]
        children = {stat[0] for stat in stats if stat[3] == pid}
        (pid,) = {stat[0] for stat in stats if stat[3] in children} - {stat[3] for stat in stats}

    attempt.device.shell(f"kill -9 {pid}")

    assert attempt.follow()[-1]["code"] != 0
    attempt.device.wait_until_idle()
