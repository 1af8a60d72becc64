"""What runtimes share in checking a spec that somebody else made."""

from opfarm.errors import Forbidden, SpecError
from opfarm_protocol.spec import JobSpec


def reaches_outside(spec: JobSpec, place: str) -> Forbidden:
    return Forbidden(
        f"{spec.model.name} refers to {place[:200]!r}, which is not one of the job's own files.",
        "Export the model with all that it needs beside it, or ask an admin to run it.",
    )


def check_backend(spec: JobSpec, expected: str) -> None:
    if spec.backend != expected:
        raise SpecError(f"{spec.model.name} cannot run on {spec.backend!r}.", f"Its backend is {expected}.")
