"""What a check found."""

from typing import Literal

from opfarm_protocol.base import Message


class CheckResult(Message):
    subject: str
    """`host`, or a device's name."""
    check: str
    status: Literal["ok", "warning", "failed"]
    """`failed` stops jobs; a `warning` stops only some kinds of job."""
    message: str
    hint: str | None = None
