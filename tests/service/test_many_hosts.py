import json
import os
import pickle
import socket
import subprocess
from contextlib import closing

import pytest
import redis

from opfarm.errors import InfrastructureError, OpfarmError
from opfarm.scheduling.broker import RUN_ATTEMPT, TICK_QUEUE, broker_url, celery_app, check_broker, queue_of
from opfarm.service import beat, worker
from opfarm.store.database import Store
from tests import networks
from tests.lab import postgres as lab_postgres
from tests.lab.machine import wait_until
from tests.serving import Server, write_certificate
from tests.user import ENDLESS, QUICK, artifact

PASSWORD = "planted-redis-password"


class SecureRedis:
    """A real redis-server that takes only TLS, with a password."""

    def __init__(self, program, folder):
        self.cert, key = write_certificate(folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = {"port": 0, "tls-port": port, "bind": "127.0.0.1", "requirepass": PASSWORD, "save": ""}
        settings |= {"tls-cert-file": self.cert, "tls-key-file": key, "tls-auth-clients": "no", "dir": folder}
        self._command = [
            program,
            *(str(word) for name, value in settings.items() for word in (f"--{name}", value)),
        ]
        self.url = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url, ssl_ca_certs=self.cert, socket_timeout=100)
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept" in line for line in self._process.stdout)

    def close(self):
        self.client.close()
        self._process.kill()
        self._process.communicate()


@pytest.fixture
def broker(redis_server_path, tmp_path, monkeypatch):
    with closing(SecureRedis(redis_server_path / "redis-server", tmp_path)) as started:
        monkeypatch.setenv("OPFARM_BROKER_URL", started.url)
        monkeypatch.setenv("OPFARM_CA_FILE", str(started.cert))
        yield started


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_lab_host_with_no_shared_files_runs_its_devices_at_once_through_broker_trouble(
    cli, postgres_store, broker, model, tmp_path
):
    def add(name):
        cli("device", "add", name, "local://", "--host", "lab1", "--work-dir", tmp_path / name)

    log = tmp_path / "worker.log"
    with closing(Server(postgres_store)) as server, log.open("w") as stderr:
        token = server.token("worker")
        lab = {
            "OPFARM_HOME": str(tmp_path / "lab1"),
            "OPFARM_SERVER_URL": server.url,
            "OPFARM_WORKER_TOKEN": token,
        }
        running = cli.start("worker", "--host", "lab1", env=os.environ | lab, stderr=stderr)
        add("first")
        endless = cli.json("submit", model, "--device", "first", *ENDLESS)["id"]
        try:
            wait_until(lambda: list(tmp_path.glob("first/attempts/*/rounds/*/records.jsonl")), "a runner")

            broker.close()
            broker.start()
            with celery_app(broker.url).producer_or_acquire() as producer:
                producer.publish(
                    pickle.dumps(Trap(tmp_path / "unpickled")),
                    routing_key=queue_of("lab1"),
                    headers={"task": RUN_ATTEMPT, "id": "1"},
                    content_type="application/x-python-serialize",
                    content_encoding="binary",
                )
            wait_until(lambda: "ContentDisallowed" in log.read_text(), "the pickle to be refused")
            broker.client.flushall()

            add("second")
            job = cli.json("submit", model, "--device", "second", *QUICK, "--level", "off")["id"]
            cli.wait_for(job, lambda found: found["finished_at"], "the second device's job")
            assert cli.json("job", "show", endless)["status"] == "running"
        finally:
            cli("job", "cancel", endless)
            cli.wait_for(endless, lambda found: found["finished_at"], "the cancel")
        running.terminate()
        assert running.wait(100) == 0

    result = cli.json("job", "show", job)
    assert result["status"] == "succeeded" and not (tmp_path / "unpickled").exists()
    assert artifact(result, "round-1/records.jsonl").is_relative_to(cli.home)
    assert list(tmp_path.glob(f"lab1/file-cache/*/{result['model']['sha256']}"))
    assert job in {json.loads(line).get("job") for line in log.read_text().splitlines()}
    said = log.read_text() + json.dumps(result) + cli.log(job) + cli("status", "--json").stdout
    assert not [secret for secret in (PASSWORD, lab_postgres.PASSWORD, token) if secret in said]


def test_a_lab_host_fetches_the_next_model_while_its_board_runs(
    cli, postgres_store, broker, openssh_board, model, tmp_path
):
    with closing(Server(postgres_store)) as server:
        lab = {"OPFARM_SERVER_URL": server.url, "OPFARM_WORKER_TOKEN": server.token("worker")}
        lab["OPFARM_HOME"] = str(tmp_path / "lab1")
        running = cli.start("worker", "--host", "lab1", env=os.environ | lab, stderr=subprocess.DEVNULL)
        cli.add("board", openssh_board, "--host", "lab1")
        endless = cli.json("submit", model, "--device", "board", *ENDLESS)["id"]
        try:
            wider = networks.classifier(tmp_path / "wider.onnx", width=96)
            job = cli.json("submit", wider, "--device", "board", *QUICK, "--level", "off")
            wait_until(lambda: list(tmp_path.glob(f"lab1/file-cache/*/{job['model']['sha256']}")), "it")
            assert cli.json("job", "show", job["id"])["status"] == "queued"
        finally:
            cli("job", "cancel", endless)
        assert cli.json("job", "wait", job["id"])["status"] == "succeeded"
        running.terminate()
        assert running.wait(100) == 0


def test_ticks_expire_carry_nothing_and_never_pile_up(broker):
    app = celery_app(broker.url)
    scheduler = beat._Scheduler(app, lazy=True)
    for _ in range(3):
        scheduler.apply_entry(scheduler.add(name="tick", task="opfarm.tick", schedule=1))
    (message,) = broker.client.lrange(TICK_QUEUE, 0, -1)
    sent = json.loads(message)
    assert sent["headers"]["expires"] and sent["content-type"] == "application/json"
    assert PASSWORD.encode() not in message


def test_a_broker_is_refused_unless_its_certificate_and_password_hold(broker, tmp_path, monkeypatch):
    def failure(url):
        with pytest.raises(InfrastructureError) as raised:
            monkeypatch.setenv("OPFARM_BROKER_URL", url)
            check_broker(celery_app(broker_url(tmp_path)), 0)
        assert "planted" not in raised.value.message
        return raised.value.message

    check_broker(celery_app(broker.url), 0)
    assert "password" in failure(broker.url.replace(PASSWORD, "planted-wrong"))
    assert "mismatch" in failure(broker.url.replace("127.0.0.1", "localhost"))
    for password in ("planted/x", "1/planted", "1#planted", "planted;x"):
        assert "not a Redis address" in failure(broker.url.replace(PASSWORD, password))
    monkeypatch.delenv("OPFARM_CA_FILE")
    assert "CERTIFICATE_VERIFY_FAILED" in failure(broker.url)


@pytest.mark.parametrize(
    ("host", "changed", "said"),
    [
        ("lab 1", {}, "cannot be a host's name"),
        ("local", {}, "Give --host"),
        ("lab1", {"OPFARM_DATABASE_URL": ""}, "needs OPFARM_DATABASE_URL"),
        ("lab1", {"OPFARM_BROKER_URL": ""}, "needs OPFARM_BROKER_URL"),
        ("lab1", {"OPFARM_LEASE_S": "30s"}, "OPFARM_LEASE_S is '30s'"),
        ("lab1", {}, "The server refused this host"),
    ],
)
def test_a_lab_host_that_could_run_no_job_says_so_as_it_starts(
    server, tmp_path, monkeypatch, host, changed, said
):
    monkeypatch.setenv("OPFARM_SERVER_URL", server.url)
    monkeypatch.setenv("OPFARM_WORKER_TOKEN", "opf_revoked")
    with closing(Store(tmp_path)) as store, pytest.raises(OpfarmError) as raised:
        for name, value in (
            {"OPFARM_DATABASE_URL": "unused", "OPFARM_BROKER_URL": "unused"} | changed
        ).items():
            monkeypatch.setenv(name, value)
        worker.run_worker(store, host)
    assert said in f"{raised.value.message} {raised.value.hint}"


def test_a_worker_with_no_broker_says_so(sqlite_store, monkeypatch):
    monkeypatch.setattr(worker, "BROKER_PATIENCE_S", 0)
    with pytest.raises(InfrastructureError, match="cannot be reached") as raised:
        worker.run_worker(sqlite_store, "local")
    assert "opfarm up" in raised.value.hint


def test_no_query_or_spelling_of_a_tls_url_loses_the_check_of_the_certificate(broker, monkeypatch, tmp_path):
    def connect(url):
        monkeypatch.setenv("OPFARM_BROKER_URL", url)
        check_broker(celery_app(broker_url(tmp_path)), 0)

    queries = ("ssl_cert_reqs=required", "ssl_cert_reqs=CERT_REQUIRED&socket_timeout=50", "db=1")
    urls = [broker.url.replace("rediss", "REDISS"), *(f"{broker.url}?{query}" for query in queries)]
    for url in urls:
        connect(url)
    monkeypatch.delenv("OPFARM_CA_FILE")
    connect(f"{broker.url}?ssl_ca_certs={broker.cert}")
    for url in urls:
        with pytest.raises(InfrastructureError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(url)
    for query, cause in {
        "ssl_cert_reqs=none": "always checks",
        "ssl_check_hostname=false": "always checks",
        "socket_timeout=soon": "wrong socket_timeout",
        "sockettimeout=5": "unknown setting 'sockettimeout'",
    }.items():
        with pytest.raises(InfrastructureError, match=cause):
            connect(f"{broker.url}?{query}")
