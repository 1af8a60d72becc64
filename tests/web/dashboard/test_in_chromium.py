"""The dashboard as a person uses it. Only the first test runs models; the others' results are made up."""

import re

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from opfarm.scheduling.queue import Ticket, enqueue
from opfarm.store.jobs import log_event
from opfarm.store.tables import JobRow
from opfarm.web.dashboard import comparisons, fleet, jobs, results, sweeps
from opfarm_protocol.result import JobError
from tests.lab.browser import HOSTILE, assert_inert
from tests.networks import CLASSIFIER_OPS
from tests.sweeps.nights import against, cell, measured


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit(page, model, **fields):
    page.get_by_role("link", name="Submit a job").click()
    page.wait_for_url("**/submit")
    page.get_by_label("Model (").set_input_files(model)
    page.get_by_text("More options").click()
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(str(value))
    press(page, "Submit")


def queue(store, device="rb3", spec=None, **ticket):
    with store.write() as session:
        (job,) = enqueue(session, spec or cell().spec, Ticket(device, **ticket))
        return job.id


@pytest.mark.new_home
def test_jobs_are_submitted_watched_cancelled_and_read_on_a_real_farm(cli, farm_up, tab, model):
    farm_up()
    page = tab.page
    page.goto(cli("dashboard").stdout.strip())
    expect(page.locator(".account")).to_contain_text("(admin)")
    assert "#" not in page.url

    submit(page, model, rounds=1, iterations=1, warmup=10**9, threads=1)
    expect(page.locator("#verdict")).to_have_text("Running.")
    expect(page.get_by_role("log")).to_contain_text("Pushing the model")
    endless = page.url.rpartition("/")[2]
    page.get_by_role("link", name="Fleet").click()
    expect(page.locator("tr", has_text="busy")).to_contain_text("classifier.onnx")

    submit(page, model, rounds=2, iterations=3, warmup=1, labels="commit = 4f2a9c1\n")
    expect(page.locator("#verdict")).to_contain_text(re.compile(f"Queued.*local is running .* job {endless}"))
    other = tab.another_page()
    other.goto(page.url.partition("/jobs")[0] + "/queue")
    expect(other.locator("tr td:nth-child(2)")).to_have_text(["● running", "○ queued"])
    press(other.locator("tr", has_text="● running"), "Cancel")

    expect(page.locator("#verdict")).to_contain_text("per inference, all on cpu")
    result = cli.json("job", "show", page.url.rpartition("/")[2])
    assert result["labels"] == {"commit": "4f2a9c1"}
    assert [len(samples) for samples in result["latency_us"]["rounds"]] == [3, 3]
    assert cli.json("job", "show", endless)["status"] == "cancelled"
    expect(page.locator("#ops button.row")).to_have_count(len(CLASSIFIER_OPS))
    assert set(page.locator("#ops button.row").all_text_contents()) == set(CLASSIFIER_OPS)
    with page.expect_download() as report:
        page.get_by_role("link", name="HTML").click()
    assert page.locator("#verdict .sentence").inner_text() in report.value.path().read_text("utf-8")
    page.get_by_role("link", name="Log and files").click()
    expect(page.get_by_role("log")).to_contain_text("round-2: median")


def test_a_refused_form_is_mended_and_its_job_cancelled_and_run_again(log_in, tab, nights, model, tmp_path):
    page = log_in("user")
    problem = page.get_by_role("alert")
    (tmp_path / "notes.onnx").write_text("no model")

    submit(page, tmp_path / "notes.onnx", labels="commit")
    expect(problem).to_have_text("Labels: Write each line as KEY=VALUE, which “commit” is not.")
    page.locator("[name=labels]").fill("")
    press(page, "Submit")
    expect(problem).to_contain_text("notes.onnx")
    page.get_by_label("Model (").set_input_files(model)
    page.get_by_label("Device").fill("rb4")
    press(page, "Submit")
    expect(problem).to_contain_text("rb4")
    page.get_by_label("Device").fill("soc=SM8650")
    page.get_by_label("Threads").fill("2000")
    press(page, "Submit")
    expect(problem).to_contain_text("from 1 to 1,024")
    for label, text in {"Threads": "2", "Precision": "0.5", "Budget": "1.5", "Seed": str(2**53 + 1)}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Check outputs").uncheck()
    press(page, "Submit")

    expect(page.locator("h1")).to_have_text("classifier.onnx for soc=SM8650")
    tab.forgive_refusals(3)
    job = page.url
    spec = page.request.get(f"{job.replace('/jobs/', '/api/v1/jobs/')}/spec").json()
    asked = {"threads": 2, "precision": 0.005, "budget_s": 1.5, "seed": 2**53 + 1, "check_outputs": False}
    assert {name: spec[name] for name in asked} == asked

    press(page, "Cancel")
    expect(page.locator("#verdict")).to_contain_text("Cancelled")
    press(page, "Run again")
    expect(page.locator("#verdict")).to_contain_text("Queued")
    assert page.url != job


def test_a_jobs_page_follows_its_log_and_says_when_the_farm_does_not_answer(log_in, tab, server, nights):
    job = queue(server.store, owner="ada")
    page = log_in("user", f"/jobs/{job}")
    page.evaluate("window.unbroken = true")

    with server.store.write() as session:
        log_event(session, job, HOSTILE)
    expect(page.get_by_role("log")).to_contain_text(HOSTILE)
    assert_inert(page)
    tab.context.set_offline(True)
    expect(page.locator("#stale")).to_be_visible()
    tab.context.set_offline(False)
    expect(page.locator("#stale")).to_be_hidden()
    assert page.evaluate("window.unbroken"), "it was never loaded again"
    tab.problems[:] = [one for one in tab.problems if "ERR_INTERNET_DISCONNECTED" not in one]


def test_a_device_is_reserved_and_only_its_holder_or_an_admin_can_release_it(cli, log_in, nights):
    page = log_in("user")
    press(page, "Reserve…")
    page.get_by_label("Hours").fill("2")
    page.get_by_label("What for").fill(HOSTILE)
    press(page, "Reserve")

    expect(page.get_by_role("button", name="Release")).to_be_visible()
    assert_inert(page)
    assert cli.json("device", "show", "rb3")["reservation"]["holder"] == "ada"
    log_in("user", "/devices/rb3", user="bo")
    assert_inert(page)
    expect(page.locator("main td button")).to_have_count(0)
    press(log_in("admin", user="cy"), "Release")
    expect(page.get_by_role("button", name="Reserve…")).to_be_visible()
    assert cli.json("device", "show", "rb3")["reservation"] is None


def test_a_regression_is_followed_from_its_sweep_to_its_op_and_accepted(log_in, nights):
    nights.steady()
    report = nights.run(measured(1500, ops={"conv": 1000, "erf": 500}), cells=[cell(version="v2")])
    page = log_in("user", f"/sweeps/{report.id}")

    page.get_by_role("link", name="Compare before and after").click()
    expect(page.locator("#verdict")).to_contain_text("erf (Erf): new, 500 µs")
    page.go_back()
    page.get_by_role("link", name="Review open changes").click()
    page.get_by_role("link", name="net", exact=True).click()
    expect(page.locator("#history .if-wide svg")).to_contain_text("model changed")
    expect(page.locator("tr.flagged")).to_contain_text(
        re.compile(r"commit=c5.*1\.50 ms.*worse: latency", re.S)
    )
    press(page, "Accept")

    expect(page.locator(".verdict.good")).to_contain_text("No change is open")
    expect(page.locator("tr.flagged")).to_contain_text("ada accepted this")
    assert nights.sweeps.series()[0].open == []
    press(page, "Undo")
    expect(page.locator(".verdict.warn")).to_contain_text("slower")


def test_every_list_is_paged_and_each_page_has_its_own_url(log_in, server, nights, monkeypatch):
    for pages in (comparisons, fleet, jobs, results, sweeps):
        monkeypatch.setattr(pages, "PAGE_ROWS", 2)
    for name in ("rb5", "rb6"):
        nights.add_device(name)
    for _ in range(3):
        nights.run(measured(), cells=[cell(model) for model in "abc"])
    paired = cell().spec.model_copy(update={"baseline": cell().spec})
    for _ in range(3):
        queue(server.store, spec=paired)
    page = log_in("viewer")

    for path in ("/", "/queue", "/jobs?model=a.onnx", "/comparisons", "/sweeps", "/history", "/history/1"):
        page.goto(server.url + path)
        rows = page.locator("main tr:has(td)")
        expect(rows).to_have_count(2)
        following = page.locator("[rel=next]").evaluate("link => link.href")
        page.goto(following)
        assert (rows.count(), page.locator("[rel=next]").count()) == (1, 0), path


def test_names_and_errors_stay_text_on_every_page(log_in, server, nights):
    nights.change_device("rb3", tags={"rack": HOSTILE})
    named, labels = [cell(HOSTILE)], {"note": HOSTILE}
    ran = nights.run(
        against(measured(ops={HOSTILE: 5}), measured(ops={HOSTILE: 9})), cells=named, labels=labels
    )
    failed = nights.run(JobError(kind="model", message=HOSTILE), cells=named, labels=labels)
    queue(server.store, spec=named[0].spec.model_copy(update={"baseline": named[0].spec}))
    with server.store.read() as session:
        job = session.scalar(select(JobRow.id).filter_by(sweep_id=ran.id))
    page = log_in("admin")

    for path in (
        *("/", "/devices/rb3", "/queue", "/jobs", f"/jobs/{job}", f"/jobs/{job}/log", f"/compare?b={job}"),
        *("/comparisons", "/sweeps", f"/sweeps/{failed.id}", "/history", "/history/1"),
    ):
        assert page.goto(server.url + path).ok, path
        assert_inert(page)


def test_a_wrong_token_is_told_and_logging_out_ends_the_session(log_in, tab, server):
    page = log_in("viewer", "/jobs?status=failed")
    expect(page.get_by_role("link", name="Submit a job")).to_have_count(0)

    press(page, "Log out")
    page.wait_for_url("**/login")
    page.goto(f"{server.url}/queue")
    page.get_by_label("Token").fill("guess")
    press(page, "Log in")

    expect(page.get_by_role("alert")).to_contain_text("The token is missing, unknown or revoked.")
    tab.forgive_refusals(1)
