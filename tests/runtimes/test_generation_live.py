"""`--prompt`, `--decode` and `--depth` on the real ONNX Runtime, against NumPy with no cache."""

import numpy as np
import pytest

from benchmarks.language_decoders import LAYOUTS, VOCABULARY, WIDTH, expected_tokens, save_decoder
from tests.user import codes

DEPTH, PROMPT, DECODE = 140, 9, 12
IDS = np.random.default_rng(5).integers(VOCABULARY, size=DEPTH + PROMPT)
ONCE = ("--rounds", "1", "--iterations", "2", "--warmup", "0", "--max-wait", "0", "--threads", "1")


@pytest.fixture
def workload(tmp_path):
    np.save(tmp_path / "ids.npy", IDS)
    return ("--depth", DEPTH, "--decode", DECODE, "--input", f"input_ids={tmp_path / 'ids.npy'}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_export_gives_the_ids_of_a_loop_without_a_cache(cli, tmp_path, workload, layout):
    result = cli.json("run", save_decoder(tmp_path, layout), *workload, *ONCE)

    generation, expected = result["generation"], expected_tokens(layout, IDS, DECODE)
    assert generation["tokens"] == expected and len(set(expected)) > 3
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
