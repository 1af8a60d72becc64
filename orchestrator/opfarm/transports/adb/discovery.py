"""The devices that an adb server sees, each once, with a URL to add it by."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor

from opfarm.errors import DeviceError
from opfarm.transports.adb.discovered import Discovered
from opfarm.transports.adb.listing import Listed
from opfarm.transports.adb.server import AdbServer
from opfarm.transports.adb.transport import AdbTransport
from opfarm.transports.endpoint import AdbAddress
from opfarm.transports.serials import is_placeholder

_PROBE_S = 15
_IDENTIFY = 'echo "$(getprop ro.serialno)"; cat /proc/sys/kernel/random/boot_id'


def discover(server: str | None) -> list[Discovered]:
    listed = AdbServer(server).devices()
    namesakes = Counter(device.serial for device in listed)

    def examine(device: Listed) -> tuple[Hashable, Discovered]:
        # A unique serial follows the phone to any port; any other needs its port beside it.
        needs_port = namesakes[device.serial] > 1 or is_placeholder(device.serial)
        return _examine(device, AdbAddress(device.serial, server, device.usb if needs_port else None))

    units = defaultdict(list)
    with ThreadPoolExecutor(16) as pool:
        for identity, found in pool.map(examine, listed):
            units[identity].append(found)
    return [_merge(ways) for ways in units.values()]


def _examine(device: Listed, address: AdbAddress) -> tuple[Hashable, Discovered]:
    """An identity that two entries share only if they are one unit, and the entry."""
    found = Discovered(
        url=address.url,
        serial=device.serial,
        state=device.state,
        model=device.model,
        usb=device.usb,
        cure=device.advice.cure,
    )
    if found.cure:
        return object(), found
    try:
        with AdbTransport(address, device) as transport:
            answer = transport.run(_IDENTIFY, timeout_s=_PROBE_S).stdout.decode(errors="replace")
    except DeviceError as error:
        found.state = "unresponsive" if error.retryable else "unsupported"
        found.cure = f"{error.message} {error.hint}"
        return object(), found
    # Neither alone will do: serials collide, and Android containers share their host's boot id.
    serial, _, boot_id = (part.strip() for part in answer.partition("\n"))
    return (serial, boot_id) if serial and (boot_id or not is_placeholder(serial)) else object(), found


def _merge(ways: list[Discovered]) -> Discovered:
    # USB is faster, and outlasts a reboot.
    best, *others = sorted(ways, key=lambda way: way.usb is None)
    return best.model_copy(update={"also_at": [way.url for way in others]})
