"""The real QNN provider on Qualcomm's HTP emulator, through `opfarm run`."""

import shlex
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import onnx
import pytest

from opfarm.execution.held_device import AttemptDevice
from opfarm.execution.round_files import RoundFiles
from opfarm.models import demo
from tests import networks
from tests.bundles import builds
from tests.user import artifact, codes

PUBLIC = Path(__file__).parents[3] / "shared/samples/public"
HTP = ("--backend", "qnn-htp", "--rounds", 1, "--iterations", 2, "--warmup", 0)
emulator = pytest.mark.skipif(
    not demo.has_qnn_emulator(), reason="the HTP emulator runs only on x86_64 Linux"
)


@pytest.fixture
def conv(tmp_path):
    return demo.probe(tmp_path)


def public(name):
    if not (PUBLIC / name).exists():
        pytest.skip("the public samples are not beside this checkout")
    return PUBLIC / name


def installed(name):
    return f"{name}=={version(name)}"


def layout(result):
    return sorted((part["backend"], sorted(part["op_type_counts"].items())) for part in result["partitions"])


def lose_files(monkeypatch, *endings):
    """Stands in for a QNN build that does not write them."""
    collect = RoundFiles.collect
    monkeypatch.setattr(
        RoundFiles, "collect", lambda *a: [f for f in collect(*a) if not f.name.endswith(endings)]
    )


@emulator
@pytest.mark.parametrize("level", ["off", "detailed"])
def test_the_public_model_gives_exactly_its_five_partitions(cli, level):
    result = cli.json("run", public("layout_transform_const_folding.qdq.onnx"), *HTP, "--level", level)

    on_htp = {"Transpose": 1, "DequantizeLinear": 7, "Mul": 2, "Conv": 1, "QuantizeLinear": 4}
    on_cpu = [("cpu", [(kind, 1)]) for kind in ("DequantizeLinear", "QuantizeLinear") for _ in range(2)]
    assert layout(result) == [*on_cpu, ("qnn-htp", sorted(on_htp.items()))]
    assert result["fallbacks"] == [] and codes(result) == {"emulated"}
    assert result["level"] == {"requested": level, "delivered": level}
    assert bool(result["ops"]) == (level == "detailed")


@emulator
def test_a_fallback_is_named_and_the_context_binary_serves_later_jobs(cli):
    first = cli.json("run", networks.TWO_PARTITIONS, *HTP)

    (fallback,) = first["fallbacks"]
    assert (fallback["name"], fallback["type"], fallback["splits_graph"]) == ("odd_one", "Hardmax", True)
    assert fallback["time_us"] > 0 and "not supported" in fallback["reason"]
    assert codes(first) == {"emulated", "cpu_fallback"} and first["runtime"]["emulated"]
    phases = Counter(phase["name"] for phase in first["phases"] if phase["parent"] is None)
    assert [phases[name] for name in ("compose", "finalize", "execute")] == [2, 2, 2]
    ops = {op["name"]: op for op in first["ops"]}
    assert (ops["conv1"]["type"], ops["conv1"]["time_us"]) == ("Conv", None) and ops["conv1"]["cycles"] > 0
    assert sum(op["share"] or 0 for op in first["ops"]) == pytest.approx(1)
    assert first["runtime"]["options"] == {"htp_performance_mode": "burst", "soc_model": "57"}
    assert {"onnxruntime", "onnxruntime-qnn", "qnn"} <= first["runtime"]["components"].keys()
    assert all(first["load_us"].values()) and not first["latency_us"]["profiled"]
    assert first["outputs"][0]["verdict"] == "match" and first["outputs"][0]["cosine"] > 0.99
    report = cli("job", "show", first["id"]).stdout
    assert "odd_one" in report and "median (emulated)" in report
    assert "(emulated)" in cli("job", "list").stdout

    again = cli.json("run", networks.TWO_PARTITIONS, *HTP, "--level", "off", "--fail-on-fallback", code=1)

    assert "context_reused" in codes(again) and again["load_us"]["cold"] is None
    assert again["partitions"] == first["partitions"] and again["pushed_bytes"]["model"] == 0
    assert "odd_one" in again["error"]["message"]


@emulator
def test_a_dynamic_model_runs_on_htp_and_each_shape_is_compiled_apart(cli, conv):
    network = onnx.load(conv)
    for value in (*network.graph.input, *network.graph.output):
        value.type.tensor_type.shape.dim[2].dim_param = "height"
    onnx.save(network, conv)

    results = [cli.json("run", conv, *HTP, "--level", "basic", "--dim", f"height={h}") for h in (4, 6)]

    assert [result["outputs"][0]["shape"] for result in results] == [[1, 8, 4, 16], [1, 8, 6, 16]]
    for result in results:
        assert codes(result) == {"emulated"} and result["level"]["delivered"] == "basic"
        assert [part["backend"] for part in result["partitions"] if "Conv" in part["op_type_counts"]] == [
            "qnn-htp"
        ]


@emulator
def test_qnn_gpu_without_a_gpu_fails_and_reports_no_time(cli, model):
    result = cli.json("run", model, "--backend", "qnn-gpu", code=1)

    assert "Nothing ran on qnn-gpu" in result["error"]["message"]
    assert (result["latency_us"], result["ops"]) == (None, [])
    assert {part["backend"] for part in result["partitions"]} == {"cpu"}


@emulator
def test_qnn_that_cannot_start_is_blamed_even_when_the_fallback_is_forbidden(cli, model):
    forbidding = ("--option", "session.disable_cpu_ep_fallback=1")

    result = cli.json("run", model, "--backend", "qnn-gpu", *forbidding, code=1)

    assert result["error"]["kind"] == "runtime" and "QNN could not start" in result["error"]["message"]
    assert "verbose/log.txt" in result["error"]["hint"]
    assert "[V:" in artifact(result, "verbose/log.txt").read_text()


@emulator
def test_a_cause_that_only_the_second_load_tells_replaces_the_symptom(cli, model, monkeypatch):
    """Stands in for a board, with the lines that the ARM libraries log where FastRPC's is missing."""
    said = (
        "<W> Failed in loading stub: libcdsprpc.so: cannot open shared object file: No such file\n"
        "<E> Failed to load skel, error: 4000\nQNN SetupBackend failed Failed to create device."
    )
    monkeypatch.setattr(AttemptDevice, "overhear", lambda _, __, run: said * ("--log-everything" in run.argv))

    error = cli.json("run", model, "--backend", "qnn-gpu", code=1)["error"]

    assert "no FastRPC library" in error["message"] and "libcdsprpc.so.1" in error["hint"]


@emulator
def test_a_model_that_htp_refuses_whole_fails_with_the_reason(cli, tmp_path):
    model = networks.save(
        tmp_path / "m.onnx", "g (float[2, 4] x) => (float[2, 4] peak) { peak = Hardmax(x) }"
    )

    error = cli.json("run", model, *HTP, code=1)["error"]

    assert (
        error["kind"] == "model"
        and "Nothing ran on qnn-htp" in error["message"]
        and "peak" in error["message"]
    )


@emulator
def test_a_bundle_without_the_system_library_cannot_profile_on_the_cpu_unseen(cli, conv, tmp_path):
    import onnxruntime_qnn

    package = Path(onnxruntime_qnn.__file__).parent
    wanted = [package / "libQnnHtp.so", package / "libonnxruntime_providers_qnn.so"]
    (tmp_path / "sdk").mkdir()
    for file in (*wanted, *package.with_name("onnxruntime_qnn.libs").iterdir()):
        (tmp_path / "sdk" / file.name).write_bytes(file.read_bytes())
    cli("bundle", "add", "lacking", installed("onnxruntime"), tmp_path / "sdk")
    arguments = ("run", conv, *HTP, "--bundle", "lacking", "--option", "context_cache=0")

    assert "libQnnSystem.so" in cli.json(*arguments, code=1)["error"]["message"]
    assert cli.json(*arguments, "--level", "off")["status"] == "succeeded"


@emulator
def test_optrace_over_ssh_delivers_the_log_the_schematic_and_the_viewers_command(
    cli, conv, openssh_board, tmp_path
):
    cli.add("d", openssh_board)

    result = cli.json("run", conv, *HTP, "--device", "d", "--level", "optrace")

    assert result["level"]["delivered"] == "optrace"
    cli("job", "fetch", result["id"], "-o", tmp_path / "raw")
    words = shlex.split(result["accelerator"]["viewer_commands"][-1])
    log, schematic = (words[words.index(flag) + 1] for flag in ("--input_log", "--schematic"))
    assert log.endswith("_qnn.log") and schematic.endswith("_schematic.bin")
    assert all(
        (tmp_path / "raw" / name).stat().st_size for name in (log, schematic, "optrace/qnn_profile.csv")
    )


@emulator
def test_the_phone_gives_the_same_ops_and_partitions_as_this_machine(cli, phone):
    cli.add("phone", phone)

    here, there = (
        cli.json("run", networks.TWO_PARTITIONS, *HTP, "--device", name) for name in ("local", "phone")
    )

    assert (there["runtime"]["runner"], there["runtime"]["emulated"]) == ("native", True)
    assert "context_reused" not in codes(there), "another SoC compiles for itself"
    assert there["partitions"] == here["partitions"]
    ops = [[(op["name"], op["type"], op["backend"]) for op in result["ops"]] for result in (here, there)]
    assert ops[0] == ops[1]


@emulator
def test_a_bundles_viewer_is_run_and_its_summary_read(cli, conv, tmp_path):
    """The viewer is in no registry, so a script stands in for it and hands back a real summary."""
    summary = public("qhas_resnet50.json")
    viewer = f"""#!/bin/sh
        for file in "$2" "$4" "$6" "$8"; do test -s "$file" || exit 1; done
        grep -q qhas_json "$2" && cp {shlex.quote(str(summary))} "${{10%.json}}_qnn_htp_analysis_summary.json"
    """
    reader = builds.library("libQnnHtpOptraceProfilingReader.so", arch="x86_64")
    tools = {"bin/qnn-profile-viewer": viewer, "lib/libQnnHtpOptraceProfilingReader.so": reader}
    builds.folder(tmp_path / "tools", tools).joinpath("bin/qnn-profile-viewer").chmod(0o755)
    cli("bundle", "add", "sdk", installed("onnxruntime"), installed("onnxruntime-qnn"), tmp_path / "tools")

    result = cli.json("run", conv, *HTP, "--bundle", "sdk", "--level", "optrace")

    assert codes(result) == {"emulated"}
    assert result["accelerator"]["qhas"][0]["hmx_utilization"] > 0
    report = cli("job", "show", result["id"]).stdout
    assert all(text in report for text in ("HMX", "HVX", "DRAM", "Dominant path"))


@emulator
def test_a_qnn_that_writes_only_the_csv_delivers_detailed_and_no_csv_is_a_failure(cli, conv, monkeypatch):
    lose_files(monkeypatch, "_qnn.log", "_schematic.bin")
    result = cli.json("run", conv, *HTP, "--level", "optrace")
    assert result["level"] == {"requested": "optrace", "delivered": "detailed"}
    assert {"qnn_log_missing", "level_downgraded"} <= codes(result)

    lose_files(monkeypatch, ".csv")
    assert "qnn_profile.csv is missing" in cli.json("run", conv, *HTP, code=1)["error"]["message"]


@emulator
def test_a_precompiled_model_runs_with_its_binary_or_embedded_and_is_opaque(cli, conv, tmp_path):
    compiled = cli.json("run", conv, *HTP, "--level", "off")
    cli("job", "fetch", compiled["id"], "-o", tmp_path)
    beside = tmp_path / "compile/context.onnx"
    network = onnx.load(beside)
    (attributes,) = (
        {a.name: a for a in node.attribute} for node in network.graph.node if node.op_type == "EPContext"
    )
    binary = beside.with_name(attributes["ep_cache_context"].s.decode())
    attributes["ep_cache_context"].s, attributes["embed_mode"].i = binary.read_bytes(), 1
    onnx.save(network, tmp_path / "embedded.onnx")

    for model in (beside, tmp_path / "embedded.onnx"):
        result = cli.json("run", model, *HTP[2:])
        assert result["runtime"]["backend"] == "qnn-htp" and "opaque_partition" in codes(result)
        assert [part["opaque"] for part in result["partitions"] if part["backend"] == "qnn-htp"] == [True]
        assert any(op["cycles"] for op in result["ops"])
        assert (
            artifact(result, "round-1/output-0.bin").read_bytes()
            == artifact(compiled, "round-1/output-0.bin").read_bytes()
        )
    binary.unlink()
    assert "context binary" in cli.json("run", beside, code=2)["error"]["message"]
