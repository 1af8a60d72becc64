"""Judges outputs against a reference: a fast wrong answer is no result."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfarm.analysis.layouts import pair_up
from opfarm_protocol.base import Notice
from opfarm_protocol.result import OutputCheck, SampleSummary

MIN_COSINE = 0.9
MIN_PSNR_DB = 20.0
"""Loose on purpose: 8-bit arithmetic passes, and garbage does not."""
MIN_REFERENCE_COSINE = 0.98
"""Against another model. One clipped layer can leave an output above the loose limit."""
_SKETCH_SIZE = 64


def check_output(
    name: str, dtype: str, values: NDArray[Any], reference: NDArray[Any] | None, *, loose: bool = True
) -> OutputCheck:
    """`loose` is for the same file on the CPU. A caller that has another reference then names it."""
    check = OutputCheck(name=name, dtype=dtype, shape=list(values.shape))
    check.reference = None if reference is None else "cpu"
    ours = _real(values)
    finite = np.isfinite(ours)
    check.non_finite = int((~finite).sum())
    if reference is None:
        check.verdict = "non_finite" if check.non_finite else "not_compared"
    elif reference.shape != values.shape:
        check.verdict = "mismatch"
    else:
        theirs = _real(reference)
        both = finite & np.isfinite(theirs)
        _measure(check, ours[both], theirs[both], MIN_COSINE if loose else MIN_REFERENCE_COSINE)
        if _looks_like_scores(values) and both.all():
            tops = [
                side.reshape(-1, max(values.shape[1:] or values.shape)).argmax(1) for side in (ours, theirs)
            ]
            check.top1_agreement = float(np.mean(tops[0] == tops[1]))
        # An infinity that the CPU also gives, such as a masked logit, is the model's own.
        if np.any(~finite & (ours != theirs)):
            check.verdict = "non_finite"
        elif np.any(finite & ~both):
            check.verdict = "mismatch"
    return check


def over_samples(own: OutputCheck, samples: Mapping[str, OutputCheck]) -> OutputCheck:
    """The output as it is at its worst, so that one ruined sample is not lost in a mean."""
    if not samples:
        return own
    name = max(samples, key=lambda name: _badness(samples[name]))
    cosines = [each.similarity for each in samples.values() if each.similarity is not None]
    tops = [each.top1_agreement for each in samples.values() if each.top1_agreement is not None]
    wrong = sum(each.wrong for each in samples.values())
    summary = SampleSummary(
        count=len(samples), wrong=wrong, mean_cosine=fmean(cosines) if cosines else None, worst=name
    )
    whole = own.model_dump(include={"shape", "sha256", "sketch"})
    whole |= {"samples": summary, "top1_agreement": fmean(tops) if tops else own.top1_agreement}
    return max(own, samples[name], key=_badness).model_copy(update=whole)


def sketch_of(values: NDArray[Any]) -> list[float]:
    """The values if they are few, and else sums with fixed random signs, which keep angles roughly."""
    flat = np.nan_to_num(_real(values), posinf=0, neginf=0)
    if flat.size > _SKETCH_SIZE:
        bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(flat.size // 8 + 1), np.uint8))
        np.negative(flat, out=flat, where=bits[: flat.size].astype(bool))
        flat = np.nan_to_num(np.array([part.sum() for part in np.array_split(flat, _SKETCH_SIZE)]))
    return [float(f"{value:.6g}") for value in flat]


def compare_sketches(new: Sequence[OutputCheck], old: Sequence[OutputCheck]) -> list[OutputCheck]:
    """For two results with the same inputs, with no files. A large output's cosine is an estimate."""
    checks = []
    for own, place in zip(new, pair_up([c.name for c in new], [c.name for c in old]), strict=True):
        other = None if place is None else old[place]
        check = OutputCheck(name=own.name, dtype=own.dtype, shape=own.shape)
        if other and own.sketch and other.sketch and own.shape == other.shape:
            found = check_output(
                own.name, own.dtype, np.array(own.sketch), np.array(other.sketch), loose=False
            )
            check.cosine, check.verdict, check.reference = found.cosine, found.verdict, "model"
            if math.prod(own.shape) <= _SKETCH_SIZE:
                check.max_error, check.psnr_db = found.max_error, found.psnr_db
        elif other and math.prod(own.shape) != math.prod(other.shape):
            check.verdict, check.reference = "mismatch", "model"
        checks.append(check)
    return checks


def reference_words(check: OutputCheck) -> str:
    if check.reference_name is None:
        return "the CPU's"
    return check.reference_name if check.reference == "file" else f"{check.reference_name}'s"


def _badness(check: OutputCheck) -> tuple[bool, float]:
    return check.wrong, -1 if check.similarity is None else -check.similarity


def _looks_like_scores(values: NDArray[Any]) -> bool:
    """One row of real or quantized numbers for each item of the batch."""
    row = values.shape[1:] or values.shape
    real = values.dtype.kind in "fV" or (values.dtype.kind in "iu" and values.itemsize <= 2)
    return real and values.size > 0 and sum(size > 1 for size in row) == 1


def output_notices(checks: Sequence[OutputCheck]) -> list[Notice]:
    notices = []
    if bad := [f"{c.name} ({c.non_finite} values)" for c in checks if c.verdict == "non_finite"]:
        message = f"These outputs hold NaN or infinity: {', '.join(bad)}. Try real inputs with --input."
        notices.append(Notice(code="non_finite_output", message=message))
    if bad := [f"{c.name} ({_distance(c)})" for c in checks if c.verdict == "mismatch"]:
        against = reference_words(next(c for c in checks if c.verdict == "mismatch"))
        message = f"These outputs differ from {against} on the same inputs: {', '.join(bad)}."
        notices.append(Notice(code="output_mismatch", message=message))
    return notices


def _real(values: NDArray[Any]) -> NDArray[np.float64]:
    parts = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
    return parts.astype(np.float64).ravel()


def _measure(
    check: OutputCheck, ours: NDArray[np.float64], theirs: NDArray[np.float64], min_cosine: float
) -> None:
    scale = max(np.abs(ours).max(initial=0), np.abs(theirs).max(initial=0)) or 1.0
    ours, theirs = ours / scale, theirs / scale  # Squares of huge values would overflow.
    error = ours - theirs
    check.max_error = min(float(np.abs(error).max(initial=0)) * float(scale), float(np.finfo(np.float64).max))
    if norms := float(np.linalg.norm(ours) * np.linalg.norm(theirs)):
        check.cosine = float(np.clip(ours @ theirs / norms, -1, 1))
    peak = np.abs(theirs).max(initial=0)
    if check.max_error and peak and (noise := np.sqrt(np.mean(error**2))):
        check.psnr_db = float(20 * np.log10(peak / noise))
    close = (check.cosine or 0) >= min_cosine and (check.psnr_db is None or check.psnr_db >= MIN_PSNR_DB)
    check.verdict = "match" if close or check.max_error == 0 else "mismatch"


def _distance(check: OutputCheck) -> str:
    if check.max_error is None:
        return "another shape"
    parts = [f"max error {check.max_error:.3g}"]
    parts += [f"cosine {check.cosine:.3f}"] if check.cosine is not None else []
    parts += [f"PSNR {check.psnr_db:.1f} dB"] if check.psnr_db is not None else []
    parts += [f"worst sample {check.samples.worst}"] if check.samples and check.samples.wrong else []
    return ", ".join(parts)
