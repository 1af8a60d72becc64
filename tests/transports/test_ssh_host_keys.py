"""opfarm logs in to a host exactly where OpenSSH does."""

import pytest

from tests.lab.boards import write_key
from tests.transports.openssh import home_of, keygen, refusal, ssh, write_config

STRICT = "StrictHostKeyChecking yes"
UNKNOWN, CHANGED, REVOKED = "is not known to ssh", "has changed", "is revoked"
# The setting, the user's known_hosts, and what opfarm says if the login is refused.
CASES = {
    "new": ("", "", None),
    "strict and new": (STRICT, "", UNKNOWN),
    "strict and known": (STRICT, "|1|bad x y\n\n@\nrb3,{name} {key} a note", None),
    "strict and known without the port": (STRICT, "{host} {key}", None),
    "strict and known by another type": (STRICT, "{name} {ecdsa}", None),
    "strict and commented out": (STRICT, "#rb3,{name} {key}", UNKNOWN),
    "strict and aliased": (STRICT + "\nHostKeyAlias rb3", "rb3 {key}", None),
    "another key": ("", "{name} {other}", CHANGED),
    "another key without the port": ("", "{host} {other}", None),
    "wildcard": (STRICT, "[127.*]:* {key}", None),
    "wildcard with another key": ("", "[12?.*]:* {other}", CHANGED),
    "negated wildcard": ("", "*,!{name} {other}", None),
    "hashed": (STRICT + "\nUserKnownHostsFile {files}/hashed", "", None),
    "hashed with another key": ("UserKnownHostsFile {files}/hashed_other", "", CHANGED),
    "global": (STRICT + "\nGlobalKnownHostsFile {files}/hashed", "", None),
    "global with another key": ("GlobalKnownHostsFile {files}/hashed_other", "", CHANGED),
    "a space in the path": ('UserKnownHostsFile "{files}/my hosts" {files}/absent', "", CHANGED),
    "revoked": ("", "@revoked * {key}\n{name} {key}", REVOKED),
    "revoked in a file": ("RevokedHostKeys {files}/host_key.pub", "{name} {key}", REVOKED),
    "revoked in a list": ("RevokedHostKeys {files}/list", "{name} {key}", REVOKED),
    "another revoked in a list": ("RevokedHostKeys {files}/list_other", "{name} {key}", None),
    "command": (STRICT + "\nKnownHostsCommand /bin/echo %H {key}", "", None),
    "command with another key": ("KnownHostsCommand /bin/echo %H {other}", "", CHANGED),
    "authority": (STRICT, "@cert-authority * {authority}", None),
    "authority over an old key": (STRICT, "@cert-authority * {authority}\n{name} {other}", None),
    "another authority": (STRICT, "@cert-authority * {other}", UNKNOWN),
    "authority for other hosts": (STRICT, "@cert-authority *.example {authority}", UNKNOWN),
    "certificate for another name": (STRICT + "\nHostKeyAlias rb3", "@cert-authority * {authority}", UNKNOWN),
    "revoked authority": (STRICT, "@cert-authority * {authority}\n@revoked * {authority}", REVOKED),
}


def certify(board, files, *options):
    keygen("-s", files / "authority", "-I", "board", "-h", "-n", board.host, *options, files / "host_key.pub")
    (board.folder / "run/certificate").write_bytes((files / "host_key-cert.pub").read_bytes())
    board.configure("HostCertificate=/run/certificate", "HostKey=/run/ecdsa")


@pytest.fixture(scope="module")
def values(own_board, tmp_path_factory):
    files, name = tmp_path_factory.mktemp("hosts"), f"[{own_board.host}]:{own_board.port}"
    key, other, authority = own_board.host_key, write_key(files / "other"), write_key(files / "authority")
    (files / "host_key.pub").write_text(f"{key}\n")
    keygen("-t", "ecdsa", "-N", "", "-f", own_board.folder / "run/ecdsa")
    certify(own_board, files)
    for file, listed in (("hashed", key), ("hashed_other", other), ("my hosts", other)):
        (files / file).write_text(f"{name} {listed}\n")
        keygen("-H", "-f", files / file)
    keygen("-k", "-f", files / "list", files / "host_key.pub")
    keygen("-k", "-f", files / "list_other", files / "other.pub")
    ecdsa = (own_board.folder / "run/ecdsa.pub").read_text()
    return {
        "files": files,
        "name": name,
        "host": own_board.host,
        "key": key,
        "other": other,
        "authority": authority,
        "ecdsa": ecdsa,
    }


@pytest.fixture
def check(own_board, values, endpoint, ssh_folder):
    def run(setting, known, problem):
        write_config(ssh_folder, f"IdentityFile {own_board.key_file}\n{setting.format(**values)}")
        (ssh_folder / "known_hosts").write_text(known.format(**values) + "\n")
        if problem:
            assert problem in refusal(endpoint(own_board.url)).message
        else:
            assert home_of(endpoint(own_board.url)) == own_board.home
        done = ssh(ssh_folder, own_board.url)
        assert done.returncode == (255 if problem else 0), done.stderr

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_host_is_trusted_where_openssh_trusts_it(check, case):
    check(*CASES[case])


def test_a_pin_does_not_overrule_what_ssh_knows(check):
    for case in ("new", "strict and new", "another key", "strict and known by another type", "new"):
        check(*CASES[case])


@pytest.mark.parametrize("validity", ["20200101:20200102", "+52w:+53w"])
def test_a_host_certificate_outside_its_time_vouches_for_nothing(check, own_board, values, validity):
    certify(own_board, values["files"], "-V", validity)
    try:
        check(STRICT, "@cert-authority * {authority}", UNKNOWN)
    finally:
        certify(own_board, values["files"])
