"""conda-forge's llama.cpp on the lab's devices. The expected ids are NumPy's, from the model's weights."""

import numpy as np
import pytest

from opfarm.errors import RuntimeFailure
from opfarm.runtimes.llamacpp.collation import prove_placement
from opfarm.runtimes.llamacpp.trace import read_trace
from tests import gguf_models
from tests.lab.programs import llama_cpp
from tests.user import QUICK, artifact

IDS = np.random.default_rng(1).integers(gguf_models.VOCABULARY, size=104)
LIBRARIES = ("llama", "ggml*", "mkl_rt", "vulkan", "gomp", "stdc++", "gcc_s")
# Without the kernels for this processor, which are large, MKL takes its plain ones.
MKL = ("mkl_core", "mkl_intel_lp64", "mkl_gnu_thread", "mkl_def")


@pytest.fixture
def run(cli, tmp_path):
    def run(model, libraries, *arguments):
        """As a release and its source archive do, one source has the libraries and one the headers."""
        prefix = llama_cpp()
        for pattern in (*(f"lib/lib{name}.so.?" for name in libraries), "include/llama.h", "include/gg*.h"):
            for path in prefix.glob(pattern):
                (tmp_path / path.parent.name).mkdir(exist_ok=True)
                (tmp_path / path.relative_to(prefix)).symlink_to(path)
        cli("bundle", "add", "llama", tmp_path / "lib", tmp_path / "include")
        np.save(tmp_path / "ids.npy", IDS)
        workload = ("--depth", 8, "--prompt", 96, "--decode", 4, "--input", f"input_ids={tmp_path}/ids.npy")
        result = cli.json("run", model, "--bundle", "llama", "--threads", 1, *QUICK, *workload, *arguments)
        assert result["generation"]["tokens"] == gguf_models.generate(IDS, 5)
        return result

    return run


def test_each_phase_has_its_own_ops_and_placement(cli, run, tmp_path):
    model = gguf_models.write(tmp_path / "tiny.gguf")
    result = run(model, (*LIBRARIES, *MKL), "--option", "ubatch=64")
    projections = [op for op in result["ops"] if op["details"].get("weight") == "blk.0.attn_q.weight"]
    assert [(op["phase"], op["backend"], op["details"].get("calls")) for op in projections] == [
        ("prefill", "blas", 2),
        ("decode", "cpu", None),
    ]
    for phase in ("prefill", "decode"):
        assert sum(op["share"] for op in result["ops"] if op["phase"] == phase) == pytest.approx(1)
    assert result["fallbacks"] == []
    assert [(each["name"], each["verdict"]) for each in result["outputs"]] == [("logits", "match")]
    # 108 tokens of 256 bytes, and their positions.
    assert result["generation"]["cache_bytes"] == pytest.approx(108 * 256, rel=0.1)
    for done in ("round-1", "profile"):
        steps = read_trace(artifact(result, f"{done}/trace.txt").read_text().splitlines())
        with pytest.raises(RuntimeFailure, match="Decode did not run on blas"):
            prove_placement("blas", steps)
    refused = cli.json("run", model, "--bundle", "llama", "--backend", "hexagon", code=1)
    assert "has no lib/libggml-hexagon" in refused["error"]["message"]
    assert not any(refused["pushed_bytes"].values())


def test_a_split_model_runs_on_the_phone(cli, run, phone, tmp_path):
    cli.add("phone", phone)
    _, second = gguf_models.write_parts(tmp_path, 2)
    result = run(second, LIBRARIES, "--device", "phone", "--option", "blas=false")
    assert {op["backend"] for op in result["ops"]} == {"cpu"}
