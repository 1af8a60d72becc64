"""What a page says when things change under it, go wrong, or are read on a phone. Results are made up.

The tests share one server and one browser, so each has models and devices of its own.
"""

import os
import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from benchmarks.language_decoders import save_decoder
from opfarm import Farm
from opfarm.access.tokens import create_token
from opfarm.fleet import reservations
from opfarm.fleet.inventory import DeviceDefinition, add_device
from opfarm.scheduling.queue import Ticket, enqueue
from opfarm.store.tables import JobRow
from opfarm.store.tables.sweeps import MissedSlotRow
from opfarm.web.dashboard import results, sweeps
from tests import networks
from tests.sweeps.nights import CRASH, MAIN, UNPLUGGED, Nights, against, cell, measured


@pytest.fixture(scope="module")
def nights(module_server):
    return Nights(module_server.store)


@pytest.fixture
def farm(nights):
    with Farm(nights.store.home) as opened:
        yield opened


@pytest.fixture
def visit(module_server, tab):
    def open_page(path, token=None):
        if token or not tab.context.cookies():
            bearer = {"Authorization": f"Bearer {token or module_server.token('admin')}"}
            tab.context.request.post(f"{module_server.url}/api/v1/session", headers=bearer)
        tab.page.goto(module_server.url + path)
        assert "`" not in tab.page.locator("main").inner_text()
        return tab.page

    return open_page


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def queue(nights, device, spec=None, **ticket):
    with nights.store.write() as session:
        return enqueue(session, spec or cell().spec, Ticket(device, **ticket))[0].id


def submitted_spec(page):
    page.wait_for_url("**/jobs/*")
    return page.request.get(f"{page.url.replace('/jobs/', '/api/v1/jobs/')}/spec").json()


def test_accept_takes_only_the_finding_that_the_page_showed(visit, tab, nights):
    own = [cell("accepted")]
    nights.steady(cells=own)
    series = nights.run(measured(1500), cells=own).cells[0].series
    page, questions = visit(f"/history/{series}"), []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    shown = page.locator(".sentence").inner_text()
    for _ in range(2):
        nights.run(measured(3000, verdict="mismatch"), cells=own)
    opened = nights.sweeps.history(series).open

    with page.expect_navigation():
        press(page, "Accept")

    assert shown in questions[0] and "accepted on rb3" in questions[0]
    left = nights.sweeps.history(series).open
    assert len(left) >= len(opened) - 1 and "wrong_output" in [finding.kind for finding in left]
    expect(page.locator("main")).to_contain_text("3.00 ms")
    tab.forgive_refusals(len(left) == len(opened))


def test_a_history_that_fails_or_has_only_holes_gets_no_tick(visit, nights):
    for outcome in (CRASH, UNPLUGGED):
        series = nights.run(outcome, cells=[cell(f"only-{outcome.kind}")]).cells[0].series
        page = visit(f"/history/{series}")
        expect(page.locator("#verdict")).to_have_text(nights.sweeps.history(series).headline)
        expect(page.locator(".verdict.good")).to_have_count(0)


def test_the_form_shows_what_a_model_needs_and_is_as_it_was_left_after_a_job(visit, tab, nights, tmp_path):
    folder = tmp_path / "export"
    (folder / "parts").mkdir(parents=True)
    model = onnx.load(networks.classifier(folder / "split.onnx", batch="batch"))
    for tensor, name in zip(model.graph.initializer, ["parts/w1.bin", "w2.bin"], strict=True):
        onnx.external_data_helper.set_external_data(tensor, name)
    onnx.save(model, folder / "split.onnx")
    np.savez(tmp_path / "wide.npz", x=np.zeros((4, 33), "f"))
    np.savez(tmp_path / "one.npz", x=np.zeros((4, 32), "f"))
    page = visit("/submit")
    problem = page.get_by_role("alert")

    page.get_by_label("Model (").set_input_files(folder / "split.onnx")
    expect(page.locator("#outline td")).to_have_text(["x", "float32", "batch × 32"])
    page.get_by_label("Dimension batch").fill("1x3x32x32")
    page.get_by_text("More options").click()
    page.get_by_label("Rounds").fill("-1")
    page.get_by_text("More options").click()
    press(page, "Submit")
    expect(problem).to_have_text(re.compile("^Dimension batch: Give a whole .*\nRounds: Give a whole number"))
    page.get_by_label("Rounds").fill("")
    page.get_by_label("Dimension batch").fill("4")
    page.get_by_label("Device").fill("rb3")
    page.get_by_label("Backend").fill("xnnpack")
    press(page, "Submit")
    expect(problem).to_have_text("Weights files: Choose parts/w1.bin, w2.bin too.")
    page.get_by_label("Or a folder").set_input_files(folder)
    expect(page.locator("#weights li")).to_have_text(["✓ parts/w1.bin", "✓ w2.bin"])
    page.get_by_label("Inputs (").set_input_files(tmp_path / "wide.npz")
    press(page, "Submit")
    expect(problem).to_contain_text("correct “Free dimensions”")
    page.get_by_label("Inputs (").set_input_files([])
    page.get_by_label("Samples (").set_input_files(tmp_path / "one.npz")
    page.get_by_label("Reference (").set_input_files(
        networks.classifier(tmp_path / "whole.onnx", batch="batch")
    )
    press(page, "Submit")

    spec = submitted_spec(page)
    assert (spec["dims"], len(spec["model"]["files"]), len(spec["samples"])) == ({"batch": 4}, 3, 1)
    assert spec["reference"]
    tab.forgive_refusals(1)
    page.go_back()
    for label, value in {"Device": "rb3", "Backend": "xnnpack", "Dimension batch": "4"}.items():
        expect(page.get_by_label(label)).to_have_value(value)


def test_the_form_queues_a_generation_with_its_exporters_settings(visit, nights, tmp_path):
    export = save_decoder(tmp_path, "genai")
    workload = {"prompt": 9, "decode": 4, "depth": 16}
    page = visit("/submit")

    page.get_by_label("Model (").set_input_files(export / "model.onnx")
    expect(page.locator("#weights li")).to_have_text(["○ genai_config.json: not chosen yet"])
    page.get_by_label("Or a folder").set_input_files(export)
    page.get_by_label("Device").fill("rb3")
    page.get_by_text("More options").click()
    for name, tokens in workload.items():
        page.locator(f"[name={name}]").fill(str(tokens))
    press(page, "Submit")

    spec = submitted_spec(page)
    assert {name: spec[name] for name in workload} == workload
    assert [file["name"] for file in spec["model"]["files"]] == ["model.onnx", "genai_config.json"]


def test_a_model_that_was_exported_again_is_never_profiled_as_it_was(visit, tab, nights, tmp_path):
    path = networks.classifier(tmp_path / "again.onnx")
    page = visit("/submit")
    page.get_by_label("Model (").set_input_files(path)
    page.get_by_label("Device").fill("nowhere")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("nowhere")

    networks.classifier(path, width=48)
    os.utime(path, (1, 1))
    page.get_by_label("Device").fill("rb3")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("again.onnx has changed or moved since you chose it")
    page.get_by_label("Model (").set_input_files(path)
    press(page, "Submit")

    assert submitted_spec(page)["inputs"][0]["shape"] == [1, 48]
    tab.forgive_refusals(1)
    tab.problems[:] = [one for one in tab.problems if "ERR_UPLOAD_FILE_CHANGED" not in one]


def test_results_are_found_by_part_of_a_name_and_compared_across_pages(visit, nights, farm, monkeypatch):
    monkeypatch.setattr(results, "PAGE_ROWS", 1)
    nights.add_device("Pixel-8")
    named = cell("MobileNet", "Pixel-8").model_copy(update={"model": "detector"})
    named.spec.dims, named.spec.threads = {"batch": 4}, 2
    both = [cell("LeNet", "Pixel-8"), named]
    fast, slow = (one.job for one in nights.run(measured(1000), measured(2000), cells=both).cells)
    waiting = queue(nights, "Pixel-8")

    assert [job.id for job in farm.jobs.list(device="Pixel-8", status="queued")] == [waiting]
    expect(visit("/jobs?status=queued&device=pixel").locator(f"#job-{waiting}")).to_be_visible()
    expect(visit("/history?model=TECT&device=pix").locator("td a")).to_have_text("detector")
    expect(visit("/sweeps?name=NIGHT").locator("td a").first).to_have_text("nightly")
    expect(visit("/jobs?label=commit").get_by_label("label")).to_have_value("commit")
    page = visit("/jobs?model=lenet&sweep=NIGHT")
    expect(page.locator("td.name").first).to_contain_text(
        re.compile("detector.*MobileNet.onnx · batch=4 · 2 threads", re.S)
    )
    page.get_by_label(f"{slow} as B").check()
    page.get_by_role("link", name="Older").click()
    page.get_by_label(f"{fast} as A").check()
    press(page, "Compare B with A")
    expect(page.locator("#sides")).to_contain_text("2.0×")
    page.get_by_role("link", name="Swap A and B").click()
    expect(page.locator("#sides")).to_contain_text("-50.0%")


def test_a_failed_gate_is_listed_as_one(visit, nights):
    nights.store.files.add_bytes(b"v1", "gated.onnx")  # A gate runs its baseline's files again.
    nights.run(measured(), cells=[cell("gated")])
    slower = against(measured([1000, 1001, 1002]), measured([1500, 1501, 1504]))
    nights.run(slower, cells=[cell("gated", version="v2")], gate=MAIN, labels={"pr": "7"})

    row = visit("/comparisons").locator("tr", has_text="gated.onnx").first
    expect(row).to_contain_text(re.compile(r"✕ fails the gate\s*\+50\.0%"))


def test_release_spares_a_reservation_that_changed_hands(visit, tab, nights, farm):
    nights.add_device("held")
    reservations.reserve(nights.store, "held", 600, None, "ada")
    page = visit("/devices/held")
    page.route(
        "**/devices/held", lambda route: route.continue_() if route.request.is_navigation_request() else None
    )
    reservations.release(nights.store, "held", False, "ada")
    reservations.reserve(nights.store, "held", 600, None, "bob")

    press(page, "Release")

    expect(page.get_by_role("alert")).to_contain_text("held is now reserved by bob, not by ada")
    assert farm.devices.show("held").reservation.holder == "bob"
    tab.forgive_refusals(1)


def test_a_refresh_keeps_scroll_and_focus_and_says_when_it_hangs(visit, tab, nights, farm):
    nights.add_device("busy")
    jobs = [queue(nights, "busy") for _ in range(25)]
    tab.page.clock.install()
    page = visit("/queue")
    cancel = page.locator(f"#job-{jobs[-1]} button")
    cancel.focus()
    top = cancel.bounding_box()["y"]

    farm.jobs.cancel(jobs[0])
    with nights.store.write() as session:
        session.execute(update(JobRow).filter_by(id=jobs[1]).values(status="running", cancel_requested=True))
    page.clock.fast_forward(2000)

    expect(page.locator(f"#job-{jobs[0]}")).to_have_count(0)
    expect(page.locator(f"#job-{jobs[1]} td").last).to_have_text("Being cancelled")
    expect(cancel).to_be_focused()
    assert page.evaluate("scrollY") > 0 and abs(cancel.bounding_box()["y"] - top) < 60
    page.route("**/queue", lambda route: None)
    with page.expect_request("**/queue"):
        page.clock.fast_forward(2000)
    page.clock.fast_forward(5000)
    expect(page.locator("#stale")).to_be_visible()
    expect(visit(f"/jobs/{jobs[1]}").locator("main button")).to_have_count(0)


def test_a_removed_device_an_unknown_address_and_a_revoked_token_are_told_apart(visit, tab, nights, farm):
    nights.add_device("gone")
    tab.page.clock.install()
    page = visit("/devices/gone", create_token(nights.store, "brief", "viewer", "cy", "test").token)
    farm.devices.remove("gone")
    page.clock.fast_forward(3000)
    expect(page.locator(".verdict")).to_contain_text("There is no device 'gone'")
    expect(visit("/result").locator(".verdict")).to_contain_text("There is no page at this address")

    visit("/jobs")
    farm.admin.revoke_token("brief")
    press(page, "Log out")

    page.wait_for_url("**/login*")
    tab.forgive_refusals(4)


def test_the_fleet_and_a_stalled_sweep_say_what_is_wrong_with_each_device(visit, nights, farm):
    nights.add_device("board")
    add_device(nights.store, DeviceDefinition("phone", "adb://R5CT1", host="lab2"), check=False)
    nights.change_device("phone", health="suspect", last_fault="It went offline. See `adb devices`.")
    warm = measured()
    warm.rounds[-1].temperature_c = 81.0
    nights.run(warm, cells=[cell("warm", "board")])
    nights.change_device("board", health="quarantined", last_fault="It does not answer.")
    sweep = nights.start([cell("stalled", "board"), cell("stalled", "phone")])
    with nights.store.write() as session:
        for device in ("board", "phone"):
            enqueue(session, cell("stalled").spec, Ticket(device, sweep_id=sweep.id))

    page = visit("/")
    expect(page.locator("#device-board")).to_contain_text(
        re.compile("✕ quarantined.*not answer.*▲ hot: 81.0 °C", re.S)
    )
    expect(page.locator("#device-phone")).to_contain_text(
        re.compile("▲ suspect.*offline.*lab2▲ no worker", re.S)
    )
    expect(visit("/devices/phone").locator(".facts")).to_contain_text("adb")
    waits = visit(f"/sweeps/{sweep.id}").locator("#waits .entry")
    expect(waits).to_contain_text(["board is quarantined", "phone's host lab2 has no worker"])
    nights.sweeps.cancel(sweep.id)


def test_a_sweeps_counts_lead_to_its_sections_and_those_to_devices_and_jobs(visit, nights):
    nights.add_device("left"), nights.add_device("right")
    wide = [cell("wide", "left"), cell("wide", "right")]
    nights.steady(cells=wide)
    others = [cell("broken", "left"), cell("away", "right"), cell("costly", "left", latency_us=900)]
    outcomes = {"broken.onnx": CRASH, "away.onnx": UNPLUGGED}
    with nights.store.write() as session:
        session.add(MissedSlotRow(name="nightly", slot=86400, reason="The farm was down."))
    report = nights.run(lambda job: outcomes.get(job.model_name, measured(1500)), cells=wide + others)
    page = visit(f"/sweeps/{report.id}")

    for count, words in {
        "2 regressions": "wide on 2 devices",
        "1 broken budget": "over the budget of 900 µs",
        "1 missed slot": "The farm was down.",
        "1 hole": "away on right",
    }.items():
        page.locator("#verdict").get_by_role("link", name=count).click()
        expect(page.locator(":target .entry")).to_contain_text(words)
    page.get_by_role("link", name="See right").click()
    expect(page.locator("td a.strong")).to_have_text("right")
    page.go_back()
    page.locator(".entry", has_text="broken on left").get_by_role("link").click()
    expect(page.locator("#verdict")).to_contain_text(CRASH.message)


def test_an_open_step_from_before_the_first_page_is_on_its_chart(visit, nights, monkeypatch):
    monkeypatch.setattr(sweeps, "PAGE_ROWS", 2)
    own = [cell("old-step")]
    nights.steady(cells=own)
    for _ in range(3):
        series = nights.run(measured(1500), cells=own).cells[0].series

    page = visit(f"/history/{series}")

    expect(page.locator("tr:has(td)")).to_have_count(2)
    expect(page.locator("#history .if-wide svg")).to_contain_text("1.00 ms")


def test_on_a_phone_no_page_scrolls_sideways(visit, tab, nights):
    devices = [f"snapdragon-{number}" for number in range(6)]
    for name in devices:
        nights.add_device(name)
    long = "/backbone/stages.0/blocks.0/attention/query_projection/MatMul_quantized"
    outcome = measured(ops={long: 600, "erf": 400}, fallbacks=[long])
    report = nights.run(outcome, cells=[cell("efficientnet_lite4_int8", name) for name in devices])
    first, second = report.cells[:2]
    tab.page.set_viewport_size({"width": 390, "height": 800})

    for path in (
        *("/", f"/devices/{devices[0]}", "/queue", "/jobs", f"/jobs/{first.job}", "/comparisons", "/submit"),
        *(f"/compare?a={first.job}&b={second.job}", "/sweeps", "/history", f"/history/{first.series}"),
        f"/sweeps/{report.id}",
    ):
        boxes = visit(path).locator("html, .scroll")
        assert (
            boxes.evaluate_all("all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length") == 0
        ), path
    labels = "all => all.map(one => getComputedStyle(one, '::before').content)"
    assert tab.page.locator(".heat-map td").evaluate_all(labels) == [f'"{name}"' for name in devices]
    expect(visit(f"/jobs/{first.job}").locator("#ops td:visible", has_text="600 µs")).to_have_count(1)
