import base64
import hashlib
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from opfarm.errors import ConnectionLost, DeviceError, SpecError
from opfarm.transports import SshAddress, connect, forget_host_key, install_key
from opfarm.transports.ssh.host_keys import HostKeys
from opfarm.transports.ssh.keys import load_key
from opfarm.transports.ssh.route import find_route
from tests.lab.boards import write_key
from tests.lab.machine import wait_until
from tests.transports.openssh import home_of, keygen, refusal

NETCAT = """
import os, select, socket, sys
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while True:
    for source in select.select([0, link.fileno()], [], [])[0]:
        os.write(1 if source else link.fileno(), os.read(source, 4096) or sys.exit())
"""


@pytest.fixture(scope="module", params=["openssh_board", "dropbear_board"])
def board(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def locked_key(openssh_board, tmp_path):
    path = tmp_path / "locked"
    path.touch(mode=0o600)
    path.write_bytes(openssh_board.key_file.read_bytes())
    keygen("-p", "-a", "1", "-N", "a phrase", "-f", path)
    return path


def fingerprint(public_key):
    digest = hashlib.sha256(base64.b64decode(public_key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


@contextmanager
def server_that_says(greeting):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as client:
                client.sendall(greeting)
                while client.recv(4096):
                    pass

        threading.Thread(target=serve, daemon=True).start()
        yield f"ssh://lab@127.0.0.1:{listener.getsockname()[1]}"


def test_a_refused_key_is_named_and_pins_nothing(board, endpoint, tmp_path):
    write_key(tmp_path / "stranger")
    refused = endpoint(board.url, tmp_path / "stranger")
    error = refusal(refused)
    assert f"refused the key {tmp_path}/stranger" in error.message
    assert "authorized_keys" in error.hint
    assert not refused.known_hosts.exists()


def test_having_nothing_to_offer_says_what_to_give(board, endpoint):
    error = refusal(endpoint(board.url))
    assert "no key or password" in error.message
    assert "--key" in error.hint and "OPFARM_SSH_PASSWORD" in error.hint


def test_a_file_that_is_no_private_key_is_named(openssh_board, endpoint, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(openssh_board.key_file.read_bytes()[:150])
    for path in (tmp_path / "absent", tmp_path / "empty", tmp_path / "cut", f"{openssh_board.key_file}.pub"):
        assert str(path) in refusal(endpoint(openssh_board.url, path)).message


@pytest.mark.parametrize("options", [["-t", "rsa", "-b", "2048", "-m", "PEM"], ["-t", "ecdsa"]])
def test_other_kinds_of_key_log_in(board, endpoint, tmp_path, options):
    keygen(*options, "-N", "", "-f", tmp_path / "key")
    board.shell("cat >>.ssh/authorized_keys", stdin=(tmp_path / "key.pub").read_bytes())
    assert home_of(endpoint(board.url, tmp_path / "key")) == board.home


def test_the_users_default_key_is_tried(openssh_board, endpoint, ssh_folder):
    (ssh_folder / "id_ed25519").write_bytes(openssh_board.key_file.read_bytes())
    assert home_of(endpoint(openssh_board.url)) == openssh_board.home


def test_a_key_with_a_passphrase_needs_the_agent(openssh_board, endpoint, locked_key, agent):
    error = refusal(endpoint(openssh_board.url, locked_key))
    assert "passphrase" in error.message and "ssh-add" in error.hint
    agent.add(openssh_board.key_file)
    assert home_of(endpoint(openssh_board.url, locked_key)) == openssh_board.home


def test_an_agent_may_hold_more_keys_than_the_server_will_try(openssh_board, endpoint, agent, tmp_path):
    others = [tmp_path / f"other{number}" for number in range(8)]
    for path in others:
        write_key(path)
    agent.add(*others, openssh_board.key_file)
    assert home_of(endpoint(openssh_board.url)) == openssh_board.home


def test_a_password_comes_from_the_environment(board, endpoint, monkeypatch):
    monkeypatch.setenv("OPFARM_SSH_PASSWORD", board.password)
    with connect(endpoint(board.password_url, ask_password=pytest.fail)) as transport:
        assert not transport.used_prompt
    monkeypatch.setenv("RB3_PASSWORD", "s3cret")
    error = refusal(endpoint(board.password_url, password_env="RB3_PASSWORD"))
    assert "refused the password in RB3_PASSWORD" in error.message
    assert "s3cret" not in error.message + error.hint


def test_a_typed_password_installs_a_key_once(board, endpoint, tmp_path):
    typed, keys = iter(["a slip", board.password]), tmp_path / "keys"
    target = endpoint(board.password_url, ask_password=lambda _: next(typed))
    authorized = f"{board.password_home}/.ssh/authorized_keys"
    try:
        with connect(target) as transport:
            assert transport.used_prompt
            key = install_key(transport, target, keys)
            first = board.shell(f"cat {authorized}")
            board.shell(f"printf '# no line break' >{authorized}")
            assert install_key(transport, target, keys) == key
            assert install_key(transport, target, keys) == key
        assert board.shell(f"cat {authorized}") == f"# no line break\n{first}"
        assert key.stat().st_mode & 0o777 == 0o600
        assert home_of(endpoint(board.password_url, key, ask_password=pytest.fail)) == board.password_home
    finally:
        board.shell(f"rm -rf {board.password_home}/.ssh")


def test_a_changed_host_key_is_refused_until_it_is_forgotten(private_board, endpoint):
    target, before = endpoint(private_board.url, private_board.key_file), private_board.host_key
    home_of(target)
    assert target.known_hosts.read_text() == f"[{private_board.host}]:{private_board.port} {before}\n"
    private_board.change_host_key()
    error = refusal(target)
    assert fingerprint(before) in error.message and fingerprint(private_board.host_key) in error.message
    assert "opfarm device remove NAME" in error.hint
    forget_host_key(target)
    assert home_of(target) == private_board.home


def test_of_many_first_uses_at_once_each_host_keeps_one_key(endpoint, tmp_path):
    pins = endpoint("ssh://unused").known_hosts

    def pin(number):
        write_key(tmp_path / f"key{number}")
        try:
            HostKeys(pins, find_route(SshAddress(f"board{number % 4}"))[0]).pin(
                load_key(tmp_path / f"key{number}")
            )
        except DeviceError:
            return False
        return True

    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(pin, range(12))) == 4
    assert sorted(line.split()[0] for line in pins.read_text().splitlines()) == [
        f"board{n}" for n in range(4)
    ]


def test_an_alias_goes_through_a_chain_of_jump_hosts(
    openssh_board, dropbear_board, busybox_board, endpoint, ssh_folder
):
    (ssh_folder / "conf.d").mkdir()
    (ssh_folder / "conf.d/gate").write_text(
        f"Host gate\n HostName {openssh_board.host}  # the lab's door\n Port {openssh_board.port}\n"
    )
    (ssh_folder / "config").write_text(f"""
        Include conf.d/*
        User lab
        IdentityFile {openssh_board.key_file}
        Host small
            HostName {busybox_board.inner_host}
            Port {busybox_board.inner_port}
            ProxyJump gate,lab@{dropbear_board.inner_address}
    """)
    with connect(endpoint("ssh://small")) as transport:
        assert transport.run("uname -n").stdout == b"busyboxboard\n"
    assert len(endpoint("ssh://small").known_hosts.read_text().splitlines()) == 3
    with pytest.raises(ConnectionLost, match="the jump host could not connect"):
        connect(endpoint("ssh://small:2223"))


def test_a_jump_host_is_not_given_the_devices_password(openssh_board, endpoint, ssh_folder, monkeypatch):
    (ssh_folder / "config").write_text(f"Host rb3\n ProxyJump {openssh_board.password_url}\n")
    monkeypatch.setenv("OPFARM_SSH_PASSWORD", openssh_board.password)
    assert refusal(endpoint("ssh://rb3")).message.startswith("jump host guest@")


def test_a_proxy_command_gets_the_urls_port_and_ends_with_the_connection(
    local_device, openssh_board, endpoint, ssh_folder, tmp_path
):
    (tmp_path / "netcat.py").write_text(NETCAT)
    (ssh_folder / "config").write_text(
        f"Host rb3\n HostName 127.0.0.1\n ProxyCommand {sys.executable} -S {tmp_path}/netcat.py %h %p\n"
        "Host broken\n ProxyCommand echo the tunnel is down >&2\n"
    )
    assert home_of(endpoint(f"ssh://lab@rb3:{openssh_board.port}", openssh_board.key_file)) == "/home/lab"
    wait_until(lambda: not any("netcat.py" in line for line in local_device.processes()), "the proxy to end")
    with pytest.raises(ConnectionLost, match="the tunnel is down"):
        connect(endpoint("ssh://broken"))


@pytest.mark.parametrize("config", ["ProxyJump gate", "Include config", "Port many", "Host", "Port 0"])
def test_a_config_that_cannot_work_is_named(ssh_folder, config):
    (ssh_folder / "config").write_text(config)
    with pytest.raises(SpecError, match=r"\.ssh/config"):
        find_route(SshAddress("rb3"))


def test_a_login_scripts_chatter_stays_out_of_output(private_board, endpoint):
    private_board.shell("echo 'printf Welcome; echo warning >&2' >.bashrc")
    with connect(endpoint(private_board.url, private_board.key_file)) as transport:
        done = transport.run("echo out")
        assert (done.stdout, done.stderr) == (b"out\n", b"")
    private_board.shell("echo 'echo This account is closed; exit 1' >.bashrc")
    with (
        connect(endpoint(private_board.url, private_board.key_file)) as transport,
        pytest.raises(DeviceError, match="did not start sh: This account is closed"),
    ):
        transport.run("true")


def test_a_closed_port_is_unreachable(endpoint):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionLost, match=r"Cannot reach lab@127\.0\.0\.1:\d+: Connection refused"):
            connect(endpoint(f"ssh://lab@127.0.0.1:{unheard.getsockname()[1]}"))


def test_what_is_no_ssh_server_is_named(endpoint):
    with (
        server_that_says(b"HTTP/1.1 400\r\n" * 100) as url,
        pytest.raises(ConnectionLost, match="not an ssh"),
    ):
        connect(endpoint(url))


def test_a_silent_server_is_given_up_on(endpoint, ssh_folder):
    (ssh_folder / "config").write_text("ConnectTimeout 1")
    with server_that_says(b"") as url, pytest.raises(ConnectionLost, match="did not answer in time"):
        connect(endpoint(url))


def test_a_server_that_hangs_up_prints_no_traceback(openssh_board, ssh_folder):
    program = f"""
import logging, pathlib
from opfarm.errors import ConnectionLost
from opfarm.transports import Endpoint, connect
logging.basicConfig(level=logging.INFO)
try:
    connect(Endpoint({openssh_board.url!r}, pathlib.Path({str(ssh_folder / "pins")!r})))
except ConnectionLost as error:
    print(error)
"""
    openssh_board.block()
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("Cannot reach") and done.stderr == ""


def test_an_old_server_is_explained(endpoint):
    # RFC 4253, 7.1: the key exchange offer of a server from about 2010.
    lists = [
        "diffie-hellman-group1-sha1",
        "ssh-dss",
        *["aes128-ctr"] * 2,
        *["hmac-sha1"] * 2,
        "none",
        "none",
        "",
        "",
    ]
    offer = b"\x14" + bytes(16) + b"".join(struct.pack(">I", len(x)) + x.encode() for x in lists) + bytes(5)
    padding = 8 + -(len(offer) + 5) % 8
    packet = struct.pack(">IB", len(offer) + padding + 1, padding) + offer + bytes(padding)
    with server_that_says(b"SSH-2.0-dropbear_0.52\r\n" + packet) as url:
        error = refusal(endpoint(url))
    assert "too old" in error.message and "Dropbear" in error.hint
