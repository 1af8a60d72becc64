"""The dashboard's sessions and one-time links. A browser holds a secret of its own, never the token."""

import secrets

from sqlalchemy import delete

from opfarm.access.tokens import Caller, caller_of, digest_of, live_tokens
from opfarm.redaction import TOKEN_PREFIX
from opfarm.store.database import Store, now
from opfarm.store.tables.access import LoginRow, TokenRow

LOGIN_S = 30 * 86400
LINK_S = 300


def log_in(store: Store, token: str) -> str:
    """The session's secret. The caller has checked the token."""
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    with store.write() as session:
        moment = now(session)
        session.execute(delete(LoginRow).where(LoginRow.expires_at < moment))
        session.add(
            LoginRow(digest=digest_of(secret), token_digest=digest_of(token), expires_at=moment + LOGIN_S)
        )
    return secret


def log_out(store: Store, secret: str) -> None:
    with store.write() as session:
        session.execute(delete(LoginRow).where(LoginRow.digest == digest_of(secret)))


def logged_in(store: Store, secret: str) -> Caller | None:
    with store.read() as session:
        current = (LoginRow.digest == digest_of(secret)) & (LoginRow.expires_at > now(session))
        return caller_of(session.scalar(live_tokens().join(LoginRow).where(current)))


def create_link(store: Store, server: str, user: str) -> str:
    """Its sessions hang on a token whose secret nobody has. Revoking that token ends them."""
    code, name = _secret(), f"dashboard:{user}"
    with store.write() as session:
        moment = now(session)
        token = session.scalar(live_tokens().filter_by(name=name))
        if token is None:
            token = TokenRow(digest=digest_of(_secret()), name=name, role="admin", user=user)
            token.created_by, token.created_at = user, moment
            session.add(token)
            session.flush()
        session.execute(delete(LoginRow).where(LoginRow.expires_at < moment))
        session.add(LoginRow(digest=_key(code), token_digest=token.digest, expires_at=moment + LINK_S))
    return f"{server}/login#{code}"  # A browser sends no fragment, so the code reaches no proxy's log.


def redeem_link_code(store: Store, code: str) -> str | None:
    """A session's secret; None for a code that is unknown, used or too old."""
    with store.read() as session:  # Anyone can call this, so a wrong code must not take the write lock.
        if session.get(LoginRow, _key(code)) is None:
            return None
    secret = _secret()
    with store.write() as session:
        link, moment = session.get(LoginRow, _key(code)), now(session)
        if (
            link is None
            or link.expires_at <= moment
            or session.get_one(TokenRow, link.token_digest).revoked_at
        ):
            return None
        link.digest, link.expires_at = digest_of(secret), moment + LOGIN_S
    return secret


def _secret() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def _key(code: str) -> str:
    """No cookie hashes to this, so a code cannot serve as a session without being used up."""
    return f"link:{digest_of(code)}"
