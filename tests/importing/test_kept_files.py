"""Every profile among the fixtures, of every runtime: saved in other ways, cut and damaged."""

import csv
import gzip
import io
import re
import tracemalloc
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import SpecError
from opfarm.formats.source import MIB, Source
from opfarm.importing.detection import all_formats, format_of, import_profiles
from tests.fixtures.onnxruntime.recorded import CSV, FOLDER, PUBLIC, codes

SEEDED = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def format_or_none(path):
    try:
        return format_of(Source(path))
    except SpecError:
        return None


CANDIDATES = [
    path
    for path in sorted([*FOLDER.parent.rglob("*.*"), *PUBLIC.glob("*")])
    if path.suffix not in (".py", ".pyc", ".md")
    # The other field reports repeat formats, and some are there to be refused.
    and (path.parent.name != "field_reports" or path.name == "qnn_viewer_text.txt")
]
PROFILES = [path for path in CANDIDATES if path.is_file() and format_or_none(path)]
TEXTS = [path for path in PROFILES if b"\0" not in path.read_bytes()]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


@pytest.fixture(scope="module")
def import_as(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")

    def write_and_import(path, content):
        (folder / path.name).write_bytes(content)
        return import_profiles([folder / path.name]).measurements

    return write_and_import


@cache
def imported(path):
    return import_profiles([path]).measurements


def test_every_format_has_a_fixture():
    assert {format_or_none(path).name for path in PROFILES} == {known.name for known in all_formats()}


@each(TEXTS)
def test_windows_a_terminal_or_a_title_change_nothing(import_as, path):
    text = path.read_text(errors="replace")
    expected = import_as(path, text.encode())
    forms = {
        "bom and crlf": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell": text.replace("\n", "\r\n").encode("utf-16"),
        "colours": "".join(f"\x1b[0;32m{line}\x1b[m\n" for line in text.splitlines()).encode(),
        "title": f"Nightly run, board 3\n\n{text}".encode(),
        "pasted from a ticket": f"```\n{text.rstrip()}\n```\n".encode(),
        "blank rows": text.replace("\n", "\n\n").encode(),
        "no final line break": text.rstrip("\n").encode(),
    }
    assert [name for name, content in forms.items() if import_as(path, content) != expected] == []


@each(PROFILES)
def test_gzip_changes_nothing(import_as, path):
    assert import_as(path, gzip.compress(path.read_bytes())) == import_as(path, path.read_bytes())


@each([CSV, FOLDER / "fallback_at_the_end.csv", FOLDER / "viewer.csv", FOLDER / "perf_test_result.csv"])
@pytest.mark.parametrize(
    ("delimiter", "thousands", "decimal"), [(";", ".", ","), (",", ",", "."), ("\t", " ", ",")]
)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_changes_nothing(import_as, path, delimiter, thousands, decimal, quoting):
    def shown(cell):
        if cell.isdigit():
            return f"{int(cell):,}".replace(",", thousands)
        return cell.replace(".", decimal) if re.fullmatch(r"[0-9.]+", cell) else cell

    rows = [["Profile of the nightly run"], []]
    rows += [[shown(cell) for cell in line.split(",")] for line in path.read_text().splitlines()]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(
        row + [""] * (9 - len(row)) for row in rows
    )
    assert import_as(path, saved.getvalue().encode("utf-8-sig")) == import_as(path, path.read_bytes())


@each(PROFILES)
@SEEDED
@given(data=st.data())
def test_a_cut_file_gives_no_sample_that_the_whole_file_lacks(import_as, path, data):
    content = path.read_bytes()
    whole = imported(path)
    if packed := data.draw(st.booleans()):
        content = gzip.compress(content)
    kept = data.draw(st.randoms(use_true_random=True)).randrange(len(content))
    try:
        cut = import_as(path, content[:kept])
    except SpecError:
        return
    if cut.latency_us and cut.latency_us.rounds:
        (samples,) = cut.latency_us.rounds
        assert samples == whole.latency_us.rounds[0][: len(samples)]
    assert not packed or "profile_cut_off" in codes(cut)


PIECES = [b"", b"-", b"0", b"9" * 400, b"1e999", b"NaN", b"null", b'"', b",", b"\n", b"{", b"]", b"[" * 3000]
PIECES += [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0", "²".encode(), b"\\ud800"]


def mutated(content, random):
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(content) + 1)
        end = start + random.choice([0, 1, 4, 60, 700])
        if (number := re.compile(rb"[0-9]+").search(content, start)) and random.random() < 0.3:
            start, end = number.span()
        piece = random.choice([*PIECES, content[start:end] * 2, random.randbytes(end - start)])
        if b"\0" in content[:64] and piece:
            end = start + len(piece)  # In a binary file, offsets survive only if the length does.
        content = content[:start] + piece + content[end:]
    return content


@each(PROFILES)
@SEEDED
@given(random=st.randoms(use_true_random=True))
def test_a_damaged_file_gives_a_sound_result_or_a_refusal_in_little_memory(import_as, path, random):
    imported(path)  # Libraries that load on first use are not the reader's memory.
    tracemalloc.start()
    try:
        result = import_as(path, mutated(path.read_bytes(), random))
    except SpecError as error:
        assert path.name in error.message
    else:
        assert type(result).model_validate_json(result.model_dump_json()).latency_us == result.latency_us
        for phase in (None, "prefill", "decode"):
            assert sum(op.share or 0 for op in result.ops if op.phase == phase) <= 1 + 1e-9
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 32 * MIB
