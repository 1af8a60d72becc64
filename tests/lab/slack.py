"""A stand-in for Slack's incoming webhook, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "T000/B000/planted"
HANG_UP = 0


@contextmanager
def listening(monkeypatch, path=f"/services/{SECRET}", login=""):
    """It keeps its `calls` and their `headers`, and gives `answers` in turn, then 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert (self.path, self.headers["Content-Type"]) == (path, "application/json")
            server.headers.append(self.headers)
            server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if status := server.answers.pop(0) if server.answers else 200:
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                if server.retry_after:
                    self.send_header("Retry-After", server.retry_after)
                self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.headers, server.answers, server.retry_after = [], [], [], None
        monkeypatch.setenv("OPFARM_WEBHOOK_URL", f"http://{login}127.0.0.1:{server.server_port}{path}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
