"""opfarm's own keys: making one, installing it on a device, and trying it."""

import os
import shlex
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from opfarm.errors import DeviceError, InfrastructureError
from opfarm.transports.base import Transport
from opfarm.transports.call import last_words
from opfarm.transports.endpoint import Endpoint, SshAddress
from opfarm.transports.ssh.credentials import LoginRefused
from opfarm.transports.ssh.keys import load_key
from opfarm.transports.ssh.transport import SshTransport

# Dropbear before 2020.79 takes no Ed25519 key, and some hardened servers take nothing else.
_KEY_NAMES = ("id_ed25519", "id_ecdsa")
# OpenWrt's Dropbear reads root's keys from /etc/dropbear.
_FIND_FILE = """
set -e; umask 077
file=$HOME/.ssh/authorized_keys
if [ -f /etc/openwrt_release ] && [ -w /etc/dropbear ]; then file=/etc/dropbear/authorized_keys; fi
"""
# The last line of a file may lack its line break.
_ADD = """
mkdir -p "${file%/*}"
if grep -q "^$key" "$file" 2>/dev/null; then exit; fi
if [ -s "$file" ] && [ -n "$(tail -c 1 "$file")" ]; then echo >>"$file"; fi
echo "$key opfarm" >>"$file"
echo added
"""
_REMOVE = r'sed -i "\\|^$key opfarm\$|d" "$file"'


def authorize(transport: Transport, address: SshAddress, endpoint: Endpoint, folder: Path) -> Path:
    for path in (folder / name for name in _KEY_NAMES):
        if not path.exists():
            _create_key(path)
        key = load_key(path)
        start = f"key={shlex.quote(f'{key.get_name()} {key.get_base64()}')}{_FIND_FILE}"
        done = transport.run(start + _ADD)
        if done.code:
            raise DeviceError(
                f"Cannot add the key to the device's authorized_keys: {last_words(done.stderr)}",
                "Make the account's home folder writable, or keep the password in the environment.",
                retryable=False,
            )
        try:
            SshTransport(address, replace(endpoint, key_file=str(path), ask_password=None)).close()
        except LoginRefused as error:
            refusal = error
            if done.stdout:
                transport.run(start + _REMOVE)
        else:
            return path
    raise LoginRefused(
        f"opfarm's key does not log in, so it was taken off the device again: {refusal.message}",
        "Check that the ssh server takes a key alone, that it reads ~/.ssh/authorized_keys, and that only "
        "the account can write to its home folder. Or keep the password in the environment.",
    )


def _create_key(path: Path) -> None:
    is_ecdsa = path.name == "id_ecdsa"
    key = ec.generate_private_key(ec.SECP256R1()) if is_ecdsa else ed25519.Ed25519PrivateKey.generate()
    text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The draft has mode 0600. Linking it never replaces a key that another process has just installed.
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(text)
            draft.flush()
            os.link(draft.name, path)
    except OSError as error:
        raise InfrastructureError(f"Cannot write {path}: {error.strerror}.", "Check that folder.") from None
