"""No NDK can be had in the lab, so a script stands in: it builds a "program" that lists its own calls."""

import sys
from dataclasses import replace

import pytest

from opfarm.bundles.bundle import Bundle
from opfarm.errors import InfrastructureError
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.facts import DeviceFacts

CLANG = """#!/bin/sh
[ "$2" = --version ] && exit
echo "$0 $*" >> calls
cp calls runner
"""


def install_ndk(folder):
    tools = folder / f"toolchains/llvm/prebuilt/{sys.platform}-x86_64/bin"
    tools.mkdir(parents=True)
    for name in ("clang", "clang++"):
        (tools / name).write_text(CLANG)
        (tools / name).chmod(0o755)
    return tools / "clang"


@pytest.fixture
def calls(store):
    def build(recipe=RECIPE, **facts):
        phone = {"arch": "aarch64", "os": "android", "work_dir": "/w", "libc": "bionic", "android_api": 35}
        built = native_runner(recipe, Bundle(name="b"), DeviceFacts(**phone | facts), store)
        return [line.split() for line in store.path(built.sha256).read_text().splitlines()]

    return build


@pytest.fixture
def ndk(tmp_path, monkeypatch):
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    return install_ndk(tmp_path / "ndk")


@pytest.mark.parametrize(
    ("variable", "inside"),
    [
        ("ANDROID_NDK_HOME", "."),
        ("ANDROID_NDK_ROOT", "."),
        ("ANDROID_HOME", "ndk/27.2.12479018"),
        ("ANDROID_SDK_ROOT", "ndk-bundle"),
        ("HOME", "Android/Sdk/ndk/27.2.12479018"),
        ("HOME", "Library/Android/sdk/ndk/27.2.12479018"),
    ],
)
def test_the_ndk_is_found_in_the_usual_places(calls, tmp_path, monkeypatch, variable, inside):
    monkeypatch.setenv(variable, str(tmp_path / "place"))
    clang = install_ndk(tmp_path / "place" / inside)

    assert {call[0] for call in calls()} == {str(clang)}


def test_the_newest_whole_ndk_wins_by_number(calls, tmp_path):
    folder = tmp_path / "home/Android/Sdk/ndk"
    clangs = [install_ndk(folder / version) for version in ("9.9.9", "27.10.1", "27.2.5")]
    (folder / "28.0.1").mkdir()

    assert calls()[0][0] == str(clangs[1])


@pytest.mark.parametrize(
    "asked", [{"arch": "armv7"}, {"android_api": 23}, {"recipe": replace(RECIPE, language="c++")}]
)
def test_what_zig_cannot_build_says_how_to_get_an_ndk(calls, asked):
    with pytest.raises(InfrastructureError, match="needs the NDK") as raised:
        calls(**asked)

    assert "sdkmanager" in raised.value.hint
    assert "bin/opfarm-onnxruntime-runner" in raised.value.hint
    assert not raised.value.retryable


def test_a_variable_that_names_no_ndk_is_not_passed_over(calls, tmp_path, monkeypatch):
    install_ndk(tmp_path / "home/Android/Sdk/ndk/27.0.1")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))

    with pytest.raises(InfrastructureError, match=r"ANDROID_NDK_HOME is .* holds no Android NDK"):
        calls()


def test_an_ndk_that_cannot_run_on_this_host_is_named(calls, ndk):
    ndk.write_bytes(b"\0for another processor")

    with pytest.raises(InfrastructureError, match="clang does not run on this host"):
        calls()


@pytest.mark.parametrize(
    ("arch", "api", "target"),
    [
        ("aarch64", 35, "aarch64-linux-android24"),
        ("armv7", 22, "armv7a-linux-androideabi22"),
        ("x86_64", None, "x86_64-linux-android24"),
        ("x86", 19, "i686-linux-android21"),
    ],
)
def test_the_target_follows_the_phone(calls, ndk, arch, api, target):
    assert {call[1] for call in calls(arch=arch, android_api=api)} == {f"--target={target}"}


def test_the_program_is_position_independent_and_fits_16_kb_pages(calls, ndk):
    *compiles, link = calls()

    assert all("-fPIE" in call for call in compiles)
    assert {"-pie", "-Wl,-z,max-page-size=16384"} <= set(link)


def test_cxx_brings_its_own_standard_library_and_leaves_the_core_as_c(calls, ndk, sources):
    (sources / "main.cpp").touch()

    core, *_, own, link = calls(Recipe("demo", ("main.cpp",), "c++", flags=("-fno-rtti",)))

    assert (link[0], "-static-libstdc++" in link) == (f"{ndk}++", True)
    assert (core[2:4], "-fno-rtti" in core) == (["-x", "c"], False)
    assert (own[2:4], "-fno-rtti" in own) == (["-x", "c++"], True)
