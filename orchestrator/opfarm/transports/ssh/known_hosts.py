"""Reads known_hosts lines, host certificates and revocation lists as OpenSSH does."""

import base64
import hmac
import re
import shlex
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import SSHCertificateType

from opfarm.errors import InfrastructureError
from opfarm.transports.call import last_words
from opfarm.transports.ssh.keys import read_certificate, wire_form
from opfarm.transports.ssh.route import Hop, expand

AUTHORITY, REVOKED = "@cert-authority", "@revoked"
_COMMAND_S = 60


@dataclass(frozen=True)
class KnownKey:
    file: Path | None
    """None for a line that KnownHostsCommand printed."""
    line: str
    marker: str | None
    key_type: str
    blob: bytes


def read_lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return []
    except OSError as error:
        raise InfrastructureError(
            f"Cannot read {file}: {error.strerror}.", "Check its owner and mode."
        ) from None


def keys_in(file: Path, name: str) -> list[KnownKey]:
    return _parse(read_lines(file), file, name)


def keys_from_command(hop: Hop, key: paramiko.PKey | None) -> list[KnownKey]:
    """ssh runs KnownHostsCommand once to choose a type of key, and again with the key that it is shown."""
    if not hop.known_hosts_command:
        return []
    shown = (key.fingerprint, key.get_base64(), key.get_name()) if key else ("NONE",) * 3
    tokens = {**hop.tokens, "H": hop.key_name, "I": "HOSTNAME" if key else "ORDER"}
    tokens |= zip("fKt", shown, strict=True)
    try:
        command = [expand(word, tokens) for word in shlex.split(hop.known_hosts_command)]
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_COMMAND_S)
        if done.returncode:
            raise ValueError(last_words(done.stderr) or f"it ended with {done.returncode}")
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise InfrastructureError(
            f"The KnownHostsCommand for {hop} failed: {error}.", "Check it in your ssh configuration."
        ) from None
    return _parse(done.stdout.decode(errors="replace").splitlines(), None, hop.key_name)


def signer_of(key: paramiko.PKey) -> bytes | None:
    """The authority that a host key's certificate names, whether or not the certificate holds."""
    certificate = key.public_blob and read_certificate(key.public_blob.key_blob)
    return wire_form(certificate.signature_key()) if certificate else None


def is_certified(key: paramiko.PKey, principal: str, authorities: Iterable[bytes]) -> bool:
    signer = signer_of(key)
    if not (key.public_blob and signer and signer in authorities):
        return False
    blob = key.public_blob.key_blob
    certificate = read_certificate(blob)
    assert certificate
    try:
        certificate.verify_cert_signature()
    except InvalidSignature:
        return False
    signature = paramiko.Message(blob.rpartition(signer)[2]).get_binary()
    return (
        certificate.type is SSHCertificateType.HOST
        and paramiko.Message(signature).get_binary() != b"ssh-rsa"  # That is SHA-1.
        and certificate.valid_after <= time.time() < certificate.valid_before
        and not certificate.critical_options
        and any(_fits(name.decode(errors="replace"), principal) for name in certificate.valid_principals)
    )


def is_revoked_by(file: Path, key: paramiko.PKey) -> bool:
    """`file` is a RevokedHostKeys: public keys, one a line, or a list that `ssh-keygen -k` made."""
    try:
        data = file.read_bytes()
        if not data.startswith(b"SSHKRL\n"):
            return any(base64.b64encode(blob) in data for blob in (key.asbytes(), signer_of(key)) if blob)
        shown = key.public_blob.key_blob if key.public_blob else key.asbytes()
        line = paramiko.Message(shown).get_binary() + b" " + base64.b64encode(shown)
        query = ["ssh-keygen", "-Q", "-f", str(file), "/dev/stdin"]
        return subprocess.run(query, input=line, capture_output=True).returncode != 0
    except OSError as error:
        raise InfrastructureError(
            f"Cannot check the RevokedHostKeys in {file}: {error.strerror} ({error.filename}).",
            "ssh refuses every host then too. Restore the file, or take the setting out.",
            retryable=False,
        ) from None


def _parse(lines: list[str], file: Path | None, name: str) -> list[KnownKey]:
    # paramiko gives up on a file with a marker, and knows no wildcards.
    found = []
    for line in lines:
        fields = line.split()
        marker = fields.pop(0) if line.lstrip().startswith("@") else None
        try:
            names, key_type, key = fields[:3]
            if not names.startswith("#") and (marker == REVOKED or _names_host(names, name)):
                found.append(KnownKey(file, line, marker, key_type, base64.b64decode(key, validate=True)))
        except ValueError:
            continue
    return found


def _names_host(names: str, host: str) -> bool:
    if names.startswith("|1|"):
        salt, digest = (base64.b64decode(part) for part in names[3:].split("|"))
        return hmac.digest(salt, host.encode(), "sha1") == digest
    fitting = [pattern for pattern in names.lower().split(",") if _fits(pattern.removeprefix("!"), host)]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def _fits(pattern: str, host: str) -> bool:
    # Not fnmatch, which would read the brackets of [host]:port.
    if "*" not in pattern and "?" not in pattern:
        return pattern == host
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), host))
