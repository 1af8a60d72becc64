"""One call that checks the device, runs rounds and brings their files, on each kind of shell."""

import shlex
from unittest import mock

import pytest

from opfarm.analysis.conditions import Sample
from opfarm.execution.context import Journal
from opfarm.execution.readiness import Readiness
from opfarm.execution.transcript import INLINE_BYTES
from tests.agent import sensors
from tests.agent.test_supervisor import Attempt
from tests.agent.test_supervisor import attempt as attempt
from tests.simulation import spec_of

COOL = sensors.THERMAL_SERVICE.format(status=0, ready="true")
DUMPSYS = '#!/bin/sh\necho "$1" >>"$0.log"; cat "${0%/bin/*}/dumps/$1"'
PHONE = sensors.BOARD | {
    "bin/dumpsys": DUMPSYS,
    "dumps/thermalservice": COOL,
    "dumps/battery": sensors.BATTERY_SERVICE,
    "dumps/deviceidle": "true",
}


def limits_for(attempt, files):
    """The sources and the check, as the host makes them from its first survey."""
    sensors.install(attempt.device, attempt.work, files)
    journal = Journal(sensors=Sample(attempt("survey")).sensors())
    readiness = Readiness(None, mock.Mock(journal=journal), spec_of(max_wait_s=9), local=False)
    return {"sources": " ".join(journal.sensors.sources()), "check": readiness.check()}


def set_constant(attempt, name, value):
    attempt.device.shell(f"sed -i 's/^{name}=.*/{name}={value}/' {attempt.work}/supervisor.sh")


def lengthen(attempt, *constants):
    """So that no test depends on how long something takes."""
    for name in constants:
        set_constant(attempt, name, 99999)


def was_room_checked(attempt, name):
    return len(attempt.read(f"attempts/a1/control/{name}/room")) >= 8192


def test_rounds_follow_each_other_until_one_fails_and_none_runs_twice(attempt):
    script = 'echo "${PWD##*/}" >>../order; [ "${PWD##*/}" != c ]'

    for _ in range(2):
        played = attempt.play("a b c d", script).rounds

        assert [each.exited_well for each in played] == [True, True, False]
    assert attempt.read("attempts/a1/rounds/order").split() == ["a", "b", "c"]
    assert was_room_checked(attempt, "c")


@pytest.mark.parametrize(("ending", "order"), [("true", ["a", "b", "last"]), ("false", ["a"])])
def test_rounds_of_another_script_follow_only_a_success(attempt, ending, order):
    alike = ["a b", 300, f'echo "${{PWD##*/}}" >>../order; {ending}', "", "", ""]

    attempt("play", "@@", 0, *alike, "c", 300, "echo last >>../order", "", "", "")

    assert attempt.read("attempts/a1/rounds/order").split() == order


def test_an_old_series_starts_no_further_round_and_the_next_call_goes_on(attempt):
    set_constant(attempt, "SERIES_S", 1)
    script = 'echo "${PWD##*/}" >>../order; sleep 1'

    assert len(attempt.play("a b", script).rounds) == 1

    assert was_room_checked(attempt, "a")
    assert attempt.play("b", script).rounds[0].exited_well
    assert attempt.read("attempts/a1/rounds/order").split() == ["a", "b"]


@pytest.mark.parametrize(("script", "free_bytes"), [("true", None), ("cat /dev/zero >../filler; true", 0)])
def test_a_series_ends_by_telling_of_a_full_disk(attempt, script, free_bytes):
    small = Attempt(attempt.device, f"{attempt.device.small_dir}/work")
    attempt.device.shell(f"mkdir {small.work} && cp {attempt.work}/supervisor.sh {small.work}")
    try:
        small("open")
        (played,) = small.play("a", script).rounds
    finally:
        attempt.device.shell(f"rm -r {small.work}")

    assert played.listing().free_bytes == free_bytes


def test_nothing_is_launched_on_a_wrong_assumption(attempt):
    opened = ["assuming", attempt("open"), "open"]

    assert attempt.run(*opened, "assuming", "tree", "pin 1 tree", "launch", "r", 5, "true").returncode == 92
    assert attempt.device.shell(f"ls {attempt.work}/attempts/a1/rounds") == ""
    assert attempt(*opened, "assuming", "", "pin 1 tree", "launch", "r", 5, "true") == "launched"


@pytest.mark.parametrize("names", ["likely next", "other likely"])
def test_a_series_runs_whether_or_not_it_starts_with_the_round_that_open_expected(attempt, names):
    attempt("open", "likely")
    assert [each.exited_well for each in attempt.play(names, "true").rounds] == [True, True]


@pytest.mark.parametrize("attempt", ["dropbear_board", "phone"], indirect=True)
def test_the_last_attempt_is_gone_before_the_next_ones_runner_starts(attempt):
    boot, following = attempt("open"), Attempt(attempt.device, attempt.work, token=6, name="a2")
    real = attempt.device.shell("command -v rm").strip()
    sensors.install(attempt.device, attempt.work, {"bin/rm": f'#!/bin/sh\nsleep 0.3; exec {real} "$@"'})

    following("assuming", boot, "open", "play", "@@", 0, "r", 300, "ls ../../..", "", "", "")

    assert following.read("attempts/a2/rounds/r/log.txt") == "a2\n"


def test_a_spool_and_the_conditions_arrive_as_they_were_written(attempt):
    text = r" -n  a\tb * $x é "
    write = f"printf '%s\\n\\n' '{text}' >>records.jsonl; printf %s '{text}' >>records.jsonl"

    (played,) = attempt.play("r", f"{write}; sleep 0.6; {write}; printf '%s\\n' '{text}' >conditions").rounds

    assert played.spool.content().decode() == attempt.read("attempts/a1/rounds/r/records.jsonl")
    assert played.spool.content().decode().count(text) == 4
    assert played.listing().files["conditions"].decode() == f"{text}\n"


def test_the_launcher_hears_a_round_while_it_runs_and_nothing_outlives_a_watched_one(attempt):
    heard, watchdog = f"{attempt.work}/heard", f"{attempt.work}/attempts/a1/control/r/watchdog"
    script = (
        f"echo live >>records.jsonl; until grep -qx live {heard} && [ -s {watchdog} ]; do sleep 0.1; done"
    )
    play = shlex.join(["sh", *attempt.words, "play", "@@", "0", "r", "60", script, "", "", ""])

    attempt.device.shell(f"{play} >{heard}")

    assert '"code":0' in attempt.read("heard")
    attempt.device.wait_until_idle()


def test_a_round_that_the_host_has_heard_of_is_never_launched_again(attempt):
    (played,) = attempt.play("a b", "echo ran >../../ran", lines=1).rounds

    assert played.has_ended and not played.spool.records and attempt.read("attempts/a1/ran") == ""


def test_small_files_come_along_and_the_others_are_named(attempt):
    long = f"yes x 2>/dev/null | head -c {INLINE_BYTES + 1} >long"
    odd = r"echo >'a\nb'; echo >.hidden; ln -s /etc/passwd link"
    (played,) = attempt.play("r", rf"mkdir out; echo >out/a; printf 'a\0b' >short; {long}; {odd}").rounds

    after = played.listing()

    named = dict.fromkeys(["long", "out/a", r"a\nb", ".hidden"])
    assert after.files == {"short": b"a\0b", "log.txt": b"", **named}
    assert after.boot == after.began_in_boot == attempt("open")
    assert after.runner_pid == attempt.pid("runner")


def test_no_round_starts_while_any_of_the_hosts_limits_is_broken(attempt):
    limits = limits_for(attempt, PHONE)
    for path, broken in [
        (f"{sensors.ZONE}/temp", 70001),
        (f"{sensors.COOLER}/cur_state", 1),
        (f"{sensors.POLICY}/scaling_max_freq", 1900000),
        ("dumps/thermalservice", COOL.replace("Status: 0", "Status: 1")),
        ("dumps/thermalservice", COOL.replace("39.1", "70.5")),
        ("dumps/battery", sensors.BATTERY_SERVICE.replace("64", "19")),
    ]:
        sensors.install(attempt.device, attempt.work, {path: broken})
        attempt("survey")

        transcript = attempt.play("r", "true", **limits)

        assert (transcript.rounds, transcript.refusal) == ([], "unready"), broken
        sensors.install(attempt.device, attempt.work, {path: PHONE[path]})
    attempt("survey")
    heat = f"echo 81000 >{attempt.work}/sysroot/{sensors.ZONE}/temp"

    transcript = attempt.play("a b", heat, **limits)

    assert (len(transcript.rounds), transcript.refusal) == (1, "unready")
    assert Sample(transcript.rounds[0].survey).battery().percent == 64


def test_a_dump_from_the_end_of_one_round_serves_the_next(attempt):
    limits = limits_for(attempt, PHONE)
    lengthen(attempt, "JUST_NOW_CS", "SLOW_READINGS_LAST_IN_A_JOB_CS")
    set_constant(attempt, "SLOW_READINGS_LAST_CS", 0)
    log = f"{attempt.work}/sysroot/bin/dumpsys.log"

    attempt.play("a b c", f"echo runner >>{log}", **limits)

    assert attempt.device.shell(f"cat {log}").split()[3:] == ["runner", "thermalservice"] * 3


def test_the_battery_and_the_screen_are_read_before_a_job_and_again_in_a_long_one(attempt):
    limits = limits_for(attempt, PHONE)
    lengthen(attempt, "JUST_NOW_CS", "SLOW_READINGS_LAST_IN_A_JOB_CS")
    set_constant(attempt, "SLOW_READINGS_LAST_CS", 0)
    drain = f"sed -i 's/level: 64/level: 5/' {attempt.work}/sysroot/dumps/battery"
    assert len(attempt.play("a b", drain, **limits).rounds) == 2

    assert attempt.other(token=6, name="a2").play("a", "true", **limits).refusal == "unready"

    limits_for(long := attempt.other(token=7, name="a3"), PHONE)
    set_constant(attempt, "SLOW_READINGS_LAST_IN_A_JOB_CS", 0)
    transcript = long.play("a b", drain, **limits)
    assert (len(transcript.rounds), transcript.refusal) == (1, "unready")


@pytest.mark.parametrize(("lasts_s", "others", "load"), [(0.3, 10, 0.1), (0.3, 20, None), (0, 10, None)])
def test_a_device_that_was_idle_beside_a_long_round_needs_no_rest(attempt, lasts_s, others, load):
    """Its stand-in for /proc/stat moves only during the round, so a rest gives no reading."""
    sensors.install(attempt.device, attempt.work, {"proc/stat": "cpu  4294967000 0 0 4294967000 0 0 0 0 0 0"})
    after = f"cpu  {4294967000 + 1000 * others + 500} 0 0 {4294967000 + 1000 * (100 - others) - 500} 0 0 0 0"
    lengthen(attempt, "JUST_NOW_CS", *([] if lasts_s else ["SHORTEST_ROUND_CS"]))

    attempt.play("r", f"sleep {lasts_s}; echo '{after}' >{attempt.work}/sysroot/proc/stat")

    assert Sample(attempt("survey", 15, 0)).idle_load() == load


def test_a_rest_reads_the_load_and_a_busy_device_starts_no_round(attempt):
    nap = f'#!/bin/sh\necho >>"$0.log"; echo "cpu  60 0 0 40 0 0 0 0" >{attempt.work}/sysroot/proc/stat'
    sensors.install(attempt.device, attempt.work, {"proc/stat": "cpu  0 0 0 0 0 0 0 0", "bin/sleep": nap})

    assert Sample(attempt("survey", 15, 0)).idle_load() == 0.6
    assert attempt.play("r", "true", check="15 99999 load 0 30").refusal == "unready"
    assert attempt.read("sysroot/bin/sleep.log") == "\n"
