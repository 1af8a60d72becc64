"""Reads the tests that `llama-bench` prints as JSON, JSON Lines or Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from opfarm.formats.source import Amount, Source

JSON_MARK = re.compile(r'"avg_ts"\s*:')
TABLE_MARK = re.compile(r"\|\s*test\s*\|\s*t/s\s*\|")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**32)]

# A test is one flat object, in an array or on a line of its own. A log may lie between them.
_OBJECT = re.compile(r'\{\s*"(?:[^"\\\n]|\\.)*+"\s*:(?:[^{}"]|"(?:[^"\\\n]|\\.)*+")*+\}')
_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: @ d(\d{1,9}))?")
_RATE = re.compile(r"(\d{1,12}\.\d+)(?:\s.*)?")
_BUILD = re.compile(r"build: \w+ \((\d+)\)")
_NOT_SETTINGS = ("n_prompt", "n_gen", "n_depth", "test_time", "avg_", "stddev_", "samples_", "test", "t/s")
_JSON_NAMES = {
    "model": "model_type",
    "backend": "backends",
    "threads": "n_threads",
    "ngl": "n_gpu_layers",
    "dev": "devices",
    "fa": "flash_attn",
}


@dataclass(frozen=True)
class BenchTest:
    settings: dict[str, str]
    """By their names in JSON."""
    prompt: int
    decode: int
    depth: int
    rates: list[float]
    """Tokens a second in each repetition, or else their mean."""

    @property
    def label(self) -> str:
        counts = [f"{kind}{count}" for kind, count in (("pp", self.prompt), ("tg", self.decode)) if count]
        return "+".join(counts) + (f" @ d{self.depth}" if self.depth else "")


class _BenchFigures(msgspec.Struct):
    n_prompt: Count
    n_gen: Count
    avg_ts: Amount
    n_depth: Count = 0
    samples_ns: list[Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]] = []


def read_bench_json(source: Source) -> tuple[list[BenchTest], bool]:
    """The whole tests, and whether another was cut off."""
    text, tests, end = source.read_text(), [], 0
    for found in _OBJECT.finditer(text):
        if not JSON_MARK.search(found[0]):
            continue
        try:
            fields = msgspec.json.decode(found[0], type=dict[str, Any])
            figures = msgspec.convert(fields, _BenchFigures, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise source.error(f"is not valid as llama-bench's JSON: {error}") from error
        tokens = figures.n_prompt + figures.n_gen
        rates = [tokens * 1e9 / time_ns for time_ns in figures.samples_ns] or [figures.avg_ts]
        tests.append(BenchTest(_settings(fields), figures.n_prompt, figures.n_gen, figures.n_depth, rates))
        end = found.end()
    return tests, "{" in text[end:]


def read_bench_table(source: Source) -> tuple[list[BenchTest], bool]:
    """As `read_bench_json`. A table has only the settings that differ from llama-bench's defaults."""
    tests, cut_off = [], False
    for number, row in _rows(source):
        test, rate = _TEST.fullmatch(row.get("test", "")), _RATE.fullmatch(row.get("t/s", ""))
        if not (test and rate and (test[1] or test[2])):
            if cut_off := source.ends_mid_line:
                break
            raise source.error(f"has no test and rate in line {number}")
        settings = _settings({_JSON_NAMES.get(name, name): value for name, value in row.items()})
        prompt, decode, depth = (int(count or 0) for count in test.groups())
        tests.append(BenchTest(settings, prompt, decode, depth, [float(rate[1])]))
    if len(builds := set(_BUILD.findall(source.read_text()))) == 1:
        for each in tests:
            each.settings["build_number"] = min(builds)
    return tests, cut_off


def _rows(source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    columns: list[str] = []
    for number, line in enumerate(source.lines(), 1):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if TABLE_MARK.search(line):
            columns = cells
        elif columns and line.lstrip().startswith("|") and line.strip("|-: \t"):
            yield number, dict(zip(columns, cells, strict=False))


def _settings(fields: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in fields.items() if not name.startswith(_NOT_SETTINGS)}
