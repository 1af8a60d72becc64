"""Fixtures in each program's layout, with made-up figures: 1,000 tokens/s in prefill, and 40 in decode."""

import json
from pathlib import Path

import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from opfarm.runtimes.llamacpp.accelerator_profiles import AcceleratorEvent, hexagon_event

FOLDER = Path(__file__).parents[1] / "fixtures/language"


@pytest.fixture
def imported(tmp_path):
    def imported(name, change=str):
        (tmp_path / name).write_text(change((FOLDER / name).read_text("utf-8")), "utf-8")
        return import_profiles([tmp_path / name]).measurements

    return imported


def warnings(result):
    return {notice.code: notice.message for notice in result.warnings}


@pytest.mark.parametrize(
    ("name", "first_token_us", "load_us", "depth", "backend"),
    [
        ("llama_bench.jsonl", 512_000, None, 0, None),
        ("llama_bench_table.txt", 512_000, None, 128, "cpu"),
        ("observer.txt", 520_000, 900_000, None, None),
        ("genie.json", 520_000, 900_000, None, None),
        ("litert_lm.txt", 520_000, 900_000, None, None),
    ],
)
def test_each_program_gives_the_same_rates(imported, name, first_token_us, load_us, depth, backend):
    result = imported(name)
    made = result.generation
    assert (made.prompt_tokens, made.decode_tokens, made.depth) == (512, 64, depth)
    assert (made.prefill_tokens_per_s.median, made.decode_tokens_per_s.median) == (1000, 40)
    assert (made.first_token_us.median, result.load_us.cold) == (first_token_us, load_us)
    assert (result.latency_us.mean, result.runtime.backend) == (25_000, backend)
    assert ("placement_unproven" in warnings(result)) == (backend is None)


def test_llama_bench_s_array_is_read_like_its_lines_and_names_what_is_left_out(imported):
    def as_array(text):
        return json.dumps([json.loads(line) for line in text.splitlines()], indent=2, sort_keys=True)

    result = imported("llama_bench.jsonl", as_array)
    assert result == imported("llama_bench.jsonl")
    assert "tg64 @ d2048 at 20.00 tokens/s" in warnings(result)["several_workloads"]
    assert "profile_cut_off" in warnings(imported("llama_bench.jsonl", lambda text: as_array(text)[:-30]))


def test_rates_of_other_settings_are_not_paired(imported):
    result = imported("llama_bench_table.txt", lambda text: text.replace("4 |  tg64", "8 |  tg64"))
    assert (result.runtime.threads, result.generation.decode_tokens_per_s) == (4, None)


def test_what_was_not_measured_is_null(imported):
    result = imported(
        "observer.txt", lambda text: text.replace("1700000000000", "0").replace('tokens":64', 'tokens":0')
    )
    assert (result.load_us.cold, result.generation.decode_tokens_per_s, result.latency_us) == (None,) * 3


@pytest.mark.parametrize(("duration", "rate"), [("1m4s", 1), ("500us", 128_000), ("64.0ms", 1000)])
def test_a_turn_s_duration_has_any_unit(imported, duration, rate):
    result = imported("litert_lm.txt", lambda text: text.replace("1.6s", duration))
    assert result.generation.decode_tokens_per_s.median == rate


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("litert_lm.txt", "Turn 1", "", "holds no timed generation"),
        ("genie.json", "toks/sec", "toks/min", "unknown unit 'toks/min'"),
        ("llama_bench_table.txt", "40.00", "fast", "no test and rate in line 4"),
        ("hexagon.txt", "|", ";", "holds no whole op"),
        ("cl_profiling.csv", "0.400000", "soon", "'soon' for a time in line 6"),
    ],
)
def test_a_file_without_its_figures_is_refused(imported, name, old, new, cause):
    with pytest.raises(SpecError, match=cause):
        imported(name, lambda text: text.replace(old, new))


@pytest.mark.parametrize("name", ["hexagon.txt", "cl_profiling.csv"])
def test_an_accelerator_s_ops_are_split_by_phase_without_the_warm_up_or_the_totals(imported, name):
    ops = imported(name).ops
    assert [op.name for op in ops] == ["attn_norm-0", "Qcur-0", "attn_norm-1", "Qcur-1"] * 2
    assert [op.phase for op in ops] == ["prefill"] * 4 + ["decode"] * 4
    assert [op.time_us for op in ops] == pytest.approx([400, 1200] * 2 + [20, 60] * 2)
    assert [op.share for op in ops] == pytest.approx([1 / 8, 3 / 8] * 4)


def test_a_spreadsheet_s_total_is_no_kernel(imported):
    def saved(text):
        return text.replace(",", ";").replace(".", ",").replace("1,200000", "1,2E+00") + "Total;;3,752\n"

    assert imported("cl_profiling.csv", saved) == imported("cl_profiling.csv")


@pytest.mark.parametrize(
    "line",
    [
        "MUL_MAT: a.weight x b -> c : 8:4 x 8:2 -> 4:2 : q4_0 x f32 -> f32 : 1:2 : usec 7 cycles 9 pmu [1,2]",
        "MUL_MAT : a.weight x b -> c : 8:4 x 8:2 -> 4:2 : HTP0 : op-usec 7 op-cycles 9 op-pkts 3 (3.0)",
    ],
)
def test_hexagon_s_older_layouts(line):
    event = hexagon_event(f"ggml-hex: HTP0 profile-op {line}")
    assert event == AcceleratorEvent("c", "MUL_MAT", 7, 9, "a.weight", (4, 2))
