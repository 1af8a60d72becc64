"""What the server answers for each page, to whom. Results are made up."""

import html
import re

import pytest
from sqlalchemy import select, update

from opfarm.access.logins import create_link
from opfarm.scheduling.queue import Ticket, enqueue
from opfarm.store.jobs import save_artifacts
from opfarm.store.tables import JobRow
from opfarm.store.tables.access import LoginRow
from opfarm.web.dashboard import comparisons, fleet, jobs, results, submit, sweeps
from opfarm_protocol.result import RoundInfo
from tests.sweeps.nights import cell, measured

BROWSER = {"Accept": "text/html"}


def text(answer):
    main = answer.text.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def test_every_page_is_refused_without_its_role(server, nights):
    report = nights.run(measured())
    job = report.cells[0].job
    names = {"job": job, "name": "rb3", "sweep": report.id, "series": 1}
    modules = (fleet, jobs, results, submit, comparisons, sweeps)
    routes = [route for pages in modules for route in pages.router.routes if "GET" in route.methods]
    clients = {role: server.client(role) for role in (None, "worker", "viewer", "user", "admin")}

    assert len(routes) == 13
    for route in routes:
        path = route.path.format(**names) + f"?a={job}&b={job}" * (route.path == "/compare")
        answers = {role: client.get(path, headers=BROWSER) for role, client in clients.items()}
        viewer = 403 if path == "/submit" else 200
        assert [one.status_code for one in answers.values()] == [303, 403, viewer, 200, 200], path
        assert answers[None].headers["location"].startswith("/login?next=") and not answers[None].text
        assert "needs the role" in text(answers["worker"]) and "rb3" not in answers["worker"].text
        assert "unsafe" not in answers["admin"].headers["content-security-policy"]
        assert clients[None].get(path).status_code == 401, "a script gets no redirect"


def test_each_button_is_refused_to_a_viewer_and_to_another_sites_page(server, nights):
    nights.steady()
    done = nights.run(measured(1500)).cells[0].job
    sweep = nights.start()
    with server.store.write() as session:
        enqueue(session, cell().spec, Ticket("rb3", owner="ci"))
    admin, viewer, browser = server.client("admin"), server.client("viewer"), server.client()
    admin.post("/api/v1/devices/reserve", json={"device": "rb3"}).raise_for_status()
    browser.post("/api/v1/session", headers=admin.headers).raise_for_status()
    pages = ("/", "/queue", f"/jobs/{done}", f"/sweeps/{sweep.id}", "/history/1")

    def buttons(client):
        return {
            call for page in pages for call in re.findall(r'data-call="POST ([^"]*)', client.get(page).text)
        }

    assert buttons(viewer) == set()
    assert {call.rpartition("/")[2].partition("?")[0] for call in buttons(admin)} == {
        "release",
        "cancel",
        "retry",
        "accept",
    }
    for call in {*buttons(admin), "/devices/reserve", "/files", "/specs", "/jobs"}:
        assert viewer.post(f"/api/v1{call}", json={}).status_code == 403, call
        elsewhere = {"Origin": "http://127.0.0.1:1", "X-Opfarm-Request": "1"}
        refused = browser.post(f"/api/v1{call}", json={}, headers=elsewhere)
        assert "dashboard's own page" in refused.json()["error"]["message"], call


def test_a_link_logs_in_once_only_from_the_login_page_and_only_while_it_is_fresh(server):
    def redeem(link, headers={"X-Opfarm-Request": "1"}):  # noqa: B006
        return server.client().post("/login/link", json={"code": link.partition("#")[2]}, headers=headers)

    link, old = (create_link(server.store, server.url, "ada") for _ in range(2))

    assert redeem(link, {}).status_code == 401
    assert [redeem(link).status_code for _ in range(2)] == [204, 401]
    with server.store.write() as session:
        session.execute(update(LoginRow).values(expires_at=1))
    assert "`opfarm dashboard` prints another" in redeem(old).json()["error"]["hint"]


def test_a_login_leads_only_to_the_dashboards_own_pages(server):
    def destination(wanted):
        return re.search(r'data-then="([^"]*)"', client.get("/login", params={"next": wanted}).text)[1]

    client = server.client()
    assert destination("/jobs?status=failed") == "/jobs?status=failed"
    for wanted in ("//a.invalid", "/\\a.invalid", "/\t/a.invalid", "https://a.invalid", "javascript:1"):
        assert destination(wanted) == "/"


def test_a_wrong_address_gets_a_page_that_names_the_cause(server, nights):
    job = nights.run(measured()).cells[0].job
    client = server.client("viewer")
    cases = {
        "/jobs/nothing": (404, "There is no job 'nothing'"),
        "/jobs?cursor=nothing": (200, "There is no job 'nothing'"),
        "/jobs?label=commit": (200, "The label 'commit' is not KEY=VALUE"),
        "/jobs?status=done": (422, "The status in this address cannot be 'done'. Correct it."),
        "/jobs?model=%00": (200, "a zero byte"),
        "/devices/rb4": (404, "rb4"),
        "/sweeps/weekly": (404, "There is no sweep 'weekly'"),
        "/history/9": (404, "There is no such history"),
        f"/history/{10**20}": (422, "series"),
        "/queue?cursor=1": (422, "cursor"),
        "/compare": (400, "No job was given as B"),
        f"/compare?b={job}": (400, job),
        "/?selector=rb4": (200, "rb4"),
        "/?selector=memory_gb>>1": (200, "memory_gb"),
        "/history?model=nett": (200, "No history matches"),
        "/result": (404, "There is no page at this address"),
    }
    for path, (status, words) in cases.items():
        answer = client.get(path, headers=BROWSER)
        assert answer.status_code == status and words in text(answer), (
            path,
            answer.status_code,
            text(answer),
        )
        assert ("Log out" in answer.text or path == "/result") and "`" not in answer.text


def test_the_fleet_shows_the_last_temperature_and_never_a_made_up_one(server, nights):
    nights.add_device("rb5")
    warm = measured()
    warm.rounds = [RoundInfo(number=n, median_us=1000, temperature_c=c) for n, c in ((1, 40), (2, 61.5))]
    nights.run(warm)

    assert re.search(r"rb3 .* 61\.5 °C .* rb5 [^°]* unknown [^°]*$", text(server.client("viewer").get("/")))


def test_the_log_page_shows_the_end_of_a_runners_output_without_the_servers_paths(server, nights):
    job = nights.run(measured()).cells[0].job
    output = f"first line\n{'.' * 30_000}\ncannot read {server.store.home}/x".encode() + b"\xff"
    with server.store.write() as session:
        row = session.scalars(select(JobRow).filter_by(id=job)).one()
        file = server.store.files.add_bytes(output, f"round-1/{jobs.LOG}")
        save_artifacts(session, row, row.attempts, [file])

    shown = text(server.client("viewer").get(f"/jobs/{job}/log"))

    assert shown.endswith("cannot read $OPFARM_HOME/x\ufffd") and "first line" not in shown


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_with_no_farm_up_says_where_to_go(cli, monkeypatch, remote):
    if remote:
        monkeypatch.setenv("OPFARM_URL", "http://127.0.0.1:8470/")
        assert cli.json("dashboard") == {"url": "http://127.0.0.1:8470/login"}
    else:
        assert "opfarm up --detach" in cli("dashboard", code=1).stderr
