"""OpenSSH's own programs, which say what opfarm should do."""

import os
import socket
import subprocess

import pytest

from opfarm.errors import DeviceError
from opfarm.transports import connect
from tests.lab.machine import wait_until


class RunningAgent:
    def __init__(self, address):
        self.address = address
        # With this, the agent refuses to sign with a key that was added by `ssh-add -c`.
        environment = os.environ | {"SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(["ssh-agent", "-D", "-a", address], env=environment, **quiet)
        wait_until(self._answers, "the agent to listen")

    def add(self, *arguments):
        environment = os.environ | {"SSH_AUTH_SOCK": str(self.address)}
        subprocess.run(["ssh-add", "-q", *arguments], env=environment, check=True)

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.address)) == 0


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


def write_config(ssh_folder, text):
    """ssh ignores HOME, so the ending keeps it away from the real user's files."""
    (ssh_folder / "config").write_text(f"""{text}
        Host *
            UserKnownHostsFile {ssh_folder}/known_hosts
            GlobalKnownHostsFile {ssh_folder}/global
            IdentityFile {ssh_folder}/absent
            StrictHostKeyChecking accept-new
            UpdateHostKeys no
    """)


def ssh(ssh_folder, url):
    command = ["ssh", "-v", "-F", ssh_folder / "config", "-oBatchMode=yes", url, "true"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def home_of(endpoint):
    with connect(endpoint) as transport:
        return transport.run("echo $HOME").stdout.decode().strip()


def refusal(endpoint):
    with pytest.raises(DeviceError) as caught:
        connect(endpoint)
    assert not caught.value.retryable
    return caught.value
