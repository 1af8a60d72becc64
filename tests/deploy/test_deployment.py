"""The playbook, run for real on one host that is orchestrator, lab host and board at once."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests import networks
from tests.lab.debian_host import DebianHost, ansible_programs
from tests.lab.packages import command, conda, debian
from tests.lab.relay import free_ports

pytestmark = pytest.mark.deploy
CHECKOUT = Path(__file__).parents[2]
PASSWORD = "p@ss 'w0rd' \"$HOME\" /#?%"


def ansible(program, *arguments, folder=CHECKOUT / "ansible"):
    environment = {
        **os.environ,
        "PATH": f"{ansible_programs()}{os.pathsep}{os.environ['PATH']}",
        "NO_COLOR": "1",
    }
    words = [program, *map(str, arguments)]
    done = subprocess.run(
        words,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-1000:]
    return done.stdout


def systemd_program(root, name):
    words = command(root, f"usr/bin/{name}")
    words[2] += f":{next(root.glob('usr/lib/*-linux-*/systemd'))}"
    return words


def follow_the_manual(host, checkout):
    """docs/deploy.md's steps, with the example inventory. Returns the playbook's arguments."""
    folder = shutil.copytree(CHECKOUT / "ansible", checkout / "ansible", ignore=shutil.ignore_patterns("tls"))
    for name in ("constraints.txt", "deploy"):
        (checkout / name).symlink_to(CHECKOUT / name)
    wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", checkout / "dist", CHECKOUT]
    subprocess.run(wheel, check=True, capture_output=True)
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    (folder / "tls").mkdir()
    pems = ["-keyout", "tls/farm.key", "-out", "tls/farm.pem"]
    subprocess.run(["openssl", *certificate.split(), *pems], cwd=folder, check=True)
    shutil.copy(folder / "inventory.example.yml", folder / "inventory.yml")
    passwords = {f"vault_{service}_password": f"{service} {PASSWORD}" for service in ("database", "broker")}
    (folder / "vault.yml").write_text(json.dumps(passwords))
    (folder / "vault-password").write_text("the vault's own")
    vault = ["--vault-password-file", "vault-password"]
    ansible("ansible-vault", "encrypt", *vault, "vault.yml", folder=folder)
    return ["-i", "inventory.yml", "-e", "@vault.yml", *vault, "-e", json.dumps(own_hosts(host), default=str)]


def own_hosts(host):
    """What a user would put in the inventory."""
    ports = ("opfarm_port", "opfarm_database_port", "opfarm_broker_port", "lab_host_adb_port")
    return {
        "ansible_host": "127.0.0.1",
        "ansible_port": host.port,
        "ansible_user": "root",
        "ansible_become_method": "su",
        "ansible_pipelining": True,
        "ansible_private_key_file": host.key_file,
        "ansible_ssh_common_args": " ".join(host.ssh_options),
        "opfarm_extras": "postgres",
        "opfarm_address": "localhost",
        "orchestrator_lab_network": "127.0.0.0/8",
        "orchestrator_listen": "127.0.0.1",
        **dict(zip(ports, free_ports(len(ports)), strict=True)),
    }


def test_the_playbook_makes_a_working_farm_and_changes_nothing_the_second_time(lab, tmp_path):
    with closing(DebianHost(tmp_path, lab.key_file)) as host:
        arguments, folder = follow_the_manual(host, tmp_path), tmp_path / "ansible"

        first, second = (ansible("ansible-playbook", *arguments, "site.yml", folder=folder) for _ in range(2))

        assert "0" not in re.findall(r"changed=(\d+)", first)
        assert re.findall(r"changed=(\d+)", second) == ["0", "0", "0"], second
        networks.classifier(host.root / "srv/model.onnx")
        ran = host.run("opfarm-local run /srv/model.onnx --device rack=2 --rounds 1 --max-wait 0 --json")
        journal = host.run("cat /var/log/journal/*.log").stdout
        assert ran.returncode == 0, ran.stdout + ran.stderr + journal[-3000:]
        result = json.loads(ran.stdout)
        assert (result["device"]["name"], len(result["ops"])) == ("rb3", len(networks.CLASSIFIER_OPS))
        assert "is taking jobs" in journal and "w0rd" not in first + second + journal + ran.stdout


def test_systemd_accepts_the_units(tmp_path):
    root = debian(["systemd"])
    shutil.copytree(root / "usr/lib/systemd/system", tmp_path / "usr/lib/systemd/system", symlinks=True)
    units = shutil.copytree(CHECKOUT / "deploy/systemd", tmp_path / "etc/systemd/system")
    for program in (tmp_path / "opt/opfarm/bin/opfarm", tmp_path / "usr/bin/adb"):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.touch(0o755)
    verify = [*systemd_program(root, "systemd-analyze"), "verify", f"--root={tmp_path}", "--man=no"]
    done = subprocess.run([*verify, *units.iterdir()], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_roles_pass_ansible_lint():
    assert ansible("ansible-lint", "--offline", "--profile", "production") == ""


def test_compose_accepts_the_compose_file():
    program = next(conda("docker-compose").rglob("docker-compose"))
    passwords = {"OPFARM_DATABASE_PASSWORD": "a", "OPFARM_BROKER_PASSWORD": "b"}
    words = [program, "--file", CHECKOUT / "deploy/compose.yaml", "config", "--services"]
    services = subprocess.run(words, env=passwords, capture_output=True, text=True, check=True).stdout.split()
    assert sorted(services) == ["beat", "postgres", "redis", "server", "worker"]
    words[3:] = ["--file", CHECKOUT / "deploy/compose.usb.yaml", "config", "--format", "json"]
    worker = json.loads(subprocess.check_output(words, env=passwords))["services"]["worker"]
    assert {volume["target"] for volume in worker["volumes"]} >= {"/dev/bus/usb", "/var/lib/opfarm"}


def test_udev_accepts_the_rules():
    udevadm = systemd_program(debian(["udev"]), "udevadm")
    rules = CHECKOUT / "deploy/udev/51-opfarm-android.rules"
    done = subprocess.run(
        [*udevadm, "verify", "--resolve-names=never", rules], capture_output=True, text=True
    )
    assert done.returncode == 0 and "Fail:    0" in done.stdout, done.stdout + done.stderr
