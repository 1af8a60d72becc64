"""The Android build that needs no NDK. glibc stands in for bionic; `check_bionic.py` covers what differs."""

import os
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from onnx import helper

from opfarm.bundles.binaries import read_binary
from opfarm.bundles.bundle import Bundle
from opfarm.errors import RuntimeFailure
from opfarm.runtimes.litert.driver import NEWEST_VERSION
from opfarm.runtimes.registry import runtime_named
from opfarm.toolchains import build as building
from opfarm.toolchains.linux import linux_compiler
from opfarm.toolchains.platforms import PLATFORMS
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.records import Samples
from tests.agent.runner_support import Runner, input_words, job, tensor
from tests.fixtures.litert import FOLDER
from tests.lab.images import BOARD_PACKAGES
from tests.lab.packages import CACHE, cached, debian, wheel
from tests.runtimes.test_tflite_live import LEFT, RIGHT, dense, weights

CORTEX_A53 = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd03\nFeatures\t: fp asimd\n"


@pytest.fixture
def build(store, tmp_path, monkeypatch):
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))

    def build(recipe):
        strict = replace(recipe, flags=("-Wall", "-Wextra", "-Werror"))
        built = native_runner(strict, Bundle(name="none"), PLATFORMS["android-arm64"], store)
        program = Path(shutil.copyfile(store.path(built.sha256), tmp_path / recipe.name))
        program.chmod(0o755)
        return program

    return build


@pytest.fixture
def emulated(build, tmp_path):
    """Runs the Android build of a runtime's runner under qemu."""
    glibc = debian(BOARD_PACKAGES, arch="arm64") / "usr/lib/aarch64-linux-gnu"
    root = tmp_path / "android"
    for folder in ("system/bin", "proc"):
        (root / folder).mkdir(parents=True)
    (root / "system/bin/linker64").symlink_to(glibc / "ld-linux-aarch64.so.1")
    (root / "libdl.so").symlink_to(glibc / "libdl.so.2")
    # ONNX Runtime crashes on the list of another kind of processor.
    cores = (f"processor\t: {core}\n{CORTEX_A53}\n" for core in range(os.cpu_count()))
    (root / "proc/cpuinfo").write_text("".join(cores))
    board = PLATFORMS["linux-arm64"].model_copy(update={"libc_version": "2.28"})
    shim = ["-shared", "-fPIC", "-s", Path(__file__).with_name("glibc_as_bionic.c"), "-o", root / "libc.so"]
    compiled = linux_compiler(Recipe("shim", ()), board).run(shim)
    assert compiled.returncode == 0, compiled.stdout
    qemu = debian(["qemu-user"], dependencies=False) / "usr/bin/qemu-aarch64"
    command = [qemu, "-L", root, "-E", f"LD_LIBRARY_PATH={root}:{glibc}"]
    return lambda runtime: Runner([*command, build(runtime_named(runtime).recipe)], tmp_path)


def arm_library(requirement, glibc, pattern):
    def unpack(folder):
        with zipfile.ZipFile(wheel(requirement, f"manylinux_{glibc}_aarch64")) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if Path(name).match(pattern)])

    return next(cached(f"arm-{requirement}", (requirement, pattern), unpack).rglob(pattern))


def floats(outcome, name):
    _, shape, content = outcome.outputs()[name]
    return np.frombuffer(content, np.float32).reshape(shape)


def test_the_onnxruntime_runner_runs_a_model(emulated, tmp_path):
    library = arm_library("onnxruntime==1.32.0", "2_28", "libonnxruntime.so.*")
    nodes = [helper.make_node("Sub", ["left", "right"], ["y"])]
    words = job(tmp_path, nodes, {"left": LEFT, "right": RIGHT}, [tensor("y")])
    runner = emulated("onnxruntime")
    core = max(os.sched_getaffinity(0))
    asked = ("--require", "libm.so.6", "--iterations", 3, "--outputs")

    outcome = runner(*words, *asked, library=library, environment={"OPFARM_CPUS": str(core)})

    np.testing.assert_array_equal(floats(outcome, "y"), LEFT - RIGHT)
    assert len(outcome.times("timed")) == 3
    assert outcome.all(Samples)[-1].cpus == [core]
    assert "No such file" in runner.fails("input", *words[:-1], "absent.bin", library=library)


def test_the_litert_runner_runs_a_model(emulated, tmp_path):
    library = arm_library(f"ai-edge-litert=={NEWEST_VERSION}", "2_27", "libLiteRt.so")
    words = ["--model", FOLDER / "split.tflite", *input_words(tmp_path, {"left": LEFT, "right": RIGHT})]

    outcome = emulated("litert")(*words, "--iterations", 3, "--outputs", "--profile", library=library)

    held = weights("split")
    hidden = dense(dense(LEFT, held, "before")[:, ::-1], held, "after")
    np.testing.assert_allclose(floats(outcome, "difference"), hidden - RIGHT, atol=1e-4)
    assert "REVERSE_V2" in (outcome.folder / "profile.tsv").read_text()


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_the_program_is_one_that_androids_linker_takes(build, runtime):
    program = build(runtime_named(runtime).recipe)

    binary = read_binary(program, program.name)
    assert (binary.arch, binary.libc, binary.needed) == ("aarch64", "bionic", ("libc.so", "libdl.so"))
    with program.open("rb") as stream:
        elf = ELFFile(stream)
        segments = {segment["p_type"]: segment for segment in elf.iter_segments()}
        assert (elf["e_type"], segments["PT_INTERP"].get_interp_name()) == ("ET_DYN", "/system/bin/linker64")
        assert segments.keys() & {"PT_PHDR", "PT_TLS"} == {"PT_PHDR"}
        loads = {(load["p_align"], load["p_flags"]) for load in elf.iter_segments("PT_LOAD")}
        assert loads == {(16384, 0b100), (16384, 0b101), (16384, 0b110)}
        assert (segments["PT_GNU_RELRO"]["p_vaddr"] + segments["PT_GNU_RELRO"]["p_memsz"]) % 16384 == 0
        tags = {tag["d_tag"] for tag in segments["PT_DYNAMIC"].iter_tags()}
        assert tags & {"DT_GNU_HASH", "DT_TEXTREL", "DT_RELR", "DT_REL", "DT_VERNEED"} == {"DT_GNU_HASH"}
    listing = subprocess.check_output(["readelf", "-rW", program], text=True).split()
    kinds = {word.removeprefix("R_AARCH64_") for word in listing if word.startswith("R_")}
    assert kinds <= {"RELATIVE", "GLOB_DAT", "JUMP_SLOT", "ABS64"}


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("int main(void) { return getloadavg(0, 0); }", "getloadavg"),
        ("int getloadavg(double *, int); int main(void) { return getloadavg(0, 0); }", "getloadavg"),
        ("#include <glob.h>", "glob.h"),
        ("_Thread_local int mine; int main(void) { return mine; }", "__emutls_get_address"),
    ],
)
def test_what_android_7_lacks_fails_the_build(store, sources, monkeypatch, source, missing):
    monkeypatch.setattr(building, "CORE", ())
    (sources / "main.c").write_text(source)

    with pytest.raises(RuntimeFailure, match=missing):
        native_runner(Recipe("demo", ("main.c",)), Bundle(name="none"), PLATFORMS["android-arm64"], store)
