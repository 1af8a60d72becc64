"""From an address to a logged-in ssh connection, through whatever lies between."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from opfarm.errors import ConnectionLost, DeviceError
from opfarm.transports.call import last_words
from opfarm.transports.endpoint import Endpoint
from opfarm.transports.ssh.credentials import CannotSign, Credential, Credentials
from opfarm.transports.ssh.host_keys import HostKeys
from opfarm.transports.ssh.limits import LINK_ERRORS, time_limit
from opfarm.transports.ssh.route import Hop

_KEEPALIVE_S = 15
_LOGIN_S = 30

# paramiko logs a traceback for each failure that it also raises.
_log = logging.getLogger("opfarm.paramiko")
_log.addHandler(logging.NullHandler())
_log.propagate = False


class Login:
    """One hop's connection. All that it opens is closed by `resources`."""

    def __init__(
        self, hop: Hop, endpoint: Endpoint, via: paramiko.Transport | None, resources: ExitStack
    ) -> None:
        self._hop = hop
        self._via = via
        self._resources = resources
        self._host_keys = HostKeys(endpoint.known_hosts, hop)
        self._proxy_log: IO[bytes] | None = None
        self._methods: list[str] = []
        self._first_steps: list[Credential] = []
        self._link: paramiko.Transport | None = None
        self.credentials = Credentials(hop, endpoint, resources)

    def open(self) -> paramiko.Transport:
        try:
            link = self._authenticate()
        except IncompatiblePeer as error:
            raise DeviceError(
                f"The ssh server of {self._hop} is too old: it shares no algorithm with opfarm ({error}).",
                "DSA and SHA-1 are not supported. Update it (OpenSSH 7.2, Dropbear 2020.79 or later), "
                "or give it an ECDSA or Ed25519 host key.",
                retryable=False,
            ) from None
        except (*LINK_ERRORS, UnicodeError) as error:
            raise ConnectionLost(
                f"Cannot reach {self._hop}: {self._reason(error)}.",
                "Check the address, that the device is on, and that its ssh server is running.",
            ) from None
        # Only now, so that a mistyped address leaves no pin behind.
        self._host_keys.pin(link.get_remote_server_key())
        link.set_keepalive(_KEEPALIVE_S)
        return link

    def _authenticate(self) -> paramiko.Transport:
        link = self._handshake()
        self._offer(link, None)
        while not link.is_authenticated():
            if (credential := self.credentials.next_offer(self._methods)) is None:
                raise self.credentials.refusal()
            try:
                wants_more = self._offer(link, credential)
            except CannotSign:
                link = self._start_again(link)
                continue
            except LINK_ERRORS:
                # Servers hang up after a few refusals, and on a person who is slow to type.
                link = self._start_again(link)
                wants_more = self._offer(link, credential)
            if wants_more:
                self._first_steps.append(credential)
                self.credentials.note_accepted()
        return link

    def _start_again(self, lost: paramiko.Transport) -> paramiko.Transport:
        lost.close()
        link = self._handshake()
        for credential in self._first_steps:
            self._offer(link, credential)
        return link

    def _offer(self, link: paramiko.Transport, credential: Credential | None) -> bool:
        """Whether the server took it as one step of several."""
        user, further = self._hop.user, []
        try:
            with time_limit(link, _LOGIN_S):
                if credential is None:
                    further = link.auth_none(user)
                elif not isinstance(credential, str):
                    further = link.auth_publickey(user, credential)
                elif "password" in self._hop.methods.intersection(self._methods):
                    further = link.auth_password(user, credential, fallback=False)
                else:
                    further = link.auth_interactive(user, partial(_answer, credential))
        except paramiko.BadAuthenticationType as error:
            self._methods = error.allowed_types
        except paramiko.AuthenticationException:
            if not link.is_active():
                raise EOFError from None
        self._methods = further or self._methods
        return bool(further)

    def _handshake(self) -> paramiko.Transport:
        link = self._link = paramiko.Transport(self._dial())
        self._resources.callback(link.close)
        link.set_log_channel(_log.name)
        # The time limits here are the only ones, so that a timeout is never taken for a refusal.
        link.banner_timeout = link.handshake_timeout = link.auth_timeout = self._hop.timeout_s + 2 * _LOGIN_S
        options = link.get_security_options()
        options.key_types = self._host_keys.in_order(options.key_types)
        # GCM needs no second pass for a MAC, which is most of what a large push costs at either end.
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        with time_limit(link, self._hop.timeout_s):
            link.start_client()
        self._host_keys.verify(link.get_remote_server_key())
        return link

    def _dial(self) -> socket.socket | paramiko.Channel:
        place = (self._hop.host, self._hop.port)
        if self._via:
            with time_limit(self._via, self._hop.timeout_s):
                return self._via.open_channel("direct-tcpip", place, ("127.0.0.1", 0))
        if self._hop.proxy_command:
            return self._start_proxy(self._hop.proxy_command)
        connection = self._resources.enter_context(socket.create_connection(place, self._hop.timeout_s))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _start_proxy(self, command: str) -> socket.socket:
        # paramiko's own ProxyCommand uses no shell, never reaps its child, and spins when that child ends.
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        self._proxy_log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            process = subprocess.Popen(
                command,
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._proxy_log,
                start_new_session=True,
            )
        self._resources.callback(_end_proxy, process)
        return ours

    def _reason(self, error: Exception) -> str:
        if self._proxy_log:
            self._proxy_log.seek(0)
            if said := last_words(self._proxy_log.read()):
                return f"its ProxyCommand said: {said}"
        if isinstance(error, TimeoutError):
            return "it did not answer in time"
        if isinstance(error, paramiko.ChannelException):
            return f"the jump host could not connect to it ({error.text})"
        if isinstance(error, paramiko.SSHException) and self._link and not self._link.remote_version:
            return "what answers there is not an ssh server, or it hung up"
        return getattr(error, "strerror", None) or str(error).rstrip(".") or "it hung up"


def _answer(password: str, _title: str, _text: str, prompts: list[tuple[str, bool]]) -> list[str]:
    """Only a lone prompt is taken to ask for the password."""
    return [password] if len(prompts) == 1 else [""] * len(prompts)


def _end_proxy(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
