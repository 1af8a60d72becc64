"""Host keys: checked against all that ssh knows, and pinned at first use in opfarm's own file."""

import base64
import hashlib
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import paramiko
from filelock import FileLock

from opfarm.errors import DeviceError, InfrastructureError
from opfarm.transports.ssh import known_hosts
from opfarm.transports.ssh.known_hosts import AUTHORITY, REVOKED, KnownKey
from opfarm.transports.ssh.route import Hop

_COMMAND = "the output of KnownHostsCommand"


class HostKeys:
    """What is known of one host."""

    def __init__(self, pin_file: Path, hop: Hop) -> None:
        self._pin_file = pin_file
        self._hop = hop

    def in_order(self, algorithms: Sequence[str]) -> list[str]:
        """A server has several keys. Ask first for one that can be checked."""
        known = self._users_keys(self._hop.key_name) + known_hosts.keys_from_command(self._hop, None)
        users = {entry.key_type for entry in known if not entry.marker}
        pinned = {entry.key_type for entry in self._pins()}

        def rank(algorithm: str) -> tuple[bool, bool]:
            key_type = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
            return key_type not in users, key_type not in pinned

        plain = sorted(algorithms, key=rank)
        if any(entry.marker == AUTHORITY for entry in known + self._users_keys(self._hop.principal)):
            return [f"{algorithm}-cert-v01@openssh.com" for algorithm in plain] + plain
        return plain

    def verify(self, key: paramiko.PKey) -> None:
        known = self._users_keys(self._hop.key_name) + known_hosts.keys_from_command(self._hop, key)
        self._refuse_revoked(key, known)
        vouched = self._vouches(known, key)
        if not vouched:
            self._refuse_other(key, [entry for entry in known if not entry.marker])
            # For a host that is not listed with its port, ssh also takes a match without the port.
            vouched = self._vouches(self._users_keys(self._hop.principal), key)
        if self._hop.must_be_known and not vouched:
            raise DeviceError(
                f"The host key of {self._hop} ({key.fingerprint}) is not known to ssh, "
                "and StrictHostKeyChecking is on for it.",
                "Check that fingerprint on the device, then add the key to ~/.ssh/known_hosts, for example "
                "by logging in once with `ssh -o StrictHostKeyChecking=ask`.",
                retryable=False,
            )
        # The user's files may know the host by another type of key than the one that was pinned.
        self._refuse_other(
            key, [pin for pin in self._pins() if not vouched or pin.key_type == key.get_name()]
        )

    def pin(self, key: paramiko.PKey) -> None:
        if any(entry.blob == key.asbytes() for entry in self._pins()):
            return
        with self._editing() as lines:
            # Another process may have pinned a key since the last look.
            self.verify(key)
            line = f"{self._hop.key_name} {key.get_name()} {key.get_base64()}"
            if line not in lines:
                lines.append(line)

    def forget(self) -> None:
        if self._pins():
            with self._editing() as lines:
                for entry in self._pins():
                    lines.remove(entry.line)

    def _pins(self) -> list[KnownKey]:
        return known_hosts.keys_in(self._pin_file, self._hop.key_name)

    def _users_keys(self, name: str) -> list[KnownKey]:
        return [entry for file in self._hop.known_hosts_files for entry in known_hosts.keys_in(file, name)]

    def _vouches(self, known: list[KnownKey], key: paramiko.PKey) -> bool:
        authorities = [entry.blob for entry in known if entry.marker == AUTHORITY]
        listed = any(not entry.marker and entry.blob == key.asbytes() for entry in known)
        return listed or known_hosts.is_certified(key, self._hop.principal, authorities)

    def _refuse_revoked(self, key: paramiko.PKey, known: list[KnownKey]) -> None:
        blobs = (key.asbytes(), known_hosts.signer_of(key))
        places = [entry.file for entry in known if entry.marker == REVOKED and entry.blob in blobs]
        places += [file for file in self._hop.revoked_keys_files if known_hosts.is_revoked_by(file, key)]
        if places:
            raise DeviceError(
                f"The host key of {self._hop} ({key.fingerprint}) is revoked in {places[0] or _COMMAND}.",
                "Give the device a new host key.",
                retryable=False,
            )

    def _refuse_other(self, key: paramiko.PKey, expected: list[KnownKey]) -> None:
        if expected and all(entry.blob != key.asbytes() for entry in expected):
            raise self._changed(next((e for e in expected if e.key_type == key.get_name()), expected[0]), key)

    @contextmanager
    def _editing(self) -> Iterator[list[str]]:
        """Writers take turns, and replace the file whole, so readers need no lock."""
        try:
            self._pin_file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._pin_file}.lock", timeout=60):
                lines = known_hosts.read_lines(self._pin_file)
                yield lines
                draft = Path(f"{self._pin_file}.new")
                draft.write_text("".join(f"{line}\n" for line in lines))
                draft.replace(self._pin_file)
        except OSError as error:
            raise InfrastructureError(
                f"Cannot write {self._pin_file}: {error.strerror or error}.",
                "Check that folder, and the host's free space.",
            ) from None

    def _changed(self, known: KnownKey, key: paramiko.PKey) -> DeviceError:
        digest = base64.b64encode(hashlib.sha256(known.blob).digest()).decode().rstrip("=")
        if known.file == self._pin_file and not self._hop.is_jump:
            cure = "run `opfarm device remove NAME` and add it again"
        elif not known.file:
            cure = "give KnownHostsCommand the new key"
        elif {"*", "?"} & {*known.line.split()[0]}:
            cure = f"add its new key to that file, where the line for {known.line.split()[0]} covers it"
        else:
            cure = f"run `{shlex.join(['ssh-keygen', '-R', self._hop.key_name, '-f', str(known.file)])}`"
        return DeviceError(
            f"The host key of {self._hop} has changed: it was SHA256:{digest} (in {known.file or _COMMAND}), "
            f"and is now {key.fingerprint}.",
            f"If it was reflashed or replaced, {cure}. If not, another machine is answering at its address.",
            retryable=False,
        )
