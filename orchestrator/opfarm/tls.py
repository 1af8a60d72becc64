"""The authorities that opfarm trusts when the user names none."""

import ssl

import certifi


def default_tls_context() -> ssl.SSLContext:
    """The system's and certifi's. On a Mac, python.org's Python finds none in the system."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
