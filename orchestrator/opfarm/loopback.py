"""The names by which a machine reaches only itself."""

LOOPBACK = ("localhost", "127.0.0.1", "::1")
