"""A configuration means to opfarm what it means to OpenSSH."""

import re
from contextlib import ExitStack

import pytest

from opfarm.errors import InfrastructureError, SpecError
from opfarm.transports import SshAddress, parse_url
from opfarm.transports.ssh.credentials import Credentials
from opfarm.transports.ssh.route import find_route
from tests.lab.boards import write_key
from tests.transports.openssh import home_of, keygen, refusal, ssh, write_config

BOARD = "Host rb3\n HostName {host}\n Port {port}\n User lab\n"
ELSEWHERE = " User wrong\n Port 1\n IdentityFile {keys}/b\n"
CONFIGS = {
    "plain": BOARD + "IdentityFile {keys}/a",
    "capital Match Host": "Match Host other\n" + ELSEWHERE + BOARD,
    "Match that holds": BOARD + "Match Host {host} User lab\n IdentityFile {keys}/b",
    "Match exec": "Match exec false\n" + ELSEWHERE + BOARD + "Match exec true\n IdentityFile {keys}/a",
    "Match final": BOARD + "Match final all\n IdentityFile {keys}/a",
    "canonical names": "CanonicalizeHostname yes\n" + BOARD,
    "negated pattern": "Host rb* !rb3\n" + ELSEWHERE + BOARD,
    "first value wins": BOARD + "Host *\n" + ELSEWHERE,
    "Include": "Include {keys}/*.conf\n" + BOARD,
    "equals, quotes, CRLF": (BOARD + 'identityfile="{keys}/with space" # mine\n').replace("\n", "\r\n"),
    "tokens": BOARD + "IdentityFile {keys}/%n-%r-100%%",
    "variable": BOARD + "IdentityFile ${{KEYS}}/a",
    "IdentitiesOnly": BOARD + "IdentitiesOnly yes\n IdentityFile {keys}/a",
    "one of the agent's": BOARD + "IdentitiesOnly yes\n IdentityFile {keys}/held2.pub",
    "no agent": BOARD + "IdentityAgent none\n IdentityFile {keys}/a",
    "agent by variable": BOARD + "IdentityAgent $UNSET_SOCKET\n IdentityFile {keys}/a",
    "certificate beside": BOARD + "IdentityFile {keys}/signed",
    "CertificateFile": BOARD + "IdentityFile {keys}/signed\n CertificateFile {keys}/%n.crt",
    "RemoteCommand elsewhere": "Host other\n RemoteCommand top\n RequestTTY force\n" + BOARD,
}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The board takes none of these, so ssh offers all that it has."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("a", "b", "with space", "rb3-lab-100%", "held1", "held2", "signed"):
        write_key(folder / name)
    keygen("-s", folder / "a", "-I", "first", folder / "signed.pub")
    (folder / "signed-cert.pub").rename(folder / "rb3.crt")
    keygen("-s", folder / "a", "-I", "second", folder / "signed.pub")
    (folder / "held2").rename(folder / "hidden")
    (folder / "more.conf").write_text(f"Host rb?\n User guest\n IdentityFile {folder}/b\n")
    return folder


@pytest.mark.parametrize(
    ("config", "url"),
    [pytest.param(config, "ssh://rb3", id=name) for name, config in CONFIGS.items()]
    + [pytest.param("Host rb3\n HostName {host}\n" + ELSEWHERE, "ssh://guest@rb3:{port}", id="the URL wins")],
)
def test_host_user_port_and_keys_are_those_of_openssh(
    openssh_board, endpoint, ssh_folder, agent, keys, monkeypatch, config, url
):
    values = {"host": openssh_board.host, "port": openssh_board.port, "keys": keys}
    url = url.format(**values)
    write_config(ssh_folder, config.format(**values))
    monkeypatch.setenv("KEYS", str(keys))
    agent.add(keys / "held1", keys / "hidden")

    said = ssh(ssh_folder, url).stderr
    (hop,) = find_route(parse_url(url))
    with ExitStack() as resources:
        offers = list(Credentials(hop, endpoint(url), resources).identities())

    assert f"Authenticating to {hop.host}:{hop.port} as '{hop.user}'" in said
    # ssh shows a certificate by the fingerprint of its key.
    theirs = re.findall(r"Offering public key: .* ED25519(-CERT)? (SHA256:\S+)", said)
    ours = [("-CERT" if "-cert-" in key.get_name() else "", key._signer.fingerprint) for key in offers]
    assert theirs and sorted(ours) == sorted(theirs)


def test_a_proxy_command_gets_every_token(ssh_folder):
    write_config(ssh_folder, "Host rb3\n HostName board\n ProxyCommand go %n %h %p %r 100%% ${HOME}")
    assert find_route(SshAddress("rb3", "me", 2200))[0].proxy_command == "go rb3 board 2200 me 100% ${HOME}"


@pytest.mark.parametrize("text", ["-oPort=1", "-V", "%2Dv", "a%20-v", "a;b", "$(a)"])
def test_a_urls_text_never_becomes_an_option(text):
    for url in (f"ssh://{text}", f"ssh://{text}@rb3", f"ssh://lab@{text}"):
        with pytest.raises(SpecError, match="not a device URL"):
            parse_url(url)


@pytest.mark.parametrize("address", [SshAddress("-oPort=1"), SshAddress("rb3", "-oPort=1")])
def test_nor_does_an_address_that_was_not_parsed(ssh_folder, address):
    try:
        outcome = find_route(address)[0].port
    except SpecError as error:
        outcome = error.message
    # Older versions of ssh take such a name as a name.
    assert outcome == 22 or "invalid characters" in outcome


def test_what_ssh_rejects_is_repeated(ssh_folder):
    write_config(ssh_folder, "Host rb3\n Hostnam board")
    with pytest.raises(SpecError, match=r"line 2: Bad configuration option: hostnam"):
        find_route(SshAddress("rb3"))


def test_without_ssh_a_plain_config_works_and_another_asks_for_ssh(
    openssh_board, endpoint, ssh_folder, monkeypatch
):
    board, target = openssh_board, endpoint("ssh://rb3")
    monkeypatch.setenv("PATH", str(ssh_folder))
    (ssh_folder / "id_ed25519").write_bytes(board.key_file.read_bytes())
    assert home_of(endpoint(board.url)) == board.home
    plain = f"Host rb3\n HostName {board.host} # the desk\n Port {board.port}\n User lab\n ProxyJump none\n"
    (ssh_folder / "config").write_text(plain)
    assert home_of(target) == board.home
    (ssh_folder / "config").write_text(plain + "StrictHostKeyChecking yes")
    assert "StrictHostKeyChecking" in refusal(target).message
    (ssh_folder / "config").write_text(plain + "Match Host other\n User wrong")
    with pytest.raises(InfrastructureError, match="uses Match") as caught:
        home_of(target)
    assert "Install OpenSSH" in caught.value.hint
