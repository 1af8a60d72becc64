import hashlib

import pytest

from opfarm.execution import supervisor
from tests.agent.test_supervisor import with_series_of


@pytest.fixture
def series_of(monkeypatch):
    """Sets the seconds after which a device starts no further round of a call."""

    def set_seconds(seconds):
        script = with_series_of(seconds)
        monkeypatch.setattr(supervisor, "supervisor_script", lambda: script)
        monkeypatch.setattr(supervisor, "_script_hash", hashlib.sha256(script).hexdigest)

    return set_seconds
