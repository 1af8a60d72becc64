from contextlib import closing

import pytest

from opfarm.transports import Endpoint
from tests.lab.boards import OpenSSHBoard
from tests.transports.openssh import RunningAgent

ENVIRONMENT = [
    "SSH_AUTH_SOCK",
    "OPFARM_SSH_PASSWORD",
    "ADB_SERVER_SOCKET",
    "ANDROID_ADB_SERVER_ADDRESS",
    "ANDROID_ADB_SERVER_HOST",
    "ANDROID_ADB_SERVER_PORT",
]


@pytest.fixture
def ssh_folder(tmp_path, monkeypatch):
    """An empty ~/.ssh, and none of the user's agent, password or adb server."""
    folder = tmp_path / "home/.ssh"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    for name in ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def endpoint(tmp_path, ssh_folder):
    def make(url, key_file=None, **options):
        return Endpoint(url, tmp_path / "state/known_hosts", key_file and str(key_file), **options)

    return make


@pytest.fixture
def agent(tmp_path_factory, ssh_folder, monkeypatch):
    with closing(RunningAgent(tmp_path_factory.mktemp("a") / "s")) as started:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(started.address))
        yield started


@pytest.fixture(scope="module")
def own_board(lab, tmp_path_factory):
    """An OpenSSH board for one file's tests, which may configure its server."""
    with closing(OpenSSHBoard(tmp_path_factory.mktemp("own"), lab.key_file)) as board:
        yield board
