"""Bad input ends every runner with an `error` record that names its stage and its cause."""

import pytest

from tests.agent.runner_support import LIBRARY, shared_library


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--frobnicate"], "unknown argument --frobnicate"),
        (["--input", "x", "float32"], "--input takes 4 value(s)"),
        (["--iterations", "-1"], "not '-1'"),
        (["--warmup", ""], "not ''"),
        (["--threads", "2x"], "not '2x'"),
        (["--budget-ms", "9" * 30], "from 0 to 2147483647"),
        (["--log-severity", "5"], "from 0 to 4"),
        (["--input", "x", "float32", "1,,2", "file"], "not ''"),
    ],
)
def test_a_bad_argument_is_named(runner, words, cause):
    assert cause in runner.fails("usage", "--model", "model.onnx", *words)


def test_the_model_and_the_library_are_required(runner):
    assert runner.fails("usage") == "--model is required"
    assert runner.start("--model", "model.onnx").records[-1].message == "--library is required"


@pytest.mark.parametrize(
    ("dtype", "shape", "content", "cause"),
    [
        ("float32", "2", None, "No such file"),
        ("float32", "2", bytes(7), "(7 bytes) does not fit input x, float32 [2]"),
        ("int4", "3", bytes(3), "(3 bytes) does not fit input x, int4 [3]"),
        ("sequence:uint8", "0,2", b"", "a sequence of no tensors"),
        ("sequence:int4", "1,2", bytes(1), "unknown dtype sequence:int4"),
        ("float32", "2", bytes(12), "does not fit"),
        ("uint8", f"{2**32},{2**32}", b"", "does not fit"),
        ("string", "2", b"one\0", "does not fit"),
        ("string", "1", b"one\0two", "does not fit"),
        ("float128", "1", bytes(16), "unknown dtype float128"),
    ],
)
def test_an_input_file_must_fit_its_dtype_and_shape(runner, tmp_path, dtype, shape, content, cause):
    if content is not None:
        (tmp_path / "x.bin").write_bytes(content)

    assert cause in runner.fails("input", "--model", "m", "--input", "x", dtype, shape, tmp_path / "x.bin")


def test_a_library_that_does_not_load_is_named(runner, network, tmp_path):
    (tmp_path / "text.so").write_text("not a library\n" * 10)

    assert "No such file" in runner.fails("library", *network, library="libabsent.so")
    assert "invalid ELF header" in runner.fails("library", *network, library=tmp_path / "text.so")
    assert "is not ONNX Runtime" in runner.fails("library", *network, library="libm.so.6")
    assert "cannot load libcdsprpc.so" in runner.fails("library", *network, "--require", "libcdsprpc.so")


def test_a_required_library_that_crashes_is_an_error_and_not_the_runners_end(runner, network, tmp_path):
    source = "#include <signal.h>\n__attribute__((constructor)) void crash(void) { raise(SIGKILL); }"
    library = shared_library(tmp_path, "libcrash.so", source)

    assert "libcrash.so: it crashed" in runner.fails("library", *network, "--require", library)


def test_a_runtime_from_before_the_api_that_is_needed_is_refused(runner, network, tmp_path):
    source = """static void *table(unsigned version) { return 0; }
    static const char *release(void) { return "1.8.1"; }
    static void *base[] = {table, release};
    void *OrtGetApiBase(void) { return base; }"""
    library = shared_library(tmp_path, "libold.so", source)

    assert "1.8.1 is too old" in runner.fails("library", *network, library=library)


def test_a_model_that_does_not_load_gives_the_runtimes_reason(runner, network, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(network[1].read_bytes()[:100])

    assert "absent.onnx" in runner.fails("load", "--model", "absent.onnx")
    assert "Protobuf parsing failed" in runner.fails("load", "--model", tmp_path / "cut.onnx")


def test_an_option_that_the_runtime_refuses_is_an_error(runner, network):
    assert "graph_optimization_level" in runner.fails("options", *network, "--optimization", 7)


def test_an_input_that_the_model_refuses_fails_the_run(runner, network):
    assert "Unexpected input data type" in runner.fails(
        "run", *[w if w != "float32" else "int32" for w in network]
    )


def on_a_full_disk(file):
    return ["sh", "-c", f'ln -s /dev/full {file}; exec "$@"', "sh"]


def test_an_output_that_cannot_be_written_is_an_error(runner, network):
    message = runner.fails("output", *network, "--outputs", wrapper=on_a_full_disk("output-0.bin"))

    assert message == "cannot write output-0.bin: No space left on device"


def test_a_record_that_cannot_be_written_ends_the_runner(runner, network):
    outcome = runner.start("--library", LIBRARY, *network, wrapper=on_a_full_disk("records.jsonl"))

    assert (outcome.code, outcome.log) == (1, "opfarm: cannot write records.jsonl: No space left on device\n")
