"""What ssh's configuration says of one host. OpenSSH itself is asked, since no library reads it alike."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import paramiko

from opfarm.errors import InfrastructureError
from opfarm.transports.call import last_words
from opfarm.transports.endpoint import SshAddress

# A `Match exec` line runs a command of the user's.
_SSH_S = 60
_SYSTEM_CONFIG = "/etc/ssh/ssh_config"
_DEFAULTS = {
    "identityfile": ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"],
    "userknownhostsfile": ["~/.ssh/known_hosts ~/.ssh/known_hosts2"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"],
}
# paramiko skips or misreads these.
_NEEDS_SSH = re.compile(r"^\s*(match|include|canonicalizehostname)\b", re.IGNORECASE | re.MULTILINE)

Settings = dict[str, list[str]]
"""Each keyword, in lower case, with its values."""


def config_path() -> Path:
    return Path.home() / ".ssh" / "config"


def account_home() -> Path | None:
    """ssh's idea of `~`. It does not start for a user id that has no account, as in some containers."""
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return None


def look_up(address: SshAddress) -> Settings:
    """Raises ValueError, OSError or paramiko's SSHException for a configuration that cannot be used."""
    ssh, home = shutil.which("ssh"), account_home()
    if not (ssh and home):
        return _DEFAULTS | _read_plain_config(address)
    if home == Path.home():
        return _DEFAULTS | _ask([ssh], address)
    # ssh ignores HOME, and reads the system's file only where it is given no other.
    with tempfile.NamedTemporaryFile("w") as both:
        both.write(f'Include "{config_path()}"\nInclude {_SYSTEM_CONFIG}\n')
        both.flush()
        return _DEFAULTS | _ask([ssh, "-F", both.name], address)


def _ask(ssh: list[str], address: SshAddress) -> Settings:
    user = ["-l", address.user] if address.user else []
    port = ["-p", str(address.port)] if address.port else []
    command = [*ssh, "-G", "-T", *user, *port, "--", address.host]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SSH_S)
    except subprocess.TimeoutExpired:
        raise InfrastructureError(
            f"`ssh -G {address.host}` did not end in {_SSH_S} s.",
            f"Check the `Match exec` commands in {config_path()}, and this machine's name lookups.",
        ) from None
    if done.returncode:
        raise ValueError(f"ssh said: {last_words(done.stderr).rstrip('.')}")
    settings: Settings = {}
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        settings.setdefault(keyword.lower(), []).append(value)
    return settings


def _read_plain_config(address: SshAddress) -> Settings:
    path = config_path()
    text = path.read_text(errors="replace") if path.is_file() else ""
    if found := _NEEDS_SSH.search(text):
        raise InfrastructureError(
            f"{path} uses {found[1]}, which opfarm reads only through ssh, and it cannot run ssh here.",
            "Install OpenSSH's client (openssh-client on Debian), and run opfarm as a user with an account.",
            retryable=False,
        )
    text = re.sub(r"(?im)^(?!\s*proxycommand)(.*?)[ \t]+#.*", r"\1", text)
    # The first value wins, so the URL's go first; %p and %r then expand to them too.
    given = [f"{key} {value}\n" for key, value in (("User", address.user), ("Port", address.port)) if value]
    values = paramiko.SSHConfig.from_text("".join(given) + text).lookup(address.host)
    for overruled in [key for key in values if key in ("proxyjump", "proxycommand")][1:]:
        del values[overruled]
    return {key: value if isinstance(value, list) else [value] for key, value in values.items() if value}
