"""What discovery found. Apart from it, so that naming it does not import adb's client."""

from pydantic import BaseModel


class Discovered(BaseModel):
    url: str
    """Ready for `device add`."""
    serial: str
    state: str
    """adb's word for it; `device` is ready. `unresponsive` and `unsupported` are opfarm's own."""
    model: str | None = None
    usb: str | None = None
    cure: str | None = None
    """What to do about its state; null if it is ready."""
    also_at: list[str] = []
    """Other URLs of the same unit."""
