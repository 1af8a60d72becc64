"""Which addresses are this machine's own, and which certificates it trusts."""

import ssl
from typing import TYPE_CHECKING

import certifi

if TYPE_CHECKING:
    import httpx

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def default_tls_context() -> ssl.SSLContext:
    """The system's and certifi's. On a Mac, python.org's Python finds none in the system."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def web_client(address: "httpx.URL", timeout_s: float) -> "httpx.Client":
    """For a server that is not opfarm's. It uses no proxy for this machine's loopback."""
    import httpx

    return httpx.Client(
        verify=default_tls_context(), timeout=timeout_s, trust_env=address.host not in LOOPBACK
    )
