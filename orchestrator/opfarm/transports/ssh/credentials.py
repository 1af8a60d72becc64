"""What is offered to an ssh server, in order, and what to say when it takes none of it."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from opfarm.errors import DeviceError
from opfarm.transports.endpoint import DEFAULT_PASSWORD_ENV, Endpoint
from opfarm.transports.ssh.keys import LockedKey, certified_key, load_key, public_half, read_public
from opfarm.transports.ssh.route import Hop

_PROMPTS = 3
# An agent may ask its owner before it signs.
_AGENT_S = 25
_PASSWORD_METHODS = {"password", "keyboard-interactive"}


class LoginRefused(DeviceError):
    retryable = False


class CannotSign(paramiko.SSHException):
    """The agent lists a key, but would not use it."""


class Identity(paramiko.PKey):
    """A public key or a certificate, and what signs for it. paramiko ties a key to one certificate."""

    def __init__(self, source: str, blob: bytes, signer: paramiko.PKey) -> None:
        self.source = source
        self.public_blob = None
        self._blob = blob
        self._signer = signer

    def asbytes(self) -> bytes:
        return self._blob

    def get_name(self) -> str:
        return paramiko.Message(self._blob).get_text()

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        try:
            return self._signer.sign_ssh_data(data, algorithm)
        except (paramiko.SSHException, OSError) as error:
            raise CannotSign from error


Credential = Identity | str
"""A key or a password."""


class Credentials:
    """Keys are read late, and nobody is asked for a password while a key may still work."""

    def __init__(self, hop: Hop, endpoint: Endpoint, resources: ExitStack) -> None:
        self._hop = hop
        self._endpoint = endpoint
        self._resources = resources
        self._variable = endpoint.password_env or DEFAULT_PASSWORD_ENV
        self._offered: list[str] = []
        self._accepted: list[str] = []
        self._locked: LockedKey | None = None
        self._wanted: set[str] = set()
        self._unused_keys = self.identities()
        self._unused_passwords = self._passwords()
        self.used_prompt = False
        self._given = Path(endpoint.key_file).expanduser() if endpoint.key_file else None
        self._given_key: paramiko.PKey | None = None
        if self._given:
            try:
                self._given_key = self._signer(self._given)
            except LockedKey as locked:
                self._locked = locked

    def next_offer(self, methods: Iterable[str]) -> Credential | None:
        """`methods` are what the server takes now. They change when it wants a second proof."""
        self._wanted = set(methods)
        if "publickey" in self._wanted & self._hop.methods and (key := next(self._unused_keys, None)):
            self._offered.append(key.source)
            return key
        return next(self._unused_passwords, None) if self._takes_passwords() else None

    def note_accepted(self) -> None:
        """The server took the last offer, and wants more."""
        self._accepted.append(self._offered[-1])
        self._offered.clear()

    def refusal(self) -> DeviceError:
        if self._locked and not self._accepted and (self._given or not self._offered):
            return self._locked
        hint = f"Check the user name, and give --key a key that is in {self._hop.user}'s authorized_keys"
        if self._hop.is_jump:
            hint = "Give that host an IdentityFile in ~/.ssh/config, or load its key into the ssh agent"
        elif self._takes_passwords() and self._accepted:
            hint = f"Put the password in {self._variable}"
        elif self._takes_passwords():
            hint += f", or put the password in {self._variable}"
        if barred := sorted(self._wanted & {"publickey", *_PASSWORD_METHODS} - self._hop.methods):
            hint += f". Your ssh configuration turns off {' and '.join(barred)} logins to it"
        took = f" took {' and '.join(self._accepted)} as a first step, but" if self._accepted else ""
        if self._offered:
            problem = f"refused {', '.join(dict.fromkeys(self._offered))}"
        elif took:
            problem = f"also wants {' or '.join(sorted(self._wanted))}"
        else:
            problem = "refused the login, and there is no key or password to offer it"
        return LoginRefused(f"{self._hop}{took} {problem}.", f"{hint}.")

    def identities(self) -> Iterator[Identity]:
        """The keys that ssh would offer, but those named by a file first: servers allow few tries."""
        seen = set()
        for identity in self._candidates():
            if identity.asbytes() not in seen:
                seen.add(identity.asbytes())
                yield identity

    def _takes_passwords(self) -> bool:
        # The device's password is not for the hosts on the way to it.
        return not self._hop.is_jump and bool(_PASSWORD_METHODS & self._wanted & self._hop.methods)

    def _candidates(self) -> Iterator[Identity]:
        if self._given and self._given_key:
            yield from self._with_certificates(self._given, self._given_key)
            if not self._hop.is_jump:
                return
        for path in self._hop.identity_files:
            try:
                yield from self._with_certificates(path, self._signer(path))
            except LockedKey as locked:
                self._locked = self._locked or locked
            except DeviceError:
                continue
        # The agent may hold a certificate without its bare key.
        beside = (Path(f"{path}-cert.pub") for path in self._hop.identity_files)
        for path in self._hop.certificate_files or beside:
            if (blob := read_public(path)) and blob in self._agent_keys:
                yield Identity(f"the certificate {path}", blob, self._agent_keys[blob])
        # A locked PEM file does not tell which of the agent's keys it is.
        unidentified = self._given and not self._given_key and not public_half(self._given)
        if unidentified or not self._hop.identities_only:
            for blob, key in self._agent_keys.items():
                yield from self._certificates(self._hop.certificate_files, key)
                yield Identity("the ssh agent's keys", blob, key)

    def _signer(self, path: Path) -> paramiko.PKey:
        """The key in a file, or the agent's copy of one that is locked, in hardware or only a .pub."""
        private = Path(str(path).removesuffix("-cert.pub"))
        try:
            return load_key(private)
        except DeviceError:
            if (blob := public_half(path)) and (key := self._agent_keys.get(blob)):
                return key
            raise

    def _with_certificates(self, path: Path, key: paramiko.PKey) -> Iterator[Identity]:
        beside = (path, Path(f"{path}-cert.pub"))
        yield from self._certificates(self._hop.certificate_files or beside, key)
        yield Identity(f"the key {path}", key.asbytes(), key)

    def _certificates(self, paths: Iterable[Path], key: paramiko.PKey) -> Iterator[Identity]:
        for path in paths:
            if (blob := read_public(path)) and certified_key(blob) == key.asbytes():
                yield Identity(f"the certificate {path}", blob, key)

    @cached_property
    def _agent_keys(self) -> dict[bytes, paramiko.PKey]:
        agent = AgentSSH()
        if self._hop.agent_socket:
            connection = self._resources.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_AGENT_S)
            with suppress(paramiko.SSHException, OSError):
                connection.connect(self._hop.agent_socket)
                # paramiko.Agent knows no socket but SSH_AUTH_SOCK.
                agent._connect(connection)  # type: ignore[attr-defined]
        for key in agent.get_keys():
            # With it, paramiko takes a certificate for the bare key inside.
            key.inner_key = None  # type: ignore[attr-defined]
        return {key.asbytes(): key for key in agent.get_keys()}

    def _passwords(self) -> Iterator[str]:
        if (password := os.environ.get(self._variable)) is not None:
            self._offered.append(f"the password in {self._variable}")
            yield password
        if self._endpoint.ask_password:
            for _ in range(_PROMPTS):
                self.used_prompt = True
                self._offered.append("the typed password")
                yield self._endpoint.ask_password(f"Password for {self._hop}")
