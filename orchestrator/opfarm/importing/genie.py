"""Imports the profile that Qualcomm's Genie writes, as with `genie-t2t-run --profile`."""

from collections.abc import Mapping

import msgspec

from opfarm.formats.source import Amount, Source, read_json
from opfarm.importing.format import Format, ImportedProfile
from opfarm.importing.generation import ReportedGeneration, summarize_reported

NAME = "Genie profile JSON"
_UNITS_US = {"us": 1, "ms": 1000, "s": 1_000_000}


class _GenieFigure(msgspec.Struct, frozen=True):
    value: Amount = 0
    unit: str = "us"


class _GenieEvent(msgspec.Struct, rename="kebab"):
    type: str = ""
    init_time: _GenieFigure = _GenieFigure()
    num_prompt_tokens: _GenieFigure = _GenieFigure()
    prompt_processing_rate: _GenieFigure = _GenieFigure()
    time_to_first_token: _GenieFigure = _GenieFigure()
    num_generated_tokens: _GenieFigure = _GenieFigure()
    token_generation_rate: _GenieFigure = _GenieFigure()


class _GenieComponent(msgspec.Struct):
    events: list[_GenieEvent] = []


class _GenieProfile(msgspec.Struct):
    components: list[_GenieComponent]


def _load(sources: Mapping[str, Source]) -> ImportedProfile:
    source = sources[NAME]

    def time_us(figure: _GenieFigure) -> float:
        if figure.unit not in _UNITS_US:
            raise source.error(f"gives a time in the unknown unit {figure.unit[:20]!r}")
        return figure.value * _UNITS_US[figure.unit]

    def taken_us(tokens: _GenieFigure, rate: _GenieFigure) -> float:
        if rate.value and rate.unit != "toks/sec":
            raise source.error(f"gives a rate in the unknown unit {rate.unit[:20]!r}")
        return tokens.value * 1e6 / rate.value if rate.value else 0

    profile = read_json(source, _GenieProfile, "a Genie profile")
    events = [event for component in profile.components for event in component.events]
    reported = [
        ReportedGeneration(
            prompt_tokens=int(event.num_prompt_tokens.value),
            prefill_us=taken_us(event.num_prompt_tokens, event.prompt_processing_rate),
            decode_tokens=int(event.num_generated_tokens.value),
            decode_us=taken_us(event.num_generated_tokens, event.token_generation_rate),
            first_token_us=time_us(event.time_to_first_token),
        )
        for event in events
        if event.type == "GenieDialog_query"
    ]
    load_us = next((time_us(event.init_time) for event in events if event.type == "GenieDialog_create"), 0)
    return ImportedProfile(summarize_reported(source, reported, "genie", load_us))


FORMAT = Format("genie-profile", NAME, lambda source: '"GENIE_PROFILE"' in source.opening, _load)
