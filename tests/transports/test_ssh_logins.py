"""Logins that OpenSSH makes, each against a real sshd."""

import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from opfarm.errors import DeviceError
from opfarm.transports import connect, install_key
from tests.lab.boards import write_key
from tests.transports.openssh import home_of, keygen, refusal, ssh, write_config


@pytest.fixture(scope="module")
def authority(own_board):
    path = own_board.folder / "run/authority"
    write_key(path)
    return path


@pytest.fixture
def board(own_board, authority):
    own_board.configure("TrustedUserCAKeys=/run/authority.pub")
    own_board.shell(f"rm -rf {own_board.password_home}/.ssh")
    return own_board


@pytest.fixture
def logs_in(board, endpoint, ssh_folder):
    def check(config):
        write_config(ssh_folder, config)
        assert home_of(endpoint(board.url)) == board.home
        assert (done := ssh(ssh_folder, board.url)).returncode == 0, done.stderr

    return check


def authorize(board, public_key, home=None):
    folder = f"{home or board.home}/.ssh"
    board.shell(f"mkdir -p {folder}; cat >>{folder}/authorized_keys", stdin=f"{public_key}\n".encode())


def certified(authority, path, *kind):
    keygen(*kind, "-N", "", "-f", path)
    keygen("-s", authority, "-I", "test", "-n", "lab", f"{path}.pub")
    return path


def test_identity_agent_names_the_agent(board, logs_in, agent, monkeypatch):
    agent.add(board.key_file)
    monkeypatch.delenv("SSH_AUTH_SOCK")
    logs_in(f"IdentityAgent {agent.address}")
    monkeypatch.setenv("OTHER_SOCKET", str(agent.address))
    logs_in("IdentityAgent $OTHER_SOCKET")


def test_a_certificate_file_goes_with_a_key_in_a_file_or_in_the_agent(logs_in, authority, agent, tmp_path):
    key = certified(authority, tmp_path / "key", "-t", "ecdsa")
    (tmp_path / "key-cert.pub").rename(tmp_path / "issued")
    logs_in(f"IdentityFile {key}\nCertificateFile {tmp_path}/issued")
    agent.add(key)
    logs_in(f"CertificateFile {tmp_path}/issued")


@pytest.mark.parametrize("kind", [["-t", "rsa", "-b", "2048"], ["-t", "ed25519"]])
def test_a_certificate_logs_in_from_beside_its_key_and_from_the_agent(
    logs_in, authority, agent, tmp_path, kind
):
    key = certified(authority, tmp_path / "key", *kind)
    logs_in(f"IdentityFile {key}")
    agent.add(key)
    logs_in("")
    agent.add("-d", "-k", key)
    key.unlink()
    key.with_suffix(".pub").unlink()
    logs_in(f"IdentitiesOnly yes\nIdentityFile {key}")


def test_an_expired_certificate_does_not_hide_its_key(board, logs_in, authority, endpoint, tmp_path):
    authorize(board, write_key(tmp_path / "key"))
    keygen("-s", authority, "-I", "old", "-n", "lab", "-V", "20200101:20200102", tmp_path / "key.pub")
    logs_in(f"IdentityFile {tmp_path}/key")
    assert home_of(endpoint(board.url, tmp_path / "key")) == board.home


def test_pkcs8_keys_log_in_and_a_locked_one_is_named(board, endpoint, tmp_path):
    path, pkcs8 = tmp_path / "key.pem", (formats.Encoding.PEM, formats.PrivateFormat.PKCS8)
    curve = ec.generate_private_key(ec.SECP384R1())
    for key in (rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate(), curve):
        public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
        authorize(board, public.decode())
        path.write_bytes(key.private_bytes(*pkcs8, formats.NoEncryption()))
        assert home_of(endpoint(board.url, path)) == board.home
    path.write_bytes(curve.private_bytes(*pkcs8, formats.BestAvailableEncryption(b"a phrase")))
    assert "passphrase" in refusal(endpoint(board.url, path)).message


def test_a_key_saved_on_windows_logs_in(board, endpoint, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + board.key_file.read_bytes().replace(b"\n", b"\r\n"))
    assert home_of(endpoint(board.url, tmp_path / "key")) == board.home


def test_a_pub_file_offers_that_key_of_the_agent_alone(board, endpoint, ssh_folder, agent, tmp_path):
    others = [tmp_path / f"other{number}" for number in range(8)]
    for path in others:
        write_key(path)
    agent.add(*others, board.key_file)
    board.configure("LogLevel=VERBOSE")
    start = len(board.machine.log.read_text())
    assert home_of(endpoint(board.url, f"{board.key_file}.pub")) == board.home
    write_config(ssh_folder, f"IdentitiesOnly yes\nIdentityFile {board.key_file}.pub")
    assert home_of(endpoint(board.url)) == board.home
    write_config(ssh_folder, f"IdentitiesOnly yes\nIdentityFile {others[3]}.pub")
    refusal(endpoint(board.url))
    assert board.machine.log.read_text()[start:].count("Failed publickey") == 1


def test_a_key_that_the_agent_will_not_use_is_passed_over(board, logs_in, agent, tmp_path):
    write_key(tmp_path / "guarded")
    agent.add("-c", tmp_path / "guarded")
    agent.add(board.key_file)
    logs_in("")


@pytest.mark.parametrize("steps", ["publickey,password", "password,publickey"])
def test_a_server_may_want_a_key_and_a_password(board, endpoint, monkeypatch, steps):
    board.configure(f"AuthenticationMethods={steps}")
    authorize(board, board.key_file.with_suffix(".pub").read_text(), board.password_home)
    target = endpoint(board.password_url, board.key_file)
    error = refusal(target)
    assert "OPFARM_SSH_PASSWORD" in error.hint
    assert steps.startswith("password") or "as a first step, but also wants password" in error.message
    monkeypatch.setenv("OPFARM_SSH_PASSWORD", board.password)
    assert home_of(target) == board.password_home


def test_a_way_to_log_in_that_the_config_turns_off_is_not_used(board, endpoint, ssh_folder, monkeypatch):
    monkeypatch.setenv("OPFARM_SSH_PASSWORD", board.password)
    for setting in ("PasswordAuthentication no", "PreferredAuthentications publickey"):
        write_config(ssh_folder, setting)
        assert "turns off password" in refusal(endpoint(board.password_url)).hint
    write_config(ssh_folder, "PubkeyAuthentication no")
    assert "turns off publickey" in refusal(endpoint(board.url, board.key_file)).hint


def test_a_server_that_takes_no_ed25519_key_gets_an_ecdsa_key(board, endpoint, tmp_path):
    # This stands in for Dropbear before 2020.79, which Debian no longer has.
    board.configure("PubkeyAcceptedAlgorithms=-ssh-ed25519")
    write_key(tmp_path / "id_ed25519")
    earlier = (tmp_path / "id_ed25519").read_bytes()
    target = endpoint(board.password_url, ask_password=lambda _: board.password)
    with connect(target) as transport:
        key = install_key(transport, target, tmp_path)
    assert home_of(endpoint(board.password_url, key)) == board.password_home
    (line,) = board.shell(f"cat {board.password_home}/.ssh/authorized_keys").splitlines()
    assert line.startswith("ecdsa-sha2-nistp256 ")
    assert (tmp_path / "id_ed25519").read_bytes() == earlier


def test_a_key_that_does_not_log_in_is_taken_off_again(board, endpoint, tmp_path):
    board.configure("AuthorizedKeysFile=/run/elsewhere")
    authorize(board, "# the user's own", board.password_home)
    target = endpoint(board.password_url, ask_password=lambda _: board.password)
    with connect(target) as transport, pytest.raises(DeviceError, match="key does not log in"):
        install_key(transport, target, tmp_path)
    assert board.shell(f"cat {board.password_home}/.ssh/authorized_keys") == "# the user's own\n"
