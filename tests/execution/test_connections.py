"""Real jobs, one after another, as a worker runs them."""

import threading
from dataclasses import replace
from unittest import mock

import pytest

from opfarm.analysis.conditions import Sensors
from opfarm.errors import DatabaseFailure
from opfarm.execution import connections, pacing
from opfarm.execution.connections import Connections
from opfarm.execution.context import Journal, Pause
from opfarm.execution.round_files import RoundFiles
from opfarm.execution.supervisor import Supervisor
from opfarm.scheduling.attempt_lease import AttemptLease
from opfarm.scheduling.dispatcher import Dispatcher
from opfarm.scheduling.task import run_attempt
from opfarm.toolchains import runners
from opfarm.transports.shell import ShellTransport
from tests.lab.machine import wait_until
from tests.user import QUICK, artifact


class Worker:
    def __init__(self, cli, store, model, board):
        self.cli, self.store, self.model, self.board = cli, store, model, board
        self.work_dir = cli.add("d", board)["facts"]["work_dir"]
        self.pool = Connections()
        self.others = self.attempts_on_the_device()
        """Those of the other tests' farms."""

    def submit(self, *flags):
        return self.cli.json("submit", self.model, "--device", "d", "--level", "off", *flags)["id"]

    def dispatch(self):
        sent = []
        dispatcher = Dispatcher(self.store, "local", sent.append)
        dispatcher.chores()
        dispatcher.step()
        (attempt,) = sent
        return dispatcher, attempt

    def logins_for_a_job(self, *flags, counts=QUICK):
        before = self.board.relay.connections
        job = self.submit(*counts, *flags)
        _, attempt = self.dispatch()
        run_attempt(self.store, attempt.id, attempt.token, threading.Event(), None, self.pool)
        result = self.result = self.cli.json("job", "show", job)
        assert (result["status"], result["attempts"]) == ("succeeded", 1), result["error"]
        assert "Lost the connection" not in self.cli.log(job)
        return self.board.relay.connections - before

    def change_what_is_kept(self, change):
        (key,) = self.pool._kept
        self.pool.keep(key, change(self.pool.take(key)))

    def attempts_on_the_device(self):
        return len(self.board.run(f"ls '{self.work_dir}/attempts'").stdout.split())


@pytest.fixture
def worker(cli, sqlite_store, model, dropbear_board, monkeypatch):
    monkeypatch.setenv("OPFARM_KEEP_CONNECTION_S", "600")
    monkeypatch.setattr(connections, "FRESH_S", 600)
    made = Worker(cli, sqlite_store, model, dropbear_board)
    yield made
    made.pool.close()


def test_a_queue_logs_in_once_and_its_files_go_with_the_next_job_or_the_worker(worker):
    assert [worker.logins_for_a_job() for _ in range(3)] == [1, 0, 0]
    assert worker.attempts_on_the_device() == worker.others + 1

    worker.pool.close()

    assert worker.attempts_on_the_device() == worker.others
    worker.board.wait_until_idle()


@pytest.mark.parametrize(
    ("counts", "level", "calls"),
    [(QUICK, "basic", 1), (QUICK, "off", 1), (("--iterations", 3), "basic", 2)],
    ids=["given", "given, no profile", "warm-up left open"],
)
def test_a_job_like_the_last_takes_one_call_and_another_if_its_first_round_decides_the_counts(
    worker, series_of, counts, level, calls
):
    series_of(9999)
    worker.logins_for_a_job()

    with mock.patch.object(ShellTransport, "_call", autospec=True, side_effect=ShellTransport._call) as call:
        worker.logins_for_a_job("--rounds", 3, "--level", level, counts=counts)

    assert call.call_count == calls
    names = {found["name"] for found in worker.result["artifacts"]}
    assert {name for name in names if "output" in name and "round" in name} == {"round-1/output-0.bin"}
    assert ("profile/profile.json" in names) is (level == "basic")
    assert [len(times) for times in worker.result["latency_us"]["rounds"]] == [3] * 3


def test_a_long_first_round_leaves_the_profiled_pass_to_the_host(worker, series_of, monkeypatch):
    """The pass that was sent with it has a loop that might not fit."""
    series_of(0)
    monkeypatch.setattr(pacing, "_PROFILE_BUDGET_S", 0)
    worker.logins_for_a_job()

    worker.logins_for_a_job("--level", "basic")

    records = artifact(worker.result, "profile/records.jsonl").read_text()
    assert "first_inference" in records and '"timed"' not in records


def test_a_queue_chooses_its_native_runner_once(worker):
    with mock.patch.object(runners, "native_runner", side_effect=runners.native_runner) as choose:
        assert [worker.logins_for_a_job("--runner", "native") for _ in range(2)] == [1, 0]

    assert choose.call_count == 1


def test_files_that_have_left_the_cache_since_the_last_job_are_pushed_again(worker):
    worker.logins_for_a_job()
    worker.board.shell(f"rm '{worker.work_dir}'/cache/*/model.onnx")

    assert worker.logins_for_a_job() == 1
    assert worker.attempts_on_the_device() == worker.others + 1


def test_an_outage_of_the_database_leaves_the_rounds_on_the_device_for_the_attempt_to_go_on(worker):
    """The round has run, but is not in the journal yet."""
    collect, spools = RoundFiles.collect, []

    def collect_after_an_outage(*arguments):
        spools.append(worker.board.shell(f"cat '{worker.work_dir}'/attempts/*/rounds/round-1/records.jsonl"))
        if len(spools) == 1:
            raise DatabaseFailure("It is away.")
        return collect(*arguments)

    with mock.patch.object(RoundFiles, "collect", collect_after_an_outage):
        worker.logins_for_a_job()

    assert spools[0] == spools[1]


def test_a_successor_stores_no_journal_at_its_launch_and_is_still_adopted_without_a_survey(worker):
    first, second, stopping = worker.submit(*QUICK), worker.submit(*QUICK), threading.Event()
    save, transactions = AttemptLease.save, []

    def stop_at_the_second_launch(lease):
        if lease.attempt.job_id != second:
            return save(lease)
        with mock.patch.object(lease, "transaction", side_effect=lease.transaction) as transaction:
            save(lease)
        transactions.extend(transaction.mock_calls)
        stopping.set()
        return True

    dispatcher, attempt = worker.dispatch()
    with (
        mock.patch.object(AttemptLease, "save", stop_at_the_second_launch),
        mock.patch.object(AttemptLease, "_beat"),
    ):
        run_attempt(worker.store, attempt.id, attempt.token, stopping, dispatcher, worker.pool)
    assert not transactions and worker.cli.json("job", "show", second)["status"] == "running"

    _, attempt = worker.dispatch()
    with mock.patch.object(Supervisor, "call", autospec=True, side_effect=Supervisor.call) as call:
        run_attempt(worker.store, attempt.id, attempt.token, threading.Event())

    assert "survey" not in [made.args[1] for made in call.mock_calls]
    results = [worker.cli.json("job", "show", job) for job in (first, second)]
    assert [(result["status"], result["attempts"]) for result in results] == [("succeeded", 1)] * 2
    assert results[1]["device"] == results[0]["device"]


def test_a_successor_stores_its_journal_once_that_has_news():
    stored = Journal(sensors=Sensors())

    assert not stored.model_copy(update={"pushed_bytes": {"model": 0}}).adds_to(stored)
    for news in ({"pushed_bytes": {"model": 1}}, {"sensors": None}, {"pauses": {"round-1": Pause()}}):
        assert stored.model_copy(update=news).adds_to(stored)


def test_a_connection_that_is_cut_old_or_from_another_boot_is_replaced(worker):
    worker.logins_for_a_job()

    worker.board.cut()
    assert worker.logins_for_a_job() == 1

    worker.change_what_is_kept(lambda kept: replace(kept, facts_read_at=kept.facts_read_at - 601))
    assert worker.logins_for_a_job() == 1

    earlier = {"boot_id": "an earlier boot"}
    worker.change_what_is_kept(lambda kept: replace(kept, facts=kept.facts.model_copy(update=earlier)))
    assert worker.logins_for_a_job() == 1
    assert worker.attempts_on_the_device() == worker.others + 1


def test_an_unused_connection_cleans_up_and_leaves_the_device(worker, monkeypatch):
    monkeypatch.setenv("OPFARM_KEEP_CONNECTION_S", "0.01")

    worker.logins_for_a_job()

    wait_until(lambda: not worker.board.processes(), "its shell to end")
    assert worker.attempts_on_the_device() == worker.others
