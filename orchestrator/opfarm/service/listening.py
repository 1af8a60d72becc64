"""Where the orchestrator's server listens."""

import errno
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from opfarm.errors import InfrastructureError, SpecError
from opfarm.host_identity import network_names
from opfarm.network import LOOPBACK

DEFAULT_PORT = 8470
_EVERYWHERE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Listening:
    address: str = "127.0.0.1"
    port: int | None = None
    """None is the default port if it is free, else any free one."""
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def names(self) -> list[str]:
        """What clients call the server, the usual name first."""
        usual = [*network_names(), self.address] if self.address in _EVERYWHERE else [self.address]
        certified = _names_in(self.tls_cert) if self.tls_cert else []
        if self.address in LOOPBACK:
            certified = [name for name in certified if name in LOOPBACK]
        # A browser refuses any name that the certificate does not list.
        return usual if usual[0] in certified else [*certified[:1], *usual]

    def arguments(self) -> list[str]:
        """For `opfarm up` and `opfarm serve`."""
        files = {"tls-cert": self.tls_cert, "tls-key": self.tls_key}
        given = {"listen": self.address, "port": self.port} | {
            k: v and v.absolute() for k, v in files.items()
        }
        return [f"--{name}={value}" for name, value in given.items() if value is not None]

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.names[0]}]" if ":" in self.names[0] else self.names[0]
        return f"{'https' if self.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"

    def open(self) -> socket.socket:
        self._check_certificate()
        port = DEFAULT_PORT if self.port is None else self.port
        try:
            try:
                return self._bind(port)
            except OSError as error:
                if self.port is None and error.errno == errno.EADDRINUSE:
                    return self._bind(0)
                raise
        except (OSError, ValueError) as error:
            cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
            raise InfrastructureError(
                f"Cannot listen on {self.address} port {port}: {cause}.",
                "Give a free --port, and an address of this machine to --listen.",
            ) from error

    def _bind(self, port: int) -> socket.socket:
        family, *_, address = min(socket.getaddrinfo(self.address, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, backlog=2048)
        # Connections inherit it. asyncio sets it only on sockets of its own making.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def _check_certificate(self) -> None:
        hint = "Give --tls-cert and --tls-key: a certificate and its unencrypted key, in PEM form."
        if self.tls_key and not self.tls_cert:
            raise SpecError("A TLS key was given without its certificate.", hint)
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key, "")
            except OSError as error:
                raise SpecError(f"The certificate {self.tls_cert} cannot be used: {error}.", hint) from error


def _names_in(certificate: Path) -> list[str]:
    """The names and addresses that it lists, without wildcards."""
    from cryptography import x509

    try:
        extensions = x509.load_pem_x509_certificates(certificate.read_bytes())[0].extensions
        listed = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (OSError, ValueError, x509.ExtensionNotFound):
        return []
    names = [name for name in listed.get_values_for_type(x509.DNSName) if "*" not in name]
    return [*names, *map(str, listed.get_values_for_type(x509.IPAddress))]
