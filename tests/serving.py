"""The real HTTP server in a thread of the test, behind a relay; and a certificate for TLS."""

import datetime
import ipaddress
import secrets
import socket
import threading
from contextlib import closing

import httpx
import pytest
import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from opfarm import Farm
from opfarm.access.tokens import create_token
from opfarm.service.listening import Listening
from opfarm.store.database import Store
from opfarm.web.server import create_app
from tests.lab.relay import Relay


class Server:
    def __init__(self, store):
        self.store = store
        self.app = create_app(store)
        self._clients = []
        listener = Listening(port=0).open()
        address = listener.getsockname()
        self.relay = Relay(lambda: socket.create_connection(address))
        self.url = f"http://127.0.0.1:{self.relay.port}"
        self.addresses = {address, ("127.0.0.1", self.relay.port)}
        config = uvicorn.Config(self.app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def token(self, role):
        return create_token(self.store, f"{role}-{secrets.token_hex(3)}", role, role, "test").token

    def client(self, role=None):
        headers = {"Authorization": f"Bearer {self.token(role)}"} if role else {}
        client = httpx.Client(base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=100)
        self._clients.append(client)
        return client

    def farm(self, role):
        self._clients.append(Farm(url=self.url, token=self.token(role)))
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        self.relay.close()
        self._server.should_exit = True
        self._thread.join(100)


@pytest.fixture
def server(sqlite_store):
    started = Server(sqlite_store)
    yield started
    started.close()


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    """For tests that do not mind what the others left in its store."""
    with closing(Store(tmp_path_factory.mktemp("farm"))) as store, closing(Server(store)) as started:
        yield started


def write_certificate(folder, names=()):
    """A self-signed one for `names`, or else 127.0.0.1 alone, and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "opfarm test")])
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
        .add_extension(
            x509.SubjectAlternativeName(
                [*map(x509.DNSName, names)] or [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
            ),
            False,
        )
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / "cert.pem", folder / "key.pem"
