import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import certifi
import httpx
import pytest

from opfarm.notifications.webhook import _post
from opfarm.store.file_client import connect
from tests.serving import write_certificate


class Agreeing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()


@pytest.mark.parametrize("authority", ["the system", "certifi", "nobody"])
def test_a_certificate_is_trusted_if_the_system_or_certifi_vouches_for_it(tmp_path, monkeypatch, authority):
    certificate, key = write_certificate(tmp_path, ["localhost"])
    monkeypatch.delenv("OPFARM_CA_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
    monkeypatch.setenv(
        "SSL_CERT_FILE", str(certificate if authority == "the system" else tmp_path / "absent")
    )
    if authority == "certifi":
        monkeypatch.setattr(certifi, "where", lambda: str(certificate))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Agreeing) as server:
        server.socket = serving.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"https://localhost:{server.server_port}"
        try:
            with connect(url, "token") as client:
                if authority == "nobody":
                    assert _post(url, {"text": ""}).cause == "ConnectError"
                    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                        client.post("/")
                else:
                    assert (_post(url, {"text": ""}), client.post("/").status_code) == (None, 204)
        finally:
            server.shutdown()
