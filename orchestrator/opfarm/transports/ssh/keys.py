"""Reads the user's key files and certificates."""

import base64
import io
import shlex
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from paramiko.pkey import PublicBlob

from opfarm.errors import DeviceError

_OPENSSH_START = b"-----BEGIN OPENSSH PRIVATE KEY-----"
_OPENSSH_MAGIC = b"openssh-key-v1\0"


class LockedKey(DeviceError):
    retryable = False

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"The key {path} is protected by a passphrase, and no ssh agent offers it.",
            f"Run `ssh-add {shlex.quote(str(path))}` and start opfarm with that agent's SSH_AUTH_SOCK, "
            "or use a key without a passphrase.",
        )


def load_key(path: Path) -> paramiko.PKey:
    """paramiko's own reader takes no PKCS#8, and attaches whatever certificate lies beside the key."""
    try:
        data = path.read_bytes()
        if _OPENSSH_START not in data:
            return _for_paramiko(serialization.load_pem_private_key(data, None))
        if _openssh_header(data)[0] != b"none":
            raise LockedKey(path)
        return _for_paramiko(serialization.load_ssh_private_key(data, None))
    except TypeError:
        # This is how cryptography asks for a PEM file's passphrase.
        raise LockedKey(path) from None
    except OSError as error:
        problem = f"Cannot read the key {path}: {error.strerror}."
    except (ValueError, UnsupportedAlgorithm, paramiko.SSHException):
        problem = f"{path} is not an Ed25519, ECDSA or RSA private key."
    raise DeviceError(
        problem, "Give --key the private key's file, or load the key into the ssh agent.", retryable=False
    )


def read_public(path: Path) -> bytes | None:
    """The key or certificate in a .pub file, as it is sent to a server."""
    try:
        return PublicBlob.from_file(str(path)).key_blob
    except (OSError, ValueError):
        return None


def public_half(path: Path) -> bytes | None:
    """Which key a file stands for, found where ssh looks and without a passphrase."""
    try:
        return read_public(path) or read_public(Path(f"{path}.pub")) or _openssh_header(path.read_bytes())[1]
    except (OSError, ValueError):
        return None


def read_certificate(blob: bytes) -> serialization.SSHCertificate | None:
    try:
        line = paramiko.Message(blob).get_binary() + b" " + base64.b64encode(blob)
        identity = serialization.load_ssh_public_identity(line)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return identity if isinstance(identity, serialization.SSHCertificate) else None


def certified_key(blob: bytes) -> bytes | None:
    certificate = read_certificate(blob)
    return wire_form(certificate.public_key()) if certificate else None


def wire_form(key: serialization.SSHCertPublicKeyTypes) -> bytes:
    return base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])


def _for_paramiko(key: object) -> paramiko.PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        wire_form(key.public_key())  # Raises ValueError for a curve that ssh does not have.
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        return paramiko.Ed25519Key.from_private_key(io.StringIO(text.decode()))
    raise ValueError(type(key))


def _openssh_header(data: bytes) -> tuple[bytes, bytes]:
    """The cipher's name and the public key, which OpenSSH's format keeps in the clear (its PROTOCOL.key)."""
    body = base64.b64decode(data.partition(_OPENSSH_START)[2].partition(b"-----")[0])
    if not body.startswith(_OPENSSH_MAGIC):
        raise ValueError("not in OpenSSH's format")
    fields = paramiko.Message(body.removeprefix(_OPENSSH_MAGIC))
    cipher, _kdf, _kdf_options, _count = *(fields.get_binary() for _ in range(3)), fields.get_int()
    return cipher, fields.get_binary()
