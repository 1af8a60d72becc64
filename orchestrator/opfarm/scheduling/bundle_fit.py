"""Whether a bundle has anything for a device, as far as can be told without fetching."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from opfarm.bundles.layers import BundleLayer, stack
from opfarm.errors import RuntimeFailure
from opfarm.store.tables import BundleRow, DeviceRow
from opfarm_protocol.facts import DeviceFacts

_PLATFORM_FACTS = ("arch", "os", "abi", "android_api", "libc", "libc_version", "hexagon")


def platform_of(device: DeviceRow) -> tuple[object, ...]:
    return tuple((device.facts or {}).get(name) for name in _PLATFORM_FACTS)


def misfit(session: Session, bundles: Sequence[str], device: DeviceRow) -> RuntimeFailure | None:
    """A device whose facts are unread gets the benefit of the doubt."""
    known: dict[object, RuntimeFailure | None] = session.info.setdefault("misfits", {})
    key = (*bundles, platform_of(device))
    if device.facts and key not in known:
        facts = DeviceFacts.model_validate(device.facts)
        known[key] = next(filter(None, (_misfit(session, name, facts) for name in bundles)), None)
    return known.get(key)


def _misfit(session: Session, name: str, facts: DeviceFacts) -> RuntimeFailure | None:
    bundle = session.get(BundleRow, name)
    layers = bundle.definition.get("layers", []) if bundle else []
    if any(isinstance(layer, str) for layer in layers):  # A pip requirement may have a wheel for anything.
        return None
    try:
        stack(name, [BundleLayer.model_validate(layer) for layer in layers], facts)
    except RuntimeFailure as failure:
        return failure
    return None
