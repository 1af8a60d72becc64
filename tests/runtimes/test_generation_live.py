"""`--prompt`, `--decode` and `--depth` on the real ONNX Runtime, against NumPy with no cache."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from benchmarks.language_decoders import LAYOUTS, VOCABULARY, WIDTH, expected_tokens, save_decoder
from tests.lab.packages import CACHE
from tests.user import codes

DEPTH, PROMPT, DECODE = 140, 9, 12
IDS = np.random.default_rng(5).integers(VOCABULARY, size=DEPTH + PROMPT)
ONCE = ("--rounds", "1", "--iterations", "2", "--warmup", "0", "--max-wait", "0", "--threads", "1")


@pytest.fixture
def workload(tmp_path):
    np.save(tmp_path / "ids.npy", IDS)
    return ("--depth", DEPTH, "--decode", DECODE, "--input", f"input_ids={tmp_path / 'ids.npy'}")


def test_each_export_gives_the_ids_of_a_loop_without_a_cache(cli, tmp_path, workload):
    for layout in LAYOUTS:  # In one home, so that the runner is built once.
        check_generation(cli.json("run", save_decoder(tmp_path, layout), *workload, *ONCE), layout)


def check_generation(result, layout):
    generation, expected = result["generation"], expected_tokens(layout, IDS, DECODE)
    assert generation["tokens"] == expected and len(set(expected)) > 3, layout
    assert not {"tokens_vary", "language_model"} & set(codes(result))
    assert [generation[key] for key in ("depth", "prompt_tokens", "decode_tokens")] == [DEPTH, PROMPT, DECODE]
    state_bytes = 4 * WIDTH * (layout == "hybrid")
    assert generation["cache_bytes"] == 2 * 4 * WIDTH * (DEPTH + PROMPT + DECODE) + state_bytes
    assert result["runtime"]["options"]["cache"] == ("shared" if layout == "genai" else "copied")
    steps_us = result["latency_us"]["rounds"][0]
    assert len(steps_us) == 2 * DECODE
    assert generation["decode_tokens_per_s"]["median"] == pytest.approx(1e6 / np.mean(steps_us))
    for phase, tokens in (("prefill", PROMPT), ("decode", 1)):
        ops = {op["name"]: op for op in result["ops"] if op["phase"] == phase}
        assert sum(op["share"] for op in ops.values()) == pytest.approx(1)
        assert ops["/embedded/Gather"]["details"]["inputs"][1]["shape"] == [1, tokens]
        assert {result["partitions"][op["partition"]]["phase"] for op in ops.values()} == {phase}


def test_a_comparison_takes_turns_and_reports_show_each_phase(cli, tmp_path, workload):
    models = [save_decoder(tmp_path, seed=seed) for seed in (0, 1)]
    job = cli.json("run", models[0], *workload, *ONCE, "--sustained", "0.1")

    shown = cli("job", "show", job["id"]).stdout
    assert "tokens/s" in shown and "Prefill · Costliest ops" in shown and "Decode · Costliest ops" in shown
    cli("export", job["id"], "--format", "html", "-o", tmp_path / "job.html")
    page = (tmp_path / "job.html").read_text()
    assert "Time by op type in prefill" in page and "Decode rate and temperature under sustained" in page

    compared = cli.json("compare", *models, *workload, *ONCE, code=None)
    a, b = (expected_tokens("optimum", IDS, DECODE, seed) for seed in (0, 1))
    assert compared["tokens_part_at"] == next(at for at in range(DECODE) if a[at] != b[at])


def test_a_sweep_takes_an_exporters_folder_and_holds_its_rates_to_budgets(cli, tmp_path):
    (tmp_path / "nightly.yaml").write_text(
        f"models: {save_decoder(tmp_path, 'genai').name}\n"
        "run: {prompt: 4, decode: 2, depth: [0, 8], rounds: 1, iterations: 1, warmup: 0, level: 'off'}\n"
        "budgets: {prefill_rate: 1}\n"
    )

    cells = cli.json("sweep", "run", tmp_path / "nightly.yaml")["cells"]

    assert [cli.json("job", "show", cell["job"])["generation"]["depth"] for cell in cells] == [0, 8]
    assert [[(b["name"], b["state"]) for b in cell["budgets"]] for cell in cells] == [
        [("prefill_tokens_per_s", "met")]
    ] * 2


def test_a_decoder_without_the_flags_gets_a_hint(cli, tmp_path):
    result = cli.json("run", save_decoder(tmp_path), "--dim", "total_length=2", *ONCE)

    assert result["generation"] is None and "language_model" in codes(result)
    assert {op["phase"] for op in result["ops"]} == {None}


def test_an_imported_decode_loop_is_split_by_its_shapes(cli, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(save_decoder(tmp_path), options)
    for counts in ([2, 1, 1], [7, 1, 1, 1, 1]):
        cache, past = [np.zeros((1, 1, 0, WIDTH), "f")] * 2, 0
        for count in counts:
            places = np.arange(past, past := past + count)[None]
            values = [places, np.ones((1, past), np.int64), *cache, places]
            _, *cache = session.run(
                None, {i.name: v for i, v in zip(session.get_inputs(), values, strict=True)}
            )
    path = Path(session.end_profiling())
    runs_us = [event["dur"] for event in json.loads(path.read_text()) if event["name"] == "model_run"]

    result = cli.json("import", path)

    generation = result["generation"]
    assert (generation["prompt_tokens"], generation["decode_tokens"], generation["depth"]) == (7, 4, None)
    assert generation["first_token_us"]["median"] == runs_us[3]
    assert generation["decode_tokens_per_s"]["median"] == pytest.approx(4e6 / sum(runs_us[4:]))
    assert result["latency_us"]["rounds"] == [runs_us[4:]]
    assert {op["phase"] for op in result["ops"]} == {"prefill", "decode"}


@pytest.mark.parametrize("kind", ["phone", "arm_board"])
def test_a_device_gives_the_same_ids(cli, tmp_path, workload, request, monkeypatch, kind):
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))
    cli.add("own", request.getfixturevalue(kind))

    result = cli.json("run", save_decoder(tmp_path, "genai"), *workload, *ONCE, "--device", "own")

    assert result["generation"]["tokens"] == expected_tokens("genai", IDS, DECODE)
