"""Failures that a user is told of. Each names its cause, and its hint says what to do next."""

import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import ClassVar, Literal

_LISTED_AT_MOST = 16


class OpfarmError(Exception):
    kind: ClassVar[Literal["spec", "model", "runtime", "device", "infrastructure", "timeout"]]
    retryable: bool = False
    """Whether another attempt could end differently."""

    def __init__(self, message: str, hint: str | None = None, *, retryable: bool | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        if retryable is not None:
            self.retryable = retryable


class SpecError(OpfarmError):
    """What was asked for is wrong: an argument, an option, a name, an input file."""

    kind = "spec"


class NotFound(SpecError):
    """There is no job, device or other thing of that name."""


class Forbidden(SpecError):
    """The caller's role does not allow it."""


class ModelError(OpfarmError):
    """The model cannot be read, loaded or run."""

    kind = "model"


class RuntimeFailure(OpfarmError):
    """The runtime or its libraries cannot do what was asked."""

    kind = "runtime"


class DeviceError(OpfarmError):
    kind = "device"
    retryable = True


class ConnectionLost(DeviceError):
    """The link failed or went silent. Whatever was started on the device may still be running."""


class DeviceRebooted(DeviceError):
    """Whatever ran on it is gone."""


class InfrastructureError(OpfarmError):
    """The host's own trouble: its disk, database, broker or network."""

    kind = "infrastructure"
    retryable = True


class DatabaseFailure(InfrastructureError):
    """The database is away, or too busy to answer."""


class DiskFull(InfrastructureError):
    """A host's disk, not a device's. A job waits for room."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint or "Free some space there. `opfarm prune` removes old jobs' files.")


class DeadlineExceeded(OpfarmError):
    kind = "timeout"


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, DiskFull)


@contextmanager
def writing_to(place: str | os.PathLike[str]) -> Iterator[None]:
    """A write that finds no room does not say where it was going, so this names the place in its error."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            error.filename = error.filename or os.fspath(place)
        raise


def suggest(word: str, choices: Collection[str], otherwise: str | None = None) -> str:
    """With no close choice, the hint is `otherwise`, or else lists the choices."""
    if close := get_close_matches(word, list(choices), n=1):
        return f"Did you mean {close[0]!r}?"
    if otherwise or not choices:
        return otherwise or "There are none to choose from."
    listed = ", ".join(sorted(choices)[:_LISTED_AT_MOST])
    return f"Choose from: {listed}{', …' if len(choices) > _LISTED_AT_MOST else '.'}"
