"""The webhook. A call is first a row, so it is made if and only if its cause was committed."""

import json
import logging
import os
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from opfarm.notifications.bodies import body_for, slack_body, user_agent_for
from opfarm.store.database import Store, now
from opfarm.store.tables import OutboxRow

KEPT_S = 24 * 3600
_TIMEOUT_S = 10
_CLAIM_S = 120
_LONGEST_PAUSE_S = 600
_PASSING_REFUSALS = (408, 425, 429)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Miss:
    cause: str
    """In words that never hold the URL."""
    is_final: bool = False
    asked_pause_s: float = 0

    def pause_s(self, tries: int) -> float | None:
        """Until the next try, if there is to be one."""
        if self.is_final:
            return None
        return max(self.asked_pause_s, min(2.0 ** min(tries - 1, 20), _LONGEST_PAUSE_S))


def queue_webhook(session: Session, text: str, details: Mapping[str, object]) -> None:
    """`text` is plain."""
    moment, call_id = now(session), secrets.token_hex(8)
    payload = slack_body(call_id, text, details)
    session.execute(delete(OutboxRow).where(OutboxRow.queued_at < moment - KEPT_S))
    session.add(OutboxRow(id=call_id, payload=payload, queued_at=moment, due_at=moment))


def deliver_next(store: Store) -> bool:
    """Make the call that is due first. True if one got through."""
    url = os.environ.get("OPFARM_WEBHOOK_URL")
    call = _claim(store) if url else None
    if not url or call is None:
        return False
    miss = _try(url, call.payload, call.tries)
    with store.write() as session:
        ours = OutboxRow.id == call.id
        if miss and (pause_s := miss.pause_s(call.tries)):
            session.execute(update(OutboxRow).where(ours).values(due_at=now(session) + pause_s))
            if miss.asked_pause_s:  # That holds for the other calls too.
                until = now(session) + miss.asked_pause_s
                session.execute(update(OutboxRow).where(OutboxRow.due_at < until).values(due_at=until))
        else:
            session.execute(delete(OutboxRow).where(ours))
    return not miss


def post_now(text: str, details: Mapping[str, object], tries: int) -> float | None:
    """For news that the database may have no room for. Returns the pause before any next try."""
    url = os.environ.get("OPFARM_WEBHOOK_URL")
    miss = _try(url, slack_body(secrets.token_hex(8), text, details), tries) if url else None
    return miss.pause_s(tries) if miss else None


def _claim(store: Store) -> OutboxRow | None:
    with store.read() as session:
        if _due(session) is None:
            return None
    with store.write() as session:
        if call := _due(session):
            call.tries, call.due_at = call.tries + 1, now(session) + _CLAIM_S
        return call


def _due(session: Session) -> OutboxRow | None:
    moment = now(session)
    due = select(OutboxRow).where(OutboxRow.due_at <= moment, OutboxRow.queued_at >= moment - KEPT_S)
    return session.scalar(due.order_by(OutboxRow.due_at).limit(1))


def _try(url: str, payload: Mapping[str, Any], tries: int) -> _Miss | None:
    if miss := _post(url.strip(), payload):
        given_up = " It is not tried again: check OPFARM_WEBHOOK_URL." if miss.is_final else ""
        log.warning("Try %d of a webhook call failed: %s.%s", tries, miss.cause, given_up)
    return miss


def _post(url: str, payload: Mapping[str, Any]) -> _Miss | None:
    """It follows no redirect, which would turn the POST into a GET and report success."""
    import httpx

    from opfarm.network import web_client

    def hides_the_url(record: logging.LogRecord) -> bool:
        return address.raw_path.decode() not in record.getMessage()

    try:
        address = httpx.URL(url)
        logging.getLogger("httpx").addFilter(hides_the_url)
        headers = {"Content-Type": "application/json", "User-Agent": user_agent_for(address.path)}
        body = json.dumps(body_for(address.path, payload))
        with (
            web_client(address, _TIMEOUT_S) as client,
            client.stream("POST", address, content=body, headers=headers) as answer,
        ):
            if answer.is_success:
                return None
            is_final = answer.is_client_error and answer.status_code not in _PASSING_REFUSALS
            asked_s = _asked_pause_s(answer.headers.get("Retry-After", ""))
            return _Miss(f"the answer was {answer.status_code}", is_final, asked_s)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        return _Miss("OPFARM_WEBHOOK_URL is no HTTP server")
    except (httpx.HTTPError, OSError, ImportError) as failure:  # A SOCKS proxy needs another package.
        return _Miss(type(failure).__name__)
    finally:
        logging.getLogger("httpx").removeFilter(hides_the_url)


def _asked_pause_s(retry_after: str) -> float:
    """The header is a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    try:
        is_number = re.fullmatch(r"[0-9.]+", retry_after)
        asked_s = (
            float(retry_after) if is_number else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0
    return min(max(asked_s, 0), KEPT_S / 2)
