"""The webhook. A call is first a row, so it is made if and only if its cause was committed."""

import json
import logging
import os
import secrets
from collections.abc import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from opfarm.store.database import Store, now
from opfarm.store.tables import OutboxRow

KEPT_S = 24 * 3600
_TIMEOUT_S = 10
_CLAIM_S = 120
_LONGEST_PAUSE_S = 600
_TEXT_CHARACTERS = 3900
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
log = logging.getLogger(__name__)


def queue_webhook(session: Session, text: str, details: Mapping[str, object]) -> None:
    """`text` is plain: it is escaped here, so that no name can ping a channel or pose as a link."""
    moment, call_id = now(session), secrets.token_hex(8)
    shown = text if len(text) <= _TEXT_CHARACTERS else text[:_TEXT_CHARACTERS] + "…"
    payload = {"text": shown.translate(_SLACK_ESCAPES), "id": call_id, "details": dict(details)}
    session.execute(delete(OutboxRow).where(OutboxRow.queued_at < moment - KEPT_S))
    session.add(OutboxRow(id=call_id, payload=payload, queued_at=moment, due_at=moment))


def deliver_next(store: Store) -> bool:
    """Make the call that is due first. True if one got through."""
    url = os.environ.get("OPFARM_WEBHOOK_URL")
    call = _claim(store) if url else None
    if not url or call is None:
        return False
    problem = _post(url, call.payload)
    with store.write() as session:
        if row := session.get(OutboxRow, call.id):
            if problem:
                row.due_at = now(session) + min(2 ** min(row.tries - 1, 20), _LONGEST_PAUSE_S)
            else:
                session.delete(row)
    if problem:
        log.warning("Try %d of a webhook call failed: %s.", call.tries, problem)
    return not problem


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


def _post(url: str, payload: Mapping[str, object]) -> str | None:
    """What went wrong, in words that never hold the URL. httpx would log it, so this is urllib."""
    from http.client import HTTPException
    from urllib import error, request

    from opfarm.network import default_tls_context

    # Without a redirect handler, which would turn the POST into a GET and report success.
    opener = request.OpenerDirector()
    for handler in (request.ProxyHandler, request.HTTPHandler, request.UnknownHandler):
        opener.add_handler(handler())
    opener.add_handler(request.HTTPSHandler(context=default_tls_context()))
    try:
        call = request.Request(url, json.dumps(payload).encode(), {"Content-Type": "application/json"})
        with opener.open(call, timeout=_TIMEOUT_S) as answer:
            return None if 200 <= answer.status < 300 else f"the answer was {answer.status}"
    except (OSError, HTTPException, ValueError) as failure:
        cause = failure.reason if isinstance(failure, error.URLError) else failure
        return type(cause).__name__ if isinstance(cause, OSError) else "OPFARM_WEBHOOK_URL is no HTTP server"
