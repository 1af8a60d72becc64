"""Turns a failed round's log into a cause and a next step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from opfarm.errors import OpfarmError, RuntimeFailure

_QUOTE_CHARACTERS = 300


@dataclass(frozen=True)
class Signature:
    pattern: str
    """A regular expression, searched for in each line."""
    cause: str
    next_step: str
    error: type[OpfarmError] = RuntimeFailure
    retry: bool = False
    symptom: bool = False
    """Many causes end in this line, so it decides only if no line names one."""


def diagnose(log: str, signatures: Sequence[Signature]) -> OpfarmError | None:
    """The earliest line that matches decides, because later ones are usually its consequences."""
    causes = [signature for signature in signatures if not signature.symptom]
    symptoms = [signature for signature in signatures if signature.symptom]
    return _earliest(log, causes) or _earliest(log, symptoms)


def _earliest(log: str, signatures: Sequence[Signature]) -> OpfarmError | None:
    patterns = [(re.compile(signature.pattern), signature) for signature in signatures]
    for line in log.splitlines():
        for pattern, signature in patterns:
            if found := pattern.search(line):
                start = max(0, min(found.start() - 40, len(line) - _QUOTE_CHARACTERS))
                quote = line[start : start + _QUOTE_CHARACTERS].strip()
                message = f"{signature.cause} The log says: {quote}"
                return signature.error(message, signature.next_step, retryable=signature.retry)
    return None
