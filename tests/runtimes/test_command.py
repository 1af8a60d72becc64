"""A bundle's own program, through `opfarm run`. Each vendor's program is a stand-in here."""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.runtimes.command.placeholders import fill_words
from tests.bundles.builds import folder, library, qnn_set

TESTS = Path(__file__).parents[1]
FIXTURES = TESTS / "fixtures"
MODEL = FIXTURES / "onnxruntime/two_partitions.qdq.onnx"
TFLITE = FIXTURES / "litert/split.tflite"
ONCE = ("--rounds", "1", "--warmup", "0", "--iterations", "2")
# Inference N takes N ms, so a result shows exactly which of them were counted.
COUNTING = """#!/bin/sh
for word; do printf '<%s>\\n' "$word"; done
printf '<%s>\\n' "$NOTE"
n=1; while [ $n -le "$1" ]; do echo $n; n=$((n + 1)); done > times.txt
"""
DECLARATION = """
runtime: onnxruntime
command: [bench, "{runs}", "{model}", [-t, "{threads}"]]
outputs: {times.txt: times-ms}
"""
needs_emulator = pytest.mark.skipif(platform.machine() != "x86_64", reason="QNN's emulator is for x86")


@pytest.fixture
def own(cli, tmp_path):
    def add(files, *arguments):
        return cli.json("bundle", "add", "own", folder(tmp_path / "own", files), *arguments)

    return add


def run(cli, *arguments, model=MODEL, code=0):
    return cli.json("run", model, "--bundle", "own", *arguments, code=code)


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def kept(result, name):
    return Path(next(each["path"] for each in result["artifacts"] if each["name"] == name)).read_text()


def replaying(program, recorded, script):
    """A program that prints its arguments, and answers with a recorded file."""
    lines = ["#!/bin/sh", 'echo "args: $*"', 'recorded="${0%/*}/../share/recorded"', script]
    return {program: "\n".join(lines), "share/recorded": recorded}


@pytest.mark.parametrize("chosen", [{}, {"OPENBLAS_NUM_THREADS": "3"}])
def test_a_runner_here_does_not_inherit_the_commands_own_limit_on_blas(cli, own, monkeypatch, chosen):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    own({"bundle.yaml": DECLARATION, "bench": COUNTING.replace("$NOTE", "$OPENBLAS_NUM_THREADS")})

    started = cli.start("run", MODEL, "--bundle", "own", *ONCE, "--json", env=os.environ | chosen)

    log = kept(json.loads(started.communicate()[0]), "round-1/log.txt")
    assert log.endswith(f"<{chosen.get('OPENBLAS_NUM_THREADS', '')}>\n")


@pytest.mark.parametrize("device", ["local_device", "phone", "busybox_board"])
def test_a_teams_own_program_is_timed_without_its_warm_up(cli, own, request, device):
    cli.add("it", request.getfixturevalue(device))
    shell = "#!/system/bin/sh" if device == "phone" else "#!/bin/sh"
    own({"bundle.yaml": DECLARATION, "bench": COUNTING.replace("#!/bin/sh", shell)})
    result = run(
        cli, "--device", "it", "--rounds", "3", "--warmup", "2", "--iterations", "3", "--threads", "2"
    )
    assert result["latency_us"]["rounds"] == [[4000, 5000, 6000]] * 3
    assert not result["latency_us"]["profiled"]
    assert (result["runtime"]["runner"], result["runtime"]["bundle"]) == ("command", "own")
    assert result["level"] == {"requested": "detailed", "delivered": "off"}
    assert result["peak_memory_bytes"] is None
    assert "<-t>\n<2>\n" in kept(result, "round-1/log.txt")


def test_a_compiled_program_gets_its_libraries_and_the_jobs_inputs(cli, tmp_path):
    source = """#include <stdio.h>
        long size_of(const char *path);
        int main(int count, char **words) { printf("%ld\\n", size_of(words[count - 1])); }"""
    size = (
        "#include <sys/stat.h>\nlong size_of(const char *p) { struct stat s; stat(p, &s); return s.st_size; }"
    )
    declared = "runtime: onnxruntime\ncommand: [bench, {model}, {inputs}]\noutputs: {log.txt: times-us}"
    root = folder(tmp_path / "own", {"bench.c": source, "size.c": size, "bundle.yaml": declared})
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "libsize.so", "size.c"], cwd=root, check=True)
    subprocess.run(["gcc", "-o", "bench", "bench.c", "-L.", "-lsize"], cwd=root, check=True)
    cli("bundle", "add", "own", root)
    shape = [dim.dim_value for dim in onnx.load(MODEL).graph.input[0].type.tensor_type.shape.dim]
    assert run(cli, "--rounds", "1")["latency_us"]["rounds"] == [[4 * np.prod(shape)]]


def test_counts_that_are_left_out_are_fitted_to_the_programs_speed(cli, own):
    slow = COUNTING.replace("echo $n;", "echo 100;")
    own({"bundle.yaml": DECLARATION, "bench": slow})
    assert run(cli, "--rounds", "1")["latency_us"]["rounds"] == [[100_000] * 2]  # In 250 ms.


def test_no_shell_reads_a_value(cli, own, tmp_path):
    value = f"a b; touch {tmp_path}/ran $(touch {tmp_path}/ran) `x` '\"* {{model}}"
    key = "session:note"
    declared = f"{DECLARATION}arguments: ['{{option:{key}}}']\nenvironment: {{NOTE: '{{option:{key}}}'}}\n"
    own({"bundle.yaml": f"{declared}options: {{'{key}': }}", "bench": COUNTING})
    result = run(cli, *ONCE, "--option", f"{key}={value}")
    assert kept(result, "round-1/log.txt").endswith(f"<{value}>\n<{value}>\n")
    assert result["runtime"]["options"] == {key: value}
    assert not (tmp_path / "ran").exists()


@settings(derandomize=True, deadline=None)
@given(st.text(), st.lists(st.text(), max_size=3))
def test_a_value_stays_inside_its_word(model, inputs):
    words = ["-m={model}", "{{model}}", ["-i", "{inputs}"], ["--all={inputs:,}"]]
    each = [word for path in inputs for word in ("-i", path)]
    joined = [f"--all={','.join(inputs)}"] if inputs else []
    assert fill_words(words, {"model": [model], "inputs": inputs}) == [
        f"-m={model}",
        "{model}",
        *each,
        *joined,
    ]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("true", "bench left its declared output times.txt missing or empty"),
        ("echo fast > times.txt", "times.txt has 'fast' at line 1"),
        ("echo 5 > times.txt", "reported 1 inferences, but was asked to time 2"),
        ("echo no such model; exit 3", "exit code 3. Its last words: no such model"),
    ],
)
def test_a_program_that_does_not_deliver_fails_by_name(cli, own, script, message):
    own({"bundle.yaml": DECLARATION, "bench": f"#!/bin/sh\n{script}\n"})
    result = run(cli, *ONCE, code=1)
    assert (result["error"]["kind"], result["latency_us"]) == ("runtime", None)
    assert message in result["error"]["message"]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MODEL, ["--threads", "2"], "would ignore --threads"),
        (
            MODEL,
            ["--option", "graph_optimization_level=basic"],
            "would ignore --option graph_optimization_level",
        ),
        (MODEL, ["--backend", "xnnpack"], "has no backend xnnpack"),
        (TFLITE, [], "runs onnxruntime models"),
    ],
)
def test_what_the_command_cannot_pass_on_is_refused(cli, own, model, arguments, message):
    declared = DECLARATION.replace(', [-t, "{threads}"]', "") + "backends: {cpu: }"
    own({"bundle.yaml": declared, "bench": COUNTING})
    result = run(cli, *arguments, model=model, code=None)
    assert result["error"]["kind"] == "spec"
    assert message in result["error"]["message"]


def test_an_accelerator_that_no_output_proves_gets_a_warning(cli, own):
    own({"bundle.yaml": DECLARATION, "bench": COUNTING})
    assert "placement_unproven" in codes(run(cli, *ONCE, "--backend", "nnapi"))
    assert "placement_unproven" not in codes(run(cli, *ONCE))


@pytest.fixture
def perf_test(own):
    script = f"#!{sys.executable}\n{(TESTS / 'bundles/perf_test_stand_in.py').read_text()}"
    qnn = [f"onnxruntime-qnn=={version('onnxruntime-qnn')}"] if platform.machine() == "x86_64" else []
    own({"onnxruntime_perf_test": script}, *qnn, "--preset", "onnxruntime_perf_test")


def test_perf_test_gives_latency_unprofiled_and_ops_from_a_pass_of_their_own(cli, perf_test):
    result = run(cli, *ONCE, "--threads", "1")
    written = [float(row.split(",")[1]) * 1e6 for row in kept(result, "round-1/result.csv").splitlines()]
    assert result["latency_us"]["rounds"] == [pytest.approx(written[1:])]
    assert not result["latency_us"]["profiled"]
    assert result["peak_memory_bytes"] == 71122432
    assert "odd_one" in {op["name"] for op in result["ops"]}
    assert codes(result) == {"own_inputs"}


@needs_emulator
def test_perf_test_proves_its_placement_on_htp_even_at_level_off(cli, perf_test):
    result = run(cli, *ONCE, "--backend", "qnn-htp", "--level", "off")
    assert [each["backend"] for each in result["partitions"]].count("qnn-htp") == 2
    assert [each["name"] for each in result["fallbacks"]] == ["odd_one"]
    assert {"cpu_fallback", "placement_from_profile", "emulated"} <= codes(result)
    assert result["runtime"]["options"] == {"htp_performance_mode": "burst"}
    assert result["ops"] == []


@needs_emulator
def test_perf_test_on_a_gpu_that_is_not_there_fails(cli, perf_test):
    result = run(cli, *ONCE, "--backend", "qnn-gpu", code=1)
    assert "Nothing ran on qnn-gpu" in result["error"]["message"]
    assert result["latency_us"] is None


@pytest.mark.parametrize(
    ("program", "model", "dump", "arguments"),
    [
        ("executor_runner", "tiny_xnnpack.pte", "xnnpack.etdump", "--num_executions=3 "),
        ("qnn_executor_runner", "tiny_qnn.pte", "qnn_emulated.etdump", "--warm_up=1 --iteration=2 "),
    ],
)
def test_latency_from_an_etdump_says_that_it_was_profiled(cli, own, program, model, dump, arguments):
    recorded = FIXTURES / "executorch" / dump
    own(replaying(program, recorded.read_bytes(), 'cat "$recorded" > model.etdump'), "--preset", program)
    result = run(cli, *ONCE, model=FIXTURES / "executorch" / model)
    first, *timed = cli.json("import", recorded)["latency_us"]["rounds"][0]
    assert (result["first_inference_us"], result["latency_us"]["rounds"]) == (first, [timed])
    assert result["latency_us"]["profiled"] and "profiled_latency" in codes(result)
    assert result["runtime"]["backend"] in {op["backend"] for op in result["ops"]}
    assert arguments in kept(result, "round-1/log.txt")


def test_execute_network_is_timed_by_arm_nns_own_clock_and_names_its_fallback(cli, own):
    script = """for ms in 9.00 1.25 1.75; do echo "Info: Execution time: $ms ms."
        echo "Info: Inference time: 99.00 ms"; done
        case "$*" in *"-e --output-network-details"*) cat "$recorded";; esac"""
    recorded = (FIXTURES / "armnn/split_cpuacc.json").read_bytes()
    own(replaying("ExecuteNetwork", recorded, script), "--preset", "ExecuteNetwork")
    result = run(cli, *ONCE, "--runtime", "armnn", "--backend", "cpuacc", model=TFLITE)
    assert (result["latency_us"]["rounds"], result["latency_us"]["profiled"]) == ([[1250, 1750]], False)
    assert [(each["type"], each["backend"]) for each in result["fallbacks"]] == [("ReverseV2", "cpuref")]
    failed = run(cli, *ONCE, "--runtime", "armnn", "--backend", "gpuacc", model=TFLITE, code=1)
    assert "Nothing ran on gpuacc" in failed["error"]["message"]


def test_benchmark_models_aggregates_are_not_passed_off_as_samples(cli, own):
    recorded = """INFO: Running benchmark for at least 1 iterations and at least 0 seconds
INFO: count=1 curr=900
INFO: Running benchmark for at least 2 iterations and at least 0 seconds
INFO: count=2 first=300 curr=500 min=300 max=500 avg=400 std=100
INFO: Inference timings in us: Init: 1000, First inference: 900, Warmup (avg): 900, Inference (avg): 400
"""
    own(replaying("benchmark_model", recorded, 'cat "$recorded"'), "--preset", "benchmark_model")
    result = run(cli, "--rounds", "3", "--warmup", "0", "--iterations", "2", "--level", "off", model=TFLITE)
    latency = {key: value for key, value in result["latency_us"].items() if value}
    assert latency == {"mean": 400, "min": 300, "count": 6}
    assert result["first_inference_us"] == 900
    assert "aggregates_only" in codes(result)
    assert "--warmup_runs=1 --warmup_min_secs=0 --num_runs=2 --min_secs=0" in kept(result, "round-1/log.txt")


@needs_emulator
def test_qnn_net_runs_log_goes_through_the_viewer(cli, own, tmp_path):
    tensors = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy"]
    context = {"embed_mode": 0, "ep_cache_context": "tiny.bin", "source": "QNNExecutionProvider"}
    node = onnx.helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft", **context)
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", tensors[:1], tensors[1:]))
    folder(tmp_path, {"tiny.onnx": model.SerializeToString(), "tiny.bin": "context"})
    script = (
        '[ -f "$2" ] && cat "$4" "$6" && mkdir output && cat "$recorded" > output/qnn-profiling-data_0.log'
    )
    files = replaying("qnn-net-run", (FIXTURES / "onnxruntime/viewer.csv").read_bytes(), script)
    files |= {"qnn-profile-viewer": '#!/bin/sh\ncat "$2" > "$4"', **qnn_set("2.34.0", [], arch="x86_64")}
    own(files, "--preset", "qnn-net-run")
    result = run(cli, *ONCE, model=tmp_path / "tiny.onnx")
    assert (result["latency_us"]["rounds"], result["latency_us"]["profiled"]) == ([[3300, 3400]], True)
    assert result["runtime"]["components"] == {"qnn": "2.34.0"}
    assert "contextx:=/" in kept(result, "round-1/log.txt")
    assert "--profiling_level basic" in kept(result, "round-1/log.txt")
    assert "--profiling_level detailed" in kept(result, "profile/log.txt")


def test_a_program_for_another_platform_is_refused_before_anything_is_pushed(cli, own):
    own({"bundle.yaml": DECLARATION, "bench": library(libc="bionic")})
    result = run(cli, code=1)
    assert "is built for aarch64 bionic" in result["error"]["message"]
    assert not any(result["pushed_bytes"].get(role) for role in ("libraries", "model"))
