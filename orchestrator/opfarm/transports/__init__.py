"""Ways to reach a device, behind one interface. A scheme's library is imported when it is first used."""

from pathlib import Path

from opfarm.transports.base import Completed, Transport
from opfarm.transports.endpoint import AdbAddress, Address, Endpoint, LocalAddress, SshAddress, parse_url

__all__ = [
    "AdbAddress",
    "Address",
    "Completed",
    "Endpoint",
    "LocalAddress",
    "SshAddress",
    "Transport",
    "connect",
    "forget_host_key",
    "install_key",
    "parse_url",
]


def connect(endpoint: Endpoint) -> Transport:
    """Unreachable is `ConnectionLost`. What only a person can mend is a `DeviceError`, not retryable."""
    match parse_url(endpoint.url):
        case SshAddress() as address:
            from opfarm.transports.ssh.transport import SshTransport

            return SshTransport(address, endpoint)
        case AdbAddress() as address:
            from opfarm.transports.adb.transport import AdbTransport

            return AdbTransport(address)
        case LocalAddress():
            from opfarm.transports.local import LocalTransport

            return LocalTransport()


def forget_host_key(endpoint: Endpoint) -> None:
    """Drop an ssh device's pinned key, so that the next connection pins anew. Other devices have none."""
    address = parse_url(endpoint.url)
    if isinstance(address, SshAddress):
        from opfarm.transports.ssh.host_keys import HostKeys
        from opfarm.transports.ssh.route import find_route

        HostKeys(endpoint.known_hosts, find_route(address)[-1]).forget()


def install_key(transport: Transport, endpoint: Endpoint, folder: Path) -> Path:
    """Let one of opfarm's keys in `folder` log in to an ssh device, and return it once it has done so."""
    from opfarm.transports.ssh.own_key import authorize

    address = parse_url(endpoint.url)
    assert isinstance(address, SshAddress)
    return authorize(transport, address, endpoint, folder)
