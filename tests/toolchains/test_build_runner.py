"""`opfarm bundle build-runner`, and where its compiler comes from."""

import os
import sys
import zipfile
from pathlib import Path

import pytest
import ziglang

from opfarm.bundles.binaries import read_binary
from opfarm.bundles.bundle import Bundle
from opfarm.errors import InfrastructureError, RuntimeFailure
from opfarm.toolchains import macos
from opfarm.toolchains.android import android_compiler
from opfarm.toolchains.platforms import PLATFORMS
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.runners import native_runner
from opfarm.toolchains.zig import FETCHED_VERSION
from tests.lab.packages import CACHE

ZIG = Path(ziglang.__file__).with_name("zig")
DEMO, EMPTY = Recipe("demo", ("main.c",)), Bundle(name="empty")
PHONE = PLATFORMS["android-arm64"]


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def zig_in_index(without_zig, tmp_path, monkeypatch):
    """pip finds a small wheel of Zig's name, whose program calls the real one."""
    name = f"ziglang-{FETCHED_VERSION}"
    with zipfile.ZipFile(tmp_path / f"{name}-py3-none-any.whl", "w") as archive:
        lab_cache = f"ZIG_GLOBAL_CACHE_DIR='{CACHE}/opfarm/zig'"
        archive.write(script(tmp_path / "zig", f"{lab_cache} exec '{ZIG}' \"$@\""), "ziglang/zig")
        about = f"Metadata-Version: 2.1\nName: ziglang\nVersion: {FETCHED_VERSION}\n"
        archive.writestr(f"{name}.dist-info/METADATA", about)
        archive.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))


@pytest.mark.parametrize(
    ("runtime", "platform", "arch", "libc"),
    [
        ("litert", "android-arm64", "aarch64", "bionic"),
        ("onnxruntime", "linux-arm64", "aarch64", "glibc"),
        ("onnxruntime", "macos-arm64", "aarch64", "darwin"),
        ("litert", "macos-x86_64", "x86_64", "darwin"),
    ],
)
def test_a_runner_is_written_for_a_platform(cli, tmp_path, monkeypatch, runtime, platform, arch, libc):
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))

    written = cli.json("bundle", "build-runner", runtime, "--for", platform, "-o", tmp_path)

    program = tmp_path / f"opfarm-{runtime}-runner"
    binary = read_binary(program, program.name)
    assert (written["path"], binary.arch, binary.libc) == (str(program), arch, libc)
    assert os.access(program, os.X_OK)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("onxruntime", "--for", "android-arm64"), "Did you mean 'onnxruntime'?"),
        (("litert", "--for", "android-aarch64"), "Did you mean 'android-arm64'?"),
        (("armnn", "--for", "linux-arm64"), "is in C++"),
        (("executorch", "--for", "android-arm64"), "install the NDK"),
        (("litert", "--for", "android-armv7"), "needs the NDK"),
        (("litert", "--for", "android-arm64", "-o", "/absent/runner"), "/absent is not a folder"),
    ],
)
def test_what_cannot_be_built_is_refused_with_its_cause(cli, words, said):
    done = cli("bundle", "build-runner", *words, code=None)

    assert done.returncode
    assert said in done.stderr


def test_zig_is_fetched_once_and_only_where_gcc_does_not_serve(store, sources, like_host, zig_in_index):
    def progress_of(facts):
        said = []
        built = native_runner(DEMO, EMPTY, facts, store, said.append)
        return " ".join(said), read_binary(store.path(built.sha256), "runner")

    assert "Zig" not in progress_of(like_host)[0]
    old_board = like_host.model_copy(update={"libc_version": "2.28"})
    said, binary = progress_of(old_board)
    assert "fetches Zig" in said
    assert binary.min_glibc in ("2.2.5", "2.17")
    assert progress_of(old_board)[0] == ""


def test_a_zig_that_cannot_be_fetched_comes_with_the_other_ways(store, without_zig):
    with pytest.raises(InfrastructureError, match="Zig, which could not be fetched") as raised:
        native_runner(DEMO, EMPTY, PHONE, store)

    assert "build-runner" in raised.value.hint


@pytest.mark.parametrize(
    ("version", "headers", "used"),
    [("0.13.0", "lib/zig", True), ("0.18.0-dev.5+ab", "bin/lib", True), ("0.9.1", "lib", False)],
)
def test_a_zig_on_path_is_used_if_it_is_new_enough(
    without_zig, tmp_path, monkeypatch, version, headers, used
):
    zig = script(tmp_path / "bin/zig", f"echo {version}")
    script(tmp_path / headers / "include/stddef.h", "")
    monkeypatch.setenv("PATH", str(zig.parent))

    compiler = android_compiler(DEMO, PHONE, shared_libcxx=False)

    assert compiler.description == (str(zig) if used else "Zig, which is fetched on first use")


@pytest.mark.parametrize(("exit_code", "first"), [(0, "/usr/bin/cc -arch arm64"), (2, "Zig cc -target")])
def test_a_mac_uses_apples_compiler_if_it_is_installed(without_zig, tmp_path, monkeypatch, exit_code, first):
    monkeypatch.setattr(macos, "XCODE_SELECT", script(tmp_path / "xcode-select", f"exit {exit_code}"))
    monkeypatch.setattr(sys, "platform", "darwin")

    assert " ".join(macos.macos_compilers(DEMO, PLATFORMS["macos-arm64"])[0].command[:3]) == first


def test_cxx_for_a_mac_is_refused(store):
    with pytest.raises(RuntimeFailure, match="demo runner for macOS"):
        native_runner(Recipe("demo", ("main.cpp",), "c++"), EMPTY, PLATFORMS["macos-arm64"], store)
