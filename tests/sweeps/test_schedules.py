"""Schedules on a real store, with a clock that the test sets."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from opfarm import Farm
from opfarm.store.tables.sweeps import ScheduleRow, SweepRow
from opfarm.sweeps.expansion import planner
from opfarm.sweeps.schedules.timer import fire_due
from tests import networks
from tests.sweeps.nights import Nights, measured, utc

HOUR, DAY = 3600, 86400
FIRST = utc("2026-01-10 01:30")
TEXT = """name: nightly
schedule: {cron: "30 2 * * *", timezone: Europe/Berlin}
models: ["*.onnx"]
devices: rb3
labels: {commit: {file: COMMIT, default: none}}
"""


class Scheduled(Nights):
    def __init__(self, store, folder, first=FIRST):
        super().__init__(store)
        self.file = folder / "nightly.yaml"
        self.file.write_text(TEXT)
        networks.classifier(folder / "net.onnx")
        self.schedules = Farm(store.home).schedules
        self.schedules.add(self.file)
        with store.write() as session:
            session.execute(update(ScheduleRow).values(next_at=first))

    def tick(self, at, *, finish=True):
        """The reports of the sweeps that were running after it."""
        fire_due(self.store, lambda _: at)
        with self.store.read() as session:
            running = session.scalars(select(SweepRow).filter_by(status="running")).all()
        return [self.finish(sweep, measured()) for sweep in running if finish]

    def slots(self):
        return [(slot.at.timestamp(), slot.outcome) for slot in reversed(self.schedules.list()[0].slots)]

    def events(self):
        return [call["details"]["event"] for call in self.webhooks()]


@pytest.fixture
def farm(sqlite_store, tmp_path):
    return Scheduled(sqlite_store, tmp_path)


def test_each_night_reads_the_file_its_models_and_its_labels_afresh(farm, tmp_path):
    assert farm.tick(FIRST - 1) == []
    (first,) = farm.tick(FIRST)
    networks.classifier(tmp_path / "net.onnx", width=16)
    networks.classifier(tmp_path / "new.onnx")
    (tmp_path / "COMMIT").write_text("4f2a91c\n")
    farm.file.write_text(TEXT + "budgets: {latency: 2ms}")

    (second,) = farm.tick(FIRST + DAY)

    assert (first.labels, second.labels) == ({"commit": "none"}, {"commit": "4f2a91c"})
    assert [(cell.model, cell.budgets[0].limit) for cell in second.cells] == [("net", 2000), ("new", 2000)]
    assert [mark.kind for mark in second.cells[0].marks] == ["model", "inputs"]  # It is narrower too.


@pytest.mark.parametrize(
    "slots", [["03-28 01:30", "03-29 01:00", "03-30 00:30"], ["10-24 00:30", "10-25 00:30", "10-26 01:30"]]
)
def test_each_slot_fires_once_across_a_change_of_the_clocks(sqlite_store, tmp_path, slots):
    expected = [utc(f"2026-{slot}") for slot in slots]
    farm = Scheduled(sqlite_store, tmp_path, expected[0])

    ticks = range(int(expected[0]) - HOUR, int(expected[-1]) + 3 * HOUR, HOUR // 2)
    started = [(at, report.slot.timestamp()) for at in ticks for report in farm.tick(at)]

    assert started == [(slot, slot) for slot in expected]


def test_two_ticks_that_both_find_a_slot_due_start_one_sweep(store, tmp_path, monkeypatch):
    farm, both, plan_sweep = Scheduled(store, tmp_path), threading.Barrier(2), planner.plan_sweep
    monkeypatch.setattr(planner, "plan_sweep", lambda *given: (plan_sweep(*given), both.wait(120))[0])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: fire_due(store, lambda _: FIRST + DAY), range(2)))

    assert not both.broken
    assert farm.slots() == [(FIRST, "missed"), (FIRST + DAY, "started")]
    assert len(farm.sweeps.list()) == 1 and farm.events() == ["slot_missed"]


def test_a_clock_that_is_set_back_fires_nothing_again(farm):
    assert [len(farm.tick(at)) for at in (FIRST, FIRST - HOUR, FIRST, FIRST + 1)] == [1, 0, 0, 0]


def test_after_downtime_the_latest_slot_runs_late_and_the_others_are_reported(farm, cli):
    (report,) = farm.tick(FIRST + 2 * DAY + HOUR)

    assert farm.slots() == [(FIRST, "missed"), (FIRST + DAY, "missed"), (FIRST + 2 * DAY, "started")]
    assert [slot.slot.timestamp() for slot in report.missed] == [FIRST, FIRST + DAY]
    assert "did not run 2 times from 2026-01-10 02:30 CET" in farm.webhooks()[0]["text"]
    listing = " ".join(cli("sweep", "schedule").stdout.split())
    assert "did not run at 2026-01-11 02:30 CET. The farm was not running." in listing
    assert farm.tick(FIRST + 2 * DAY + 2 * HOUR) == []


def test_a_slot_past_its_grace_is_missed_rather_than_run_in_the_working_day(farm):
    assert farm.tick(FIRST + 6 * HOUR + 1) == []

    assert (farm.slots(), farm.events()) == ([(FIRST, "missed")], ["slot_missed"])
    assert len(farm.tick(FIRST + DAY)[0].missed) == 1


def test_a_year_of_downtime_is_counted_in_a_few_rows_and_one_call(farm):
    farm.tick(FIRST + 365 * DAY, finish=False)

    slots = farm.schedules.list()[0].slots
    assert sum(slot.count for slot in slots if slot.outcome == "missed") == 365 and len(slots) < 40
    assert [call["details"]["count"] for call in farm.webhooks()] == [365]


@pytest.mark.parametrize(("ends_after_s", "outcome"), [(HOUR, "started"), (7 * HOUR, "missed")])
def test_a_slot_waits_within_its_grace_for_the_sweep_before_it(farm, ends_after_s, outcome):
    farm.tick(FIRST, finish=False)
    assert len(farm.tick(FIRST + DAY)) == 1

    farm.tick(FIRST + DAY + ends_after_s)

    assert farm.slots() == [(FIRST, "started"), (FIRST + DAY, outcome)]
    assert "sweep before it" in farm.schedules.list()[0].slots[0].reason


def test_a_file_that_broke_is_reported_by_line_and_the_next_night_runs(farm):
    farm.file.write_text(TEXT + "backend: cpu\n")
    assert farm.tick(FIRST) == []
    assert farm.events() == ["slot_failed"] and "line 6" in farm.webhooks()[0]["text"]

    farm.file.write_text(TEXT)
    assert "Did you mean 'backends'?" in farm.tick(FIRST + DAY)[0].missed[0].reason


def test_a_schedule_is_changed_by_adding_it_again_and_removed_by_name(farm, cli):
    farm.tick(FIRST)

    changed = cli.json("sweep", "schedule", farm.file, "--cron", "@weekly", "--grace", "1h", "--label", "a=b")
    assert (changed["cron"], changed["timezone"], changed["grace_s"]) == ("0 0 * * 0", "Europe/Berlin", 3600)
    assert changed["slots"][-1]["outcome"] == "started" and len(cli.json("sweep", "schedule")) == 1

    assert "'nightly'?" in cli("sweep", "schedule", "--remove", "nighty", code=2).stderr
    cli("sweep", "schedule", "--remove", "nightly")
    assert cli.json("sweep", "schedule") == [] and len(cli.json("sweep", "list")) == 1


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ("models: net.onnx", (), "--cron"),
        ("models: net.onnx", ("--cron", "@daily", "--timezone", "Berlin"), "Europe/Berlin"),
        ("models: net.onnx", ("--cron", "@daily", "--grace", "1s"), "out of range"),
        ("models: net.onnx\nschedule: '@daily'\nexclude: {model: net}", (), "nothing to run"),
        (TEXT, (), "already runs"),
    ],
)
def test_a_schedule_that_could_never_work_is_refused(farm, cli, tmp_path, text, arguments, words):
    (tmp_path / "other.yaml").write_text(text)

    assert words in cli("sweep", "schedule", tmp_path / "other.yaml", *arguments, code=2).stderr
    assert len(farm.schedules.list()) == 1
