import logging
import time
from email.utils import formatdate

import pytest

from opfarm.notifications.webhook import deliver_next, queue_webhook
from tests.lab.slack import HANG_UP, SECRET, listening


@pytest.fixture
def slack(monkeypatch):
    with listening(monkeypatch) as server:
        yield server


def test_a_quarantine_is_posted_until_it_gets_through_and_then_no_more(sim, slack, caplog):
    caplog.set_level(logging.INFO, "httpx")
    caplog.set_level(logging.DEBUG, "opfarm")
    slack.answers += [500, 429, 302, HANG_UP]
    sim.add("d")
    sim.quarantine("d")

    for pause_s in (1, 2, 4, 8):
        assert not deliver_next(sim.store)
        tries = len(slack.calls)
        sim.wait(pause_s - 0.5)
        assert not deliver_next(sim.store) and len(slack.calls) == tries
        sim.wait(0.5)
    assert deliver_next(sim.store)
    sim.wait(1000)
    assert not deliver_next(sim.store)

    cause = "3 faults in a row. The last: It does not answer."
    expected = {
        "text": f"opfarm: d is quarantined after {cause}",
        "id": slack.calls[0]["id"],
        "details": {"event": "device.quarantined", "device": "d", "host": "local", "cause": cause},
    }
    assert slack.calls == [expected] * 5
    assert "the answer was 429" in caplog.text and "planted" not in caplog.text


def test_a_call_is_given_up_after_a_day(sim, slack):
    slack.answers += [503] * 3
    with sim.store.write() as session:
        queue_webhook(session, "news", {})

    for _ in range(3):
        assert not deliver_next(sim.store)
        sim.wait(13 * 3600)

    assert len(slack.calls) == 2


def test_only_what_was_committed_is_posted_and_no_name_can_ping_a_channel(sqlite_store, slack):
    with pytest.raises(KeyError), sqlite_store.write() as session:
        queue_webhook(session, "undone", {})
        raise KeyError
    with sqlite_store.write() as session:
        queue_webhook(session, "<!channel> & co", {})

    assert [deliver_next(sqlite_store), deliver_next(sqlite_store)] == [True, False]
    assert [call["text"] for call in slack.calls] == ["&lt;!channel&gt; &amp; co"]


def test_an_address_that_is_no_url_is_named_and_not_shown(sqlite_store, monkeypatch, caplog):
    monkeypatch.setenv("OPFARM_WEBHOOK_URL", SECRET)
    with sqlite_store.write() as session:
        queue_webhook(session, "news", {})

    assert not deliver_next(sqlite_store)
    assert "OPFARM_WEBHOOK_URL is no HTTP server" in caplog.text and "planted" not in caplog.text


def queue(store, *texts):
    with store.write() as session:
        for text in texts:
            queue_webhook(session, text, {"event": "test"})


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_call_back(sim, slack, as_date):
    slack.answers.append(429)
    slack.retry_after = formatdate(time.time() + 3000, usegmt=True) if as_date else "3000"
    queue(sim.store, "first", "second")

    assert not deliver_next(sim.store)
    sim.wait(2000)
    assert not deliver_next(sim.store) and len(slack.calls) == 1
    sim.wait(1001)
    assert deliver_next(sim.store) and deliver_next(sim.store)


def test_a_webhook_that_is_gone_is_not_called_again(sim, slack, caplog):
    slack.answers.append(404)
    queue(sim.store, "news")

    assert not deliver_next(sim.store)
    sim.wait(1000)
    assert not deliver_next(sim.store) and len(slack.calls) == 1
    assert "404. It is not tried again" in caplog.text


def posted(store, monkeypatch, text, *where):
    with listening(monkeypatch, *where) as server:
        queue(store, text)
        assert deliver_next(store)
    return server.calls[0], server.headers[0]


def test_a_login_in_the_url_is_sent_as_basic_authentication(sqlite_store, monkeypatch):
    _, headers = posted(sqlite_store, monkeypatch, "news", "/hook", "Aladdin:open%20sesame@")
    assert headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # RFC 7617's example.
    assert headers["User-Agent"].startswith("opfarm/")


def test_discord_gets_its_own_body_within_its_limit(sqlite_store, monkeypatch):
    body, headers = posted(sqlite_store, monkeypatch, "a_b & [c](d) " + "x" * 3000, "/api/webhooks/12/a-b")
    assert body["content"].startswith(r"a\_b & \[c](d) x") and len(body["content"]) == 2000
    assert body["allowed_mentions"] == {"parse": []} and headers["User-Agent"].startswith("DiscordBot (")


def test_a_teams_workflow_gets_a_card(sqlite_store, monkeypatch):
    path = "/powerautomate/automations/direct/workflows/1f/triggers/manual/paths/invoke?api-version=1&sig=x"
    body, _ = posted(sqlite_store, monkeypatch, "a < b\nc", path)
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert [block["inlines"][0]["text"] for block in attachment["content"]["body"]] == ["a < b", "c"]
    assert body["details"] == {"event": "test"}
