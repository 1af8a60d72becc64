"""Imports the `PyTorchObserver` line that ExecuTorch's language model runners print after a generation."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

from opfarm.formats.source import Amount, Source
from opfarm.importing.format import Format, ImportedProfile
from opfarm.importing.generation import ReportedGeneration, summarize_reported

# PyTorch Mobile's benchmarks print the same word before other fields.
_MARK = re.compile(r'PyTorchObserver\s+(?=\{[^{}\n]{0,400}"prompt_tokens")')
Count = Annotated[int, msgspec.Meta(ge=0, le=2**32)]


class _ObserverLine(msgspec.Struct):
    """Each time is a reading of a clock, and 0 if it was never taken."""

    prompt_tokens: Count
    generated_tokens: Count
    inference_start_ms: Amount
    prompt_eval_end_ms: Amount
    inference_end_ms: Amount = 0
    first_token_ms: Amount = 0
    model_load_start_ms: Amount = 0
    model_load_end_ms: Amount = 0
    ticks_per_s: Annotated[int, msgspec.Meta(gt=0, le=10**9)] = msgspec.field(
        default=1000, name="SCALING_FACTOR_UNITS_PER_SECOND"
    )

    def between_us(self, start: float, end: float) -> float:
        return max(0, end - start) * 1e6 / self.ticks_per_s if start else 0


def _load(sources: Mapping[str, Source]) -> ImportedProfile:
    (source,) = sources.values()
    lines, cut_off = [], False
    for number, text in enumerate(source.lines(), 1):
        if mark := _MARK.search(text):
            document, closed, _ = text[mark.end() :].partition("}")
            if not closed and source.ends_mid_line:
                cut_off = True
                break
            try:
                lines.append(msgspec.json.decode(document + closed, type=_ObserverLine))
            except msgspec.DecodeError as error:
                raise source.error(f"has a damaged PyTorchObserver line, line {number}: {error}") from error
    if not lines:
        raise source.error("is cut off inside its PyTorchObserver line")
    reported = [
        ReportedGeneration(
            prompt_tokens=line.prompt_tokens,
            prefill_us=line.between_us(line.inference_start_ms, line.prompt_eval_end_ms),
            decode_tokens=line.generated_tokens,
            decode_us=line.between_us(line.prompt_eval_end_ms, line.inference_end_ms),
            first_token_us=line.between_us(line.inference_start_ms, line.first_token_ms),
        )
        for line in lines
    ]
    load_us = lines[0].between_us(lines[0].model_load_start_ms, lines[0].model_load_end_ms)
    measured = summarize_reported(source, reported, "executorch", load_us)
    if cut_off:
        measured.warnings.append(source.cut_off_notice("its whole lines"))
    return ImportedProfile(measured)


OBSERVER = Format("pytorch-observer", "ExecuTorch PyTorchObserver line", lambda s: s.holds(_MARK), _load)
