"""Which addresses are this machine's own, and which certificates it trusts."""

import ssl

import certifi

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def default_tls_context() -> ssl.SSLContext:
    """The system's and certifi's. On a Mac, python.org's Python finds none in the system."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
