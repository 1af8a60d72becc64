import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.bundles.binaries import read_binary
from opfarm.bundles.host_folder import materialize
from opfarm.bundles.linking import check_loadable, loader_words, with_dependencies
from opfarm.errors import SpecError
from tests.bundles.builds import device, folder, library, tar_file, wheel, zip_file
from tests.lab import packages


def names(bundle):
    return [file.name for file in bundle.files]


@pytest.mark.parametrize("pack", [folder, zip_file, tar_file])
def test_a_release_is_laid_out_alike_from_a_folder_or_an_archive(tmp_path, shelf, pack):
    files = {
        "ort-1.22/lib/libonnxruntime.so.1.22.0": library("libonnxruntime.so.1"),
        "ort-1.22/lib/libonnxruntime.so": Path("libonnxruntime.so.1.22.0"),
        "ort-1.22/lib/libz.so.1.3.1": library("libz.so.1"),
        "ort-1.22/lib/libz.so": Path("libz.so.1.3.1"),
        "ort-1.22/include/core/api.h": b"api",
        "ort-1.22/README.md": b"words",
    }
    source = pack(tmp_path / "source", files)
    shelf.add(source)
    shutil.rmtree(source) if source.is_dir() else source.unlink()
    bundle = shelf.resolve()
    assert names(bundle) == ["include/core/api.h", "lib/libonnxruntime.so", "lib/libz.so.1"]
    assert shelf.content(bundle, "lib/libz.so.1") == library("libz.so.1")
    assert bundle.components == {"onnxruntime": "1.22.0"}


def test_a_wheel_gives_its_libraries_and_not_its_python(tmp_path, shelf):
    files = {
        "acme/libacme.so": library("libacme.so"),
        "acme/libRenamed.so": library("libOriginal.so"),
        "acme.libs/libc++-71bc.so.1.0": library("libc++-71bc.so.1.0"),
        "acme/_C.cpython-311-aarch64-linux-gnu.so": library(),
        "acme/wrapper.so": library(),
        "acme/libglue.so": library(needed=["_C.cpython-311-aarch64-linux-gnu.so"]),
        "acme/__init__.py": "",
    }
    bundle = shelf.bundle(wheel(tmp_path, "acme_rt", "3.1", "linux_aarch64", files))
    assert names(bundle) == ["lib/libRenamed.so", "lib/libacme.so", "lib/libc++-71bc.so.1.0"]
    assert bundle.components == {"acme-rt": "3.1"}


def test_an_aar_gives_each_device_its_own_abi(tmp_path, shelf):
    built = {arch: library(arch=arch, libc="bionic", defines="VERS_1.22.0") for arch in ("aarch64", "x86_64")}
    files = {
        "jni/arm64-v8a/libonnxruntime.so": built["aarch64"],
        "jni/arm64-v8a/libonnxruntime4j_jni.so": library(libc="bionic"),
        "jni/x86_64/libonnxruntime.so": built["x86_64"],
        "headers/onnxruntime_c_api.h": "api",
        "classes.jar": "java",
    }
    assert shelf.add(zip_file(tmp_path / "a.aar", files)).platforms == ["aarch64 bionic", "x86_64 bionic"]
    for arch, content in built.items():
        bundle = shelf.resolve(device(arch, "bionic"))
        assert names(bundle) == ["include/onnxruntime_c_api.h", "lib/libonnxruntime.so"]
        assert shelf.content(bundle, "lib/libonnxruntime.so") == content
        assert bundle.components == {"onnxruntime": "1.22.0"}


def test_a_macos_wheel_serves_only_a_mac(tmp_path, shelf):
    mach_o = bytes.fromhex("cffaedfe0c000001") + bytes(24)
    files = {"onnxruntime/capi/libonnxruntime.1.22.0.dylib": mach_o}
    source = wheel(tmp_path, "onnxruntime", "1.22.0", "macosx_13_0_arm64", files)
    assert shelf.add(source).platforms == ["aarch64 darwin"]
    assert names(shelf.resolve(device(libc=None, os="macos"))) == ["lib/libonnxruntime.so"]


def test_two_builds_of_one_library_are_not_chosen_between(tmp_path, shelf):
    source = folder(
        tmp_path / "s", {"debug/liba.so": library(text="1"), "release/liba.so": library(text="2")}
    )
    with pytest.raises(SpecError, match=r"debug/liba\.so and release/liba\.so"):
        shelf.add(source)


def test_a_folders_links_are_followed_but_a_system_roots_stay_inside_it(tmp_path, shelf):
    folder(tmp_path, {"elsewhere/libfar.so": library()})
    links = {"lib/libfar.so": tmp_path / "elsewhere/libfar.so", "lib/loop": Path(".."), "lib/x": Path("x")}
    assert names(shelf.bundle(folder(tmp_path / "plain", links))) == ["lib/libfar.so"]
    root = links | {"usr/lib/liba.so": Path("/opt/real"), "opt/real": library("liba.so")}
    shelf.add(folder(tmp_path / "root", root), name="root")
    assert "lib/libfar.so" not in names(shelf.resolve(name="root"))
    assert "lib/liba.so" in names(shelf.resolve(name="root"))


@pytest.mark.parametrize(
    ("content", "message"), [(b"MZ a Windows library", "holds no shared library"), (None, "damaged ELF")]
)
def test_a_source_with_nothing_to_load_is_refused(tmp_path, shelf, content, message):
    with pytest.raises(SpecError, match=message):
        shelf.add(folder(tmp_path / "s", {"liba.so": content or library()[:2000]}))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(4, 1200) | st.integers(-1500, -1), st.integers(0, 255)), max_size=8))
def test_a_damaged_library_is_read_or_refused(changes):
    content = bytearray(library("liba.so"))
    for position, value in changes:
        content[position] = value
    with tempfile.TemporaryDirectory() as scratch, suppress(SpecError):
        binary = read_binary(folder(Path(scratch), {"a": bytes(content)}) / "a", "liba.so")
        assert binary is None or binary.is_library


def test_a_debian_package_gives_its_library_and_version(tmp_path, shelf):
    control = (
        "Package: libarmnn33t64\nVersion: 23.08-5+b1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    )
    files = {
        "DEBIAN/control": control,
        "usr/lib/libarmnn.so.33.0": library("libarmnn.so.33"),
        "usr/lib/libarmnn.so": Path("/usr/lib/libarmnn.so.33.0"),
        "usr/lib/armnn33/Arm_CpuRef_backend.so": library(),
    }
    root = folder(tmp_path / "root", files)
    (root / "DEBIAN").chmod(0o755)
    subprocess.run(["dpkg-deb", "-Zxz", "--build", root, tmp_path / "a.deb"], check=True, capture_output=True)
    bundle = shelf.bundle(tmp_path / "a.deb")
    assert names(bundle) == ["lib/Arm_CpuRef_backend.so", "lib/libarmnn.so.33"]
    assert bundle.components == {"armnn": "23.08"}


def test_a_system_root_runs_its_programs_on_its_own_libc(shelf, own_cache):
    old = device({"amd64": "x86_64", "arm64": "aarch64"}[packages.HOST_ARCH], libc_version="2.17")
    bundle = shelf.bundle(packages.debian(["hello"]), facts=old)
    files = with_dependencies(bundle, [bundle.find("bin/hello")])
    check_loadable(bundle, files, old)
    staged = materialize(bundle.model_copy(update={"files": files}), shelf.store.files)
    argv = [*loader_words(files, str(staged)), staged / "bin/hello"]
    assert subprocess.run(argv, capture_output=True, env={}).stdout == b"Hello, world!\n"
