"""Imports the `BenchmarkInfo` block that LiteRT-LM prints."""

import re
from collections.abc import Mapping
from dataclasses import replace

from opfarm.formats.source import Source
from opfarm.importing.format import Format, ImportedProfile
from opfarm.importing.generation import ReportedGeneration, summarize_reported
from opfarm_protocol.base import Notice

_MARK = re.compile(r"BenchmarkInfo:")
_TURN = re.compile(r"(Prefill|Decode) Turn (\d{1,9}): Processed (\d{1,9}) tokens in (\S+) duration")
_LOAD = re.compile(r"(?:Init Total|Total init time): (\d{1,12}(?:\.\d+)?) ms")
_FIRST_TOKEN = re.compile(r"Time to first token: (\d{1,12}(?:\.\d+)?) s")
# Abseil writes a duration in the units that suit it: 93.5ms, 2.3s, 1m0.5s.
_UNITS_US = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6}
_AMOUNT = re.compile(rf"(\d{{1,12}}(?:\.\d+)?)({'|'.join(_UNITS_US)})")


def _load(sources: Mapping[str, Source]) -> ImportedProfile:
    """Only a block's first turns count, since later ones start from a cache of unknown depth."""
    (source,) = sources.values()
    blocks: list[ReportedGeneration] = []
    loads_us: list[float] = []
    later_turns = 0
    for line in (" ".join(each.split()) for each in source.lines()):
        if _MARK.search(line):
            blocks.append(ReportedGeneration())
        elif not blocks:
            continue
        elif load := _LOAD.search(line):
            loads_us.append(float(load[1]) * 1000)
        elif first := _FIRST_TOKEN.search(line):
            blocks[-1] = replace(blocks[-1], first_token_us=float(first[1]) * 1e6)
        elif turn := _TURN.search(line):
            tokens, time_us = int(turn[3]), _duration_us(turn[4], source)
            if turn[2] != "1":
                later_turns += 1
            elif turn[1] == "Prefill":
                blocks[-1] = replace(blocks[-1], prompt_tokens=tokens, prefill_us=time_us)
            else:
                blocks[-1] = replace(blocks[-1], decode_tokens=tokens, decode_us=time_us)
    measured = summarize_reported(source, blocks, "litert-lm", loads_us[0] if loads_us else 0)
    if later_turns:
        message = (
            f"{source.name} has several turns. The result covers the first prefill and the first decode."
        )
        measured.warnings.append(Notice(code="several_workloads", message=message))
    return ImportedProfile(measured)


def _duration_us(text: str, source: Source) -> float:
    if text != "0" and _AMOUNT.sub("", text):
        raise source.error(f"gives {text[:40]!r} for a turn's duration")
    return sum(float(amount) * _UNITS_US[unit] for amount, unit in _AMOUNT.findall(text))


BENCHMARK_INFO = Format("litert-lm-log", "LiteRT-LM BenchmarkInfo", lambda s: s.holds(_MARK), _load)
