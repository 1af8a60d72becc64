"""GGUF files, bundles, and traces of the accelerators that the lab lacks."""

import io
import random
import sys
import tarfile
import tracemalloc
import zipfile
from contextlib import suppress

import pytest

from opfarm.errors import ModelError, RuntimeFailure
from opfarm.runtimes.base import Request
from opfarm.runtimes.llamacpp.accelerator_profiles import AcceleratorEvent
from opfarm.runtimes.llamacpp.collation import collate_steps, prove_placement
from opfarm.runtimes.llamacpp.runtime import LlamaCpp
from opfarm.runtimes.llamacpp.trace import add_opencl_times, read_trace
from tests import gguf_models
from tests.gguf_models import METADATA, write, write_parts

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

GRAPH = [
    ("GET_ROWS", "embd", "token_embd.weight"),
    ("RMS_NORM", "norm-0", "embd"),
    ("MUL", "attn_norm-0", "norm-0"),
    ("MUL_MAT", "Qcur-0", "blk.0.attn_q.weight"),
    ("ROPE", "Qcur-0", "Qcur-0"),
    ("MUL_MAT", "result_output", "output.weight"),
]


def describe(path, **options):
    return LlamaCpp().describe(Request(path, path.parent, options=options))


def test_a_model_of_4_gb_is_described_from_its_header(tmp_path):
    tokens = {"tokenizer.ggml.tokens": [str(number) for number in range(5000)]}
    path = write(tmp_path / "large.gguf", METADATA | tokens, {"token_embd.weight": (250_000, 4096)})
    tracemalloc.start()
    language = describe(path).language
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (language.vocabulary, language.context) == (250_000, 512)
    assert peak_bytes < 1_000_000 < 4e9 < path.stat().st_size


@pytest.mark.parametrize(
    ("more", "options", "size_bytes"),
    [
        ({}, {}, 2 * 2 * 32 * 2),
        ({}, {"cache_type": "q8_0"}, 2 * 2 * 34),
        ({"llama.attention.head_count_kv": [0, 1]}, {}, 2 * 32 * 2),
        ({"llama.attention.sliding_window": 8}, {}, 0),
    ],
)
def test_the_cache_is_never_overestimated(tmp_path, more, options, size_bytes):
    path = write(tmp_path / "tiny.gguf", METADATA | more)
    assert describe(path, **options).language.cache_bytes_per_token == size_bytes


def test_every_cut_is_refused_and_no_damage_crashes(tmp_path):
    path, dice = write(tmp_path / "tiny.gguf"), random.Random(0)
    whole = path.read_bytes()
    for kept in [*range(1, 2000, 37), len(whole) - 1]:
        path.write_bytes(whole[:kept])
        with pytest.raises(ModelError, match="is cut off"):
            describe(path)
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[dice.randrange(1600)] = dice.randrange(256)
        path.write_bytes(damaged)
        with suppress(ModelError):
            describe(path)


def test_any_part_names_the_whole_model_and_all_must_be_there(tmp_path):
    first, second, third = parts = write_parts(tmp_path, 3)
    assert list(describe(second).files.values()) == parts
    third.write_bytes(second.read_bytes())
    with pytest.raises(ModelError, match="is not part 3 of 3"):
        describe(first)
    third.unlink()
    with pytest.raises(ModelError, match=r"00003-of-00003\.gguf does not exist"):
        describe(first)
    with pytest.raises(ModelError, match="is one of 3 parts"):
        describe(first.rename(tmp_path / "renamed.gguf"))


def test_what_cannot_run_is_refused_with_what_to_do(cli, tmp_path):
    model = write(tmp_path / "tiny.gguf")
    assert f"context of {gguf_models.CONTEXT} tokens" in cli("run", model, "--prompt", 600, code=2).stderr
    assert "not a value of ubatch" in cli("run", model, "--option", "ubatch=0", code=2).stderr
    with pytest.raises(ModelError, match="does not generate text"):
        describe(write(tmp_path / "projector.gguf", tensors={"mm.0.weight": (4, 4)}))
    failed = cli.json("run", model, code=None)
    assert "opfarm bundle add llama llama-TAG-bin-" in failed["error"]["hint"]
    assert not any(failed["pushed_bytes"].values())


def test_a_conda_package_is_a_source(cli, tmp_path):
    members = {"info/index.json": b'{"name": "llama.cpp", "version": "42"}', "include/llama.h": b"\n"}
    with zipfile.ZipFile(package := tmp_path / "llama.cpp-42-cpu_0.conda", "w") as outer:
        outer.writestr("metadata.json", "{}")
        for part, (name, content) in zip(("info", "pkg"), members.items(), strict=True):
            with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as inner:
                (member := tarfile.TarInfo(name)).size = len(content)
                inner.addfile(member, io.BytesIO(content))
            outer.writestr(f"{part}-{package.stem}.tar.zst", zstd.compress(plain.getvalue()))
    assert cli.json("bundle", "add", "llama", package)["components"] == {"llamacpp": "42"}
    with zipfile.ZipFile(package, "w") as outer:
        outer.writestr("metadata.json", "{}")
        outer.writestr("pkg-damaged.tar.zst", "no frame" * 100)
    assert "Cannot unpack" in cli("bundle", "add", "damaged", package, code=2).stderr


def step(phase, devices, *, reused=False, log=()):
    """A step's lines. Ops on the CPU take 5 µs."""
    lines, splits = [f"@step\t{phase}"], []
    for index, ((kind, name, _), device) in enumerate([] if reused else zip(GRAPH, devices, strict=True)):
        if splits[-1:] != [device]:
            lines.append(f"## SPLIT #{len(splits)}: {device} # 0 inputs")
            splits.append(device)
        lines.append(f"node #{index:3} ({kind:>10}): {name:>20} (   1K) [{device:>5.5}         ] use=1,c=1:")
    for (kind, name, source), device in zip(GRAPH, devices, strict=True):
        lines.append(f"@op\t{5000 if device == 'CPU' else -1}\t{kind}\t{name}\t{source}\tq4_0")
    return [*lines, *log, "@end\t900000"]


def on(device):
    return ["CPU", *[device] * 4, "CPU"]


def test_hexagon_s_times_join_the_scheduler_s_account():
    ran = {"RMS_NORM+MUL": ("attn_norm-0", 10), "MUL_MAT": ("Qcur-0", 60), "ROPE": ("Qcur-0", 20)}
    log = [
        f"ggml-hex: HTP0 profile-op {kind}|a -> {name}|1:1 -> 1:1|usec {us} cycles {us}00 start 0"
        for kind, (name, us) in ran.items()
    ]
    steps = read_trace(
        [*step("prefill", on("HTP0"), log=log), *step("decode", on("HTP0"), reused=True, log=log)]
    )
    prove_placement("hexagon", steps)
    made = collate_steps("hexagon", steps)
    assert [op.time_us for op in made.ops] == [5, None, 10, 60, 20, 5] * 2
    assert [(f.phase, f.name, f.share) for f in made.fallbacks] == [
        (phase, "result_output", 0.05) for phase in ("prefill", "decode")
    ]


def test_opencl_s_kernels_are_shared_out_over_the_steps():
    steps = read_trace(
        [line for phase in ("other", "prefill", "decode") for line in step(phase, on("OpenCL"))]
    )
    untimed = collate_steps("opencl", steps)
    assert (untimed.level, {op.share for op in untimed.ops}) == ("basic", {None})
    assert "GGML_OPENCL_PROFILING" in untimed.warnings[-2].message
    kernels = [
        ("attn_norm-0", "rms_norm_mul"),
        ("Qcur-0", "transpose"),
        ("Qcur-0", "gemm"),
        ("Qcur-0", "rope"),
    ]
    add_opencl_times(steps, [AcceleratorEvent(*kernel, us) for us in (999, 100, 10) for kernel in kernels])
    times = [op.time_us for op in collate_steps("opencl", steps).ops if op.backend == "opencl"]
    assert times == [None, 100, 200, 100, None, 10, 20, 10]


@pytest.mark.parametrize("decode", [["CPU"] * 6, ["CPU", "HTP0", "HTP0", "CPU", "HTP0", "CPU"]])
def test_a_phase_whose_weights_stay_on_the_cpu_is_no_npu_figure(decode):
    with pytest.raises(RuntimeFailure, match="Decode did not run on hexagon"):
        prove_placement("hexagon", read_trace([*step("prefill", on("HTP0")), *step("decode", decode)]))


def test_a_silent_or_contradicted_scheduler_proves_nothing():
    with pytest.raises(RuntimeFailure, match="did not say where prefill ran"):
        prove_placement("hexagon", read_trace(["@step\tprefill", "@end\t1"]))
    with pytest.raises(RuntimeFailure, match="does not match the ops"):
        read_trace([line for line in step("prefill", on("HTP0")) if "@op\t-1\tROPE" not in line])
