"""From an address to a logged-in ssh connection, through whatever lies between."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from typing import IO

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from opfarm.errors import ConnectionLost, DeviceError
from opfarm.transports.call import last_words
from opfarm.transports.endpoint import Endpoint
from opfarm.transports.ssh.credentials import Credential, Credentials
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
        self.credentials = Credentials(hop, endpoint)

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
        if self._offer(link, None):
            return link
        for credential in self.credentials.offers(self._methods):
            try:
                accepted = self._offer(link, credential)
            except LINK_ERRORS:
                # Servers hang up after a few refusals, and on a person who is slow to type.
                link.close()
                link = self._handshake()
                accepted = self._offer(link, credential)
            if accepted:
                return link
        raise self.credentials.refusal()

    def _offer(self, link: paramiko.Transport, credential: Credential | None) -> bool:
        try:
            with time_limit(link, _LOGIN_S):
                if credential is None:
                    link.auth_none(self._hop.user)
                elif isinstance(credential, str):
                    link.auth_password(self._hop.user, credential)
                else:
                    link.auth_publickey(self._hop.user, credential)
        except paramiko.BadAuthenticationType as error:
            self._methods = error.allowed_types
        except paramiko.AuthenticationException:
            if not link.is_active():
                raise EOFError from None
        return link.is_authenticated()

    def _handshake(self) -> paramiko.Transport:
        link = paramiko.Transport(self._dial())
        self._resources.callback(link.close)
        link.set_log_channel(_log.name)
        # The time limits here are the only ones, so that a timeout is never taken for a refusal.
        link.banner_timeout = link.handshake_timeout = link.auth_timeout = self._hop.timeout_s + 2 * _LOGIN_S
        options, expected = link.get_security_options(), self._host_keys.expected_types()
        options.key_types = sorted(
            options.key_types,
            key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in expected,
        )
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
        if "protocol banner" in str(error):
            return "what answers there is not an ssh server, or it hung up"
        return getattr(error, "strerror", None) or str(error).rstrip(".") or "it hung up"


def _end_proxy(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
