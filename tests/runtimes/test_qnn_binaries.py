"""Bare context binaries and DLCs. The binaries are compiled here, by the real HTP emulator."""

import json
import random
import shlex
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import onnx
import pytest

from opfarm.analysis.quantization import Quantization
from opfarm.bundles.bundle import Bundle
from opfarm.errors import ModelError, RuntimeFailure
from opfarm.models import demo
from opfarm.runtimes.qnn import binary_reader
from opfarm.runtimes.qnn.binary_reader import VARIABLE, read_on_host
from tests.api.test_confinement import User
from tests.bundles import builds
from tests.user import codes

pytestmark = pytest.mark.skipif(not demo.has_qnn_emulator(), reason="the HTP emulator needs x86_64 Linux")
ONCE = ("--rounds", 1, "--iterations", 1, "--warmup", 0)
COMPILE = """
import sys, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library("QNNExecutionProvider", qnn.get_library_path())
devices = [each for each in ort.get_ep_devices() if each.ep_name == "QNNExecutionProvider"]
for model in sys.argv[1:]:
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"})
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_embed_mode", "0")
    ort.InferenceSession(model, options)
"""
EDGES = """
<ir_version: 10, opset_import: ["": 21]>
edges (float[1, 4] a, float[2, 3] b) => (float[1, 4] x, float[2, 3] y)
<float coarse = {0.015625}, int8 low = {-3}, float fine = {0.0001}, uint16 high = {30000}> {
    aq = QuantizeLinear(a, coarse, low)  ad = DequantizeLinear(aq, coarse, low)  sum = Add(ad, ad)
    xq = QuantizeLinear(sum, coarse, low)  x = DequantizeLinear(xq, coarse, low)
    bq = QuantizeLinear(b, fine, high)  bd = DequantizeLinear(bq, fine, high)  square = Mul(bd, bd)
    yq = QuantizeLinear(square, fine, high)  y = DequantizeLinear(yq, fine, high)
}
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`conv.bin` is `probe.onnx`, whose edges have the scale 1/64 and the zero point 128."""
    folder = tmp_path_factory.mktemp("binaries")
    models = {"conv.bin": demo.probe(folder), "two.bin": demo.with_fallback(folder)}
    models["mixed.bin"] = folder / "edges.onnx"
    onnx.save(onnx.parser.parse_model(EDGES), folder / "edges.onnx")
    words = [sys.executable, "-c", COMPILE, *models.values()]
    subprocess.run(words, check=True, capture_output=True, cwd=folder, env={"ORT_DISABLE_TELEMETRY": "1"})
    for name, model in models.items():
        next(folder.glob(f"{model.stem}*.bin")).rename(folder / name)
    return folder


def partitions_of(context_model):
    return [node for node in onnx.load(context_model).graph.node if node.op_type == "EPContext"]


def assert_matches(result, reference):
    assert result["outputs"]
    for output in result["outputs"]:
        assert (output["dtype"], output["reference_name"]) == ("float32", reference)
        assert output["max_error"] <= 1 / 64 and output["cosine"] > 0.999


def test_the_metadata_is_what_the_model_was_compiled_with(made):
    binary = read_on_host(made / "conv.bin")

    (graph,) = binary.graphs
    assert binary.soc == "SM8650" and graph.name == partitions_of(made / "probe_ctx.onnx")[0].name
    for tensor in (*graph.inputs, *graph.outputs):
        assert (tensor.shape, tensor.quantization) == ([1, 8, 16, 16], Quantization("uint8", 1 / 64, 128))
    (mixed,) = read_on_host(made / "mixed.bin").graphs
    assert {each.name: (each.shape, each.quantization) for each in mixed.inputs} == {
        "a": ([1, 4], Quantization("int8", 1 / 64, -3)),
        "b": ([2, 3], Quantization("uint16", pytest.approx(0.0001), 30000)),
    }


def test_a_binary_gives_cycles_per_op_and_the_answers_of_its_source(cli, made):
    result = cli.json("run", made / "conv.bin", *ONCE, "--reference", made / "probe.onnx")

    assert_matches(result, "probe.onnx")
    runtime = result["runtime"]
    assert (runtime["backend"], runtime["options"]["compiled_for"]) == ("qnn-htp", "SM8650")
    assert runtime["options"]["compiled_with"] == runtime["components"]["qnn"]
    assert [part["backend"] for part in result["partitions"]] == ["qnn-htp"]
    assert any(op["cycles"] and "conv" in op["name"] for op in result["ops"])


def test_a_phone_reads_the_binary_where_the_host_cannot(cli, made, phone, monkeypatch, tmp_path):
    on_host = read_on_host(made / "mixed.bin")
    monkeypatch.setenv(VARIABLE, "device")
    cli.add("phone", phone)
    there = (*ONCE, "--device", "phone", "--level", "off")

    result = cli.json("run", made / "mixed.bin", *there, "--reference", made / "edges.onnx")

    assert_matches(result, "edges.onnx")
    assert [part["backend"] for part in result["partitions"]] == ["qnn-htp"]
    cli("job", "fetch", result["id"], "-o", tmp_path)
    given = np.fromfile(tmp_path / "reference/output-0.bin", np.float32)
    assert np.load(tmp_path / "outputs/x.npy").ravel() == pytest.approx(given, abs=1 / 64)
    assert binary_reader.parse_answer(next(tmp_path.glob("read-*/log.txt")).read_text(), "") == on_host
    error = cli.json("run", made / "two.bin", *there, code=None)["error"]
    assert all(node.name in error["message"] for node in partitions_of(made / "fallback_demo_ctx.onnx"))
    (tmp_path / "junk.bin").write_bytes(bytes(range(256)))
    error = cli.json("run", tmp_path / "junk.bin", *there, code=None)["error"]
    assert "QNN cannot read junk.bin as a context binary" in error["message"]


def test_a_sweep_runs_each_graph_and_none_is_chosen_for_the_user(cli, made, tmp_path):
    nodes = partitions_of(made / "fallback_demo_ctx.onnx")
    names = [node.name for node in nodes]
    refusal = cli("run", made / "two.bin", code=2).stderr
    assert all(word in refusal for word in (*names, "graph=NAME"))
    assert "has no graph 'third'" in cli("run", made / "two.bin", "--option", "graph=third", code=2).stderr
    plain = ("run", made / "probe.onnx", "--backend", "qnn-htp", "--option", "graph=a")
    assert "is neither" in cli(*plain, code=2).stderr

    run = {"rounds": 1, "iterations": 1, "warmup": 0, "level": "off"}
    sweep = {"models": str(made / "two.bin"), "devices": "local", "options": {"graph": names}, "run": run}
    (tmp_path / "graphs.yaml").write_text(json.dumps(sweep))
    cells = cli.json("sweep", "run", tmp_path / "graphs.yaml")["cells"]

    results = [cli.json("job", "show", cell["job"]) for cell in cells]
    ran = {result["runtime"]["options"]["graph"]: result["outputs"][0]["name"] for result in results}
    assert ran == {node.name: node.output[0] for node in nodes}


def test_a_dlc_is_compiled_once_by_the_bundles_generator(cli, made, tmp_path):
    """The generator is in no registry, so a script stands in for it and hands back a real binary."""
    dlc = builds.zip_file(tmp_path / "model.dlc", {"model": "a stand-in"})
    error = cli.json("run", dlc, *ONCE, code=1)["error"]
    assert "has no qnn-context-binary-generator" in error["message"] and "--dlc_path" in error["hint"]
    generator = f"""#!/bin/sh
        test "$1 $3 $5 $7 $9" = "--backend --model --dlc_path --binary_file --output_dir" || exit 1
        for file in "$2" "$4" "$6"; do test -s "$file" || exit 1; done
        cp {shlex.quote(str(made / "conv.bin"))} "${{10}}/$8.bin"
    """
    loader = builds.library("libQnnModelDlc.so", arch="x86_64")
    tools = {"bin/qnn-context-binary-generator": generator, "lib/libQnnModelDlc.so": loader}
    builds.folder(tmp_path / "tools", tools).joinpath("bin/qnn-context-binary-generator").chmod(0o755)
    wheels = [f"{name}=={version(name)}" for name in ("onnxruntime", "onnxruntime-qnn")]
    cli("bundle", "add", "sdk", *wheels, tmp_path / "tools")
    run = ("run", dlc, *ONCE, "--bundle", "sdk", "--level", "off")
    np.save(tmp_path / "codes.npy", np.full((1, 8, 16, 16), 128, np.uint8))
    np.save(tmp_path / "zeros.npy", np.zeros((1, 8, 16, 16), np.float32))

    first = cli.json(*run)
    second = cli.json(*run, "--input", tmp_path / "codes.npy", "--reference", tmp_path / "zeros.npy")

    assert "inputs_generated_late" in codes(first) and "context_reused" in codes(second) - codes(first)
    assert second["outputs"][0]["max_error"] == 0, "the code 128 is zero, and the convolution has no bias"


def test_another_hexagon_or_an_older_sdk_is_refused(made):
    binary = read_on_host(made / "conv.bin")

    def fit(soc, hexagon, sdk=binary.sdk):
        facts = builds.device().model_copy(update={"soc": soc, "hexagon": hexagon})
        return [each.code for each in binary.check_fit("m", Bundle(name="b", components={"qnn": sdk}), facts)]

    assert fit("SM8650-AB", "v75") == fit(None, None) == fit("SM8650", "v75", "2.100.0") == []
    assert fit("QCS8300", "v75") == ["other_soc"]
    with pytest.raises(ModelError, match=r"for SM8650 \(Hexagon v75\), but the device is SM8550"):
        fit("SM8550", "v73")
    with pytest.raises(RuntimeFailure, match=r"has only 2\.9\.0"):
        fit("SM8650", "v75", "2.9.0")


def test_an_older_sdk_is_refused_before_anything_is_pushed(cli, made, monkeypatch):
    newer = read_on_host(made / "conv.bin").model_copy(update={"build": "v9.0.0.301231"})
    monkeypatch.setattr(binary_reader, "parse_answer", lambda *_: newer)

    job = cli.json("run", made / "conv.bin", code=1)

    assert "compiled with QNN 9.0.0" in job["error"]["message"] and not any(job["pushed_bytes"].values())


def test_files_that_are_no_whole_binary_are_named(cli, made, tmp_path):
    whole = (made / "conv.bin").read_bytes()
    archive = builds.zip_file(tmp_path / "a.zip", {"one": "1"}).read_bytes()
    for name, content, cause in [
        ("empty.bin", b"", "is empty"),
        ("lfs.bin", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("start.bin", whole[:100], "cut off"),
        ("half.bin", whole[: len(whole) // 2], "cut off"),
        ("socs.bin", archive, "qnn-context-binary-generator"),
        ("cut.dlc", archive[:40], "cut off"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert cause in cli("run", tmp_path / name, code=2).stderr
    for backend in ("cpu", "qnn-gpu"):
        assert "Leave --backend out" in cli("run", made / "conv.bin", "--backend", backend, code=2).stderr


def test_damage_never_gets_past_the_child_process(made, tmp_path):
    chance, whole, refused = random.Random(0), (made / "conv.bin").read_bytes(), 0
    for _ in range(12):
        at = chance.randrange(400)
        (tmp_path / "m.bin").write_bytes(whole[:at] + chance.randbytes(32) + whole[at + 32 :])
        try:
            assert read_on_host(tmp_path / "m.bin").graphs
        except ModelError:
            refused += 1
    assert refused


def test_a_user_may_queue_a_binary_under_any_name_but_not_point_it_elsewhere(module_server, made):
    user = User(module_server, made / "probe.onnx")
    binary = (made / "conv.bin").read_bytes()
    for name in ("m.bin", "m.onnx", "m.serialized"):
        spec = user.spec(name, binary)
        assert spec["backend"] == "qnn-htp" and user.submit(spec).is_success
    assert user.spec("m.bin", user.model)["backend"] == "cpu"
    graph = partitions_of(made / "fallback_demo_ctx.onnx")[1].name
    chosen = user.ask_for_spec("two.bin", (made / "two.bin").read_bytes(), options={"graph": graph})
    assert user.submit(chosen.json()).is_success

    spec["model"]["files"].pop()
    assert "not one of the job's own files" in user.refusal(spec)


def test_values_become_the_codes_of_quantizelinear_and_clipping_is_told():
    quantization, warnings = Quantization("uint8", 2, 128), []
    # The example in ONNX's specification of QuantizeLinear.
    values = np.array([0, 2, 3, 1000, -254, -1000], np.float32)

    assert quantization.codes(quantization.given("x", values, warnings)).tolist() == [
        128,
        129,
        130,
        255,
        1,
        0,
    ]
    assert "33% of the given ones were clipped" in warnings[0].message
    wide, every = Quantization("uint16", 3.3e-5, 31000), np.arange(2**16, dtype=np.uint16)
    assert np.array_equal(wide.codes(wide.given("x", every, warnings)), every)
