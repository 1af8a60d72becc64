"""The hosts on the way to a device, from its URL and ssh's configuration."""

import getpass
import hashlib
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import paramiko

from opfarm.errors import SpecError
from opfarm.transports.endpoint import SshAddress, join_host_port, parse_url
from opfarm.transports.ssh.settings import Settings, account_home, config_path, look_up

_MAX_DEPTH = 16
_METHOD_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "password": "passwordauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
}


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    key_name: str
    """Its name in a known_hosts file."""
    principal: str
    """Its name in a host certificate."""
    known_hosts_files: tuple[Path, ...]
    known_hosts_command: str | None
    revoked_keys_files: tuple[Path, ...]
    must_be_known: bool
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent_socket: str | None
    methods: frozenset[str]
    """The ways to log in that the configuration allows."""
    proxy_command: str | None
    proxy_jump: str | None
    timeout_s: float
    tokens: Mapping[str, str]
    """What %h and the like stand for."""
    is_jump: bool = False

    def __str__(self) -> str:
        return f"{'jump host ' if self.is_jump else ''}{self.user}@{join_host_port(self.host, self.port)}"


def find_route(address: SshAddress) -> list[Hop]:
    """The jump hosts in order, then the device."""
    try:
        return _route(address, 0)
    except (paramiko.SSHException, OSError, ValueError) as error:
        raise SpecError(
            f"Cannot use {config_path()} for {address.host}: {error}.", "Mend that file."
        ) from None


def expand(text: str, tokens: Mapping[str, str], *, variables: bool = True) -> str:
    """Fill in %h, ${NAME} and the like, which `ssh -G` leaves in some settings. Raises ValueError."""

    def value(found: re.Match[str]) -> str:
        try:
            return tokens[found[1]] if found[1] else os.environ[found[2]]
        except KeyError:
            raise ValueError(f"{found[0]} in {text!r} has no value") from None

    return re.sub(r"%(.)|\$\{(.+?)\}" if variables else "%(.)", value, text)


def _route(address: SshAddress, depth: int) -> list[Hop]:
    if depth > _MAX_DEPTH:
        raise ValueError("its ProxyJump settings form a loop")
    hop = _hop(address)
    if not hop.proxy_jump:
        return [hop]
    # As in OpenSSH, only the first of a chain is reached through a proxy of its own.
    first, *others = (_jump_address(text) for text in hop.proxy_jump.split(","))
    jumps = _route(first, depth + 1) + [_hop(jump) for jump in others]
    return [*(replace(jump, is_jump=True) for jump in jumps), hop]


def _jump_address(text: str) -> SshAddress:
    address = parse_url("ssh://" + text.strip().removeprefix("ssh://"))
    assert isinstance(address, SshAddress)
    return address


def _hop(address: SshAddress) -> Hop:
    settings = look_up(address)
    values = {keyword: each[0] for keyword, each in settings.items() if each[0].lower() != "none"}
    on = {keyword for keyword, value in values.items() if value.lower() in ("yes", "true")}
    off = {keyword for keyword, value in values.items() if value.lower() in ("no", "false")}
    host, port = values.get("hostname", address.host), int(values.get("port", 22))
    if not 0 < port < 65536:
        raise ValueError(f"port {port} is not between 1 and 65535")
    if "proxyusefdpass" in on and "proxycommand" in values:
        raise ValueError("opfarm does not support ProxyUseFdpass")
    user, alias = values.get("user") or getpass.getuser(), values.get("hostkeyalias")
    jump = values.get("proxyjump", "")
    tokens = _tokens(host, port, user, address.host, alias, jump)
    timeout = values.get("connecttimeout", "")
    preferred = values.get("preferredauthentications", ",".join(_METHOD_SWITCHES)).split(",")

    def paths(keyword: str) -> tuple[Path, ...]:
        names = [name for name in settings.get(keyword, ()) if name.lower() != "none"]
        return tuple(Path(os.path.expanduser(expand(name, tokens))) for name in names)

    return Hop(
        host=host,
        port=port,
        user=user,
        key_name=(alias or (host if port == 22 else f"[{host}]:{port}")).lower(),
        principal=(alias or host).lower(),
        known_hosts_files=_known_hosts_files(settings),
        known_hosts_command=values.get("knownhostscommand"),
        revoked_keys_files=tuple(
            Path(os.path.expanduser(name))
            for name in re.split(" (?=[/~])", values.get("revokedhostkeys", ""))
            if name
        ),
        must_be_known="stricthostkeychecking" in on,
        identity_files=paths("identityfile"),
        certificate_files=paths("certificatefile"),
        identities_only="identitiesonly" in on,
        agent_socket=_agent_socket(settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]),
        methods=frozenset(
            method for method, switch in _METHOD_SWITCHES.items() if method in preferred and switch not in off
        ),
        proxy_command=expand(values.get("proxycommand", ""), tokens, variables=False) or None,
        proxy_jump=expand(jump, tokens, variables=False) or None,
        timeout_s=int(timeout) if timeout.isdecimal() and int(timeout) else 15,
        tokens=tokens,
    )


def _tokens(host: str, port: int, user: str, typed: str, alias: str | None, jump: str) -> dict[str, str]:
    here = socket.gethostname()
    jump_host = re.sub(r".*[,@]|:\d+$|[][]", "", jump)
    return {
        "%": "%",
        "C": hashlib.sha1(f"{here}{host}{port}{user}{jump_host}".encode(), usedforsecurity=False).hexdigest(),
        "d": str(Path.home()),
        "h": host,
        "i": str(os.getuid()),
        "j": jump_host,
        "k": alias or typed,
        "L": here.partition(".")[0],
        "l": here,
        "n": typed,
        "p": str(port),
        "r": user,
        "u": getpass.getuser() if account_home() else str(os.getuid()),
    }


def _known_hosts_files(settings: Settings) -> tuple[Path, ...]:
    # `ssh -G` joins the names with spaces and quotes none, so both readings are tried.
    lists = settings["userknownhostsfile"] + settings["globalknownhostsfile"]
    names = [name for text in lists for name in (*re.split(" (?=[/~])", text), *text.split())]
    files = [Path(os.path.expanduser(name)) for name in names if name != "none"]
    # ssh has put the account's home for `~`, where opfarm puts HOME.
    home = account_home() or Path.home()
    moved = [Path.home() / file.relative_to(home) for file in files if file.is_relative_to(home / ".ssh")]
    return tuple(dict.fromkeys(moved + files))


def _agent_socket(setting: str) -> str | None:
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.strip("${}"))
    return None if setting == "none" else os.path.expanduser(setting)
