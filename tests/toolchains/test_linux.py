"""Real compilers, judged by what `readelf` says of their programs and by running them."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.errors import InfrastructureError, RuntimeFailure, SpecError
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.toolchains.compiler import Compiler
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.facts import DeviceFacts
from tests.lab.packages import CACHE, debian

EMPTY = Bundle(name="empty")
DEMO = Recipe("demo", ("main.c",))
DEMO_CXX = Recipe("demo", ("main.cpp",), "c++")


def bundle_of(store, contents, **about):
    files = [
        BundleFile(**store.add_bytes(data, name).model_dump(), **about) for name, data in contents.items()
    ]
    return Bundle(name="mine", files=files)


def readelf(store, built):
    return subprocess.check_output(["readelf", "-hldVW", store.path(built.sha256)], text=True)


def executable(store, built, folder):
    program = Path(shutil.copyfile(store.path(built.sha256), folder / "program"))
    program.chmod(0o755)
    return program


@pytest.fixture
def warm_cache(monkeypatch):
    """Zig spends seconds on a target's libc the first time."""
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))


@pytest.fixture
def links(monkeypatch, tmp_path, like_host):
    """Chooses a compiler that counts the programs that it links."""
    compiler, log = tmp_path / "my cc", tmp_path / "links"
    log.touch()
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *"-o runner "*) echo >> "{log}";; esac\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv(f"OPFARM_CC_{like_host.arch.upper()}_GLIBC", f"'{compiler}' -w")
    return lambda: len(log.read_text())


@pytest.mark.parametrize(
    ("arch", "libc", "version", "loader"),
    [
        ("aarch64", "glibc", "2.28", "/lib/ld-linux-aarch64.so.1"),
        ("aarch64", "musl", "1.2.5", "/lib/ld-musl-aarch64.so.1"),
        ("armv7", "glibc", "2.28", "/lib/ld-linux-armhf.so.3"),
    ],
)
def test_zig_builds_for_the_devices_libc_whatever_its_os_is_called(
    store, warm_cache, arch, libc, version, loader
):
    facts = DeviceFacts(arch=arch, os="android", work_dir="/w", libc=libc, libc_version=version)
    strict = replace(RECIPE, flags=("-Wall", "-Wextra", "-Werror"))

    built = native_runner(strict, EMPTY, facts, store)

    assert built.name == "bin/opfarm-onnxruntime-runner"
    assert f"interpreter: {loader}]" in readelf(store, built)
    assert "GLIBC_2.3" not in readelf(store, built)


def test_the_musl_build_runs_and_can_dlopen(store, warm_cache, like_host, tmp_path):
    facts = like_host.model_copy(update={"libc": "musl"})
    program = executable(store, native_runner(RECIPE, EMPTY, facts, store), tmp_path)
    musl = next(debian(["musl"], dependencies=False).glob("usr/lib/*-musl/libc.so"))
    source = b'void *t(int v) { return 0; } char *r() { return "1.2.3"; } void *b[] = {t, r};'
    source += b"void *OrtGetApiBase() { return b; }"
    compile_it = ["gcc", "-shared", "-fPIC", "-nostdlib", "-x", "c", "-", "-o", "old.so"]
    subprocess.run(compile_it, input=source, cwd=tmp_path, check=True)

    subprocess.run([musl, program, "--model", "m", "--library", "./old.so"], cwd=tmp_path)

    assert (
        "1.2.3 is too old" in json.loads((tmp_path / "records.jsonl").read_text().splitlines()[-1])["message"]
    )


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_runner_links_to_the_bundle_by_name_alone(
    store, warm_cache, sources, like_host, tmp_path, language
):
    libraries = {
        "libanswer.so.1": b"int answer(void) { return 40; }",
        "libunused.so": b'int puts(); __attribute__((constructor)) void f() { puts("registered"); }',
    }
    for name, source in libraries.items():
        subprocess.run(
            ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source, check=True
        )
    contents = {f"lib/{name}": (tmp_path / name).read_bytes() for name in libraries}
    contents |= {
        "include/answer.h": b'int answer(void) __asm__("answer");',
        "lib/libc.so": b"not to be linked",
    }
    main = "main.c" if language == "c" else "main.cpp"
    (sources / main).write_text("#include <answer.h>\nint main(void) { return answer() + EXTRA; }")
    patterns = ("lib/libanswer.so*", "lib/libunused.so") if language == "c++" else ("lib/libanswer.so*",)
    recipe = Recipe("demo", (main,), language, ("EXTRA=2",), ("include",), patterns)

    built = native_runner(recipe, bundle_of(store, contents), like_host, store)

    program = executable(store, built, tmp_path)
    done = subprocess.run(program, env={"LD_LIBRARY_PATH": str(tmp_path)}, capture_output=True)
    assert (done.returncode, b"registered" in done.stdout) == (42, language == "c++")
    assert "[libanswer.so.1]" in readelf(store, built)


def test_a_runner_is_built_once_however_many_ask(store, sources, like_host, links):
    with ThreadPoolExecutor() as pool:
        built = set(pool.map(lambda _: native_runner(DEMO, EMPTY, like_host, store), range(4)))

    assert (len(built), links()) == (1, 1)


def test_only_a_change_to_an_ingredient_builds_again(store, sources, like_host, links):
    def links_after(recipe, header=b"", other=b""):
        bundle = bundle_of(store, {"include/a.h": header, "lib/other.so": other})
        native_runner(replace(recipe, include_folders=("include",)), bundle, like_host, store)
        return links()

    assert links_after(DEMO) == links_after(DEMO, other=b"new") == 1
    assert links_after(DEMO, header=b"/* new */") == 2
    assert links_after(replace(DEMO, defines=("NEW",))) == 3
    (sources / "main.c").write_text("int main(void) { return 1; }")
    assert links_after(DEMO) == 4
    (sources / "new.h").touch()
    assert links_after(DEMO) == 5


def test_a_prebuilt_runner_wins_if_it_suits_the_device(store):
    phone = DeviceFacts(arch="aarch64", os="android", work_dir="/w", libc="bionic")
    contents = {"bin/opfarm-onnxruntime-runner": b"prebuilt"}

    found = native_runner(RECIPE, bundle_of(store, contents, arch="aarch64", libc="bionic"), phone, store)

    assert store.path(found.sha256).read_bytes() == b"prebuilt"
    with pytest.raises(RuntimeFailure, match="built for aarch64 glibc"):
        native_runner(RECIPE, bundle_of(store, contents, arch="aarch64", libc="glibc"), phone, store)


def test_a_chosen_compiler_for_a_newer_glibc_is_caught(store, sources, like_host, links):
    with pytest.raises(RuntimeFailure, match=r"needs glibc 2\.\d+, but the device has 2\.17") as raised:
        native_runner(DEMO, EMPTY, like_host.model_copy(update={"libc_version": "2.17"}), store)

    assert "Unset OPFARM_CC_" in raised.value.hint


def test_a_chosen_compiler_for_the_wrong_processor_is_caught(store, sources, like_host, monkeypatch):
    monkeypatch.setenv("OPFARM_CC_RISCV64_GLIBC", "gcc")

    with pytest.raises(RuntimeFailure, match="but the device is riscv64 glibc"):
        native_runner(DEMO, EMPTY, like_host.model_copy(update={"arch": "riscv64"}), store)


@pytest.mark.parametrize("command", ["absent-cc", "gcc 'unclosed"])
def test_a_chosen_compiler_that_is_no_command_is_named(store, like_host, monkeypatch, command):
    monkeypatch.setenv("OPFARM_CC_RISCV64_GLIBC", command)

    with pytest.raises(SpecError, match="OPFARM_CC_RISCV64_GLIBC"):
        native_runner(DEMO, EMPTY, like_host.model_copy(update={"arch": "riscv64"}), store)


def test_a_missing_cxx_compiler_comes_with_the_ways_to_get_one(store, monkeypatch):
    monkeypatch.setenv("PATH", "")

    with pytest.raises(InfrastructureError, match="armv7 glibc") as raised:
        native_runner(
            DEMO_CXX, EMPTY, DeviceFacts(arch="armv7", os="linux", work_dir="/w", libc="glibc"), store
        )

    assert "apt install g++-arm-linux-gnueabihf" in raised.value.hint
    assert "OPFARM_CXX_ARMV7_GLIBC" in raised.value.hint


def test_a_failed_build_quotes_the_error_keeps_the_log_and_caches_nothing(
    store, sources, like_host, tmp_path
):
    (sources / "main.cpp").write_text("#include <absent.h>")

    with pytest.raises(RuntimeFailure, match=r"main\.cpp.*absent\.h") as raised:
        native_runner(DEMO_CXX, EMPTY, like_host, store)

    (log,) = (file for file in (tmp_path / "the cache/runners").iterdir() if file.suffix != ".lock")
    assert str(log) in raised.value.hint
    assert "absent.h" in log.read_text()


@pytest.mark.parametrize("needs", [{"libraries": ("lib/libx.so",)}, {"include_folders": ("include",)}])
def test_a_bundle_without_what_the_runner_is_built_against_is_named(store, like_host, needs):
    with pytest.raises(RuntimeFailure, match=r"Bundle empty has no (lib/libx.so|include/\*)"):
        native_runner(replace(DEMO_CXX, **needs), EMPTY, like_host, store)


def test_a_device_with_an_unknown_libc_is_told_to_bring_a_runner(store):
    with pytest.raises(RuntimeFailure, match="linux device has none of"):
        native_runner(DEMO, EMPTY, DeviceFacts(arch="aarch64", os="linux", work_dir="/w"), store)


def test_a_cache_that_cannot_be_written_is_named(store, sources, like_host, links, tmp_path):
    (tmp_path / "the cache").write_text("a file")

    with pytest.raises(InfrastructureError, match="cannot be built in"):
        native_runner(DEMO, EMPTY, like_host, store)


def test_asking_a_compiler_for_its_version_leaves_nothing_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert Compiler(("/bin/sh", "-c", ": >a.o; echo 1.0", "cc")).version() == "1.0\n"
    assert not list(tmp_path.iterdir())
