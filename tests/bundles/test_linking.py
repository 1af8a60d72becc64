import pytest

from opfarm.bundles.bundle import Bundle
from opfarm.bundles.host_folder import materialize
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import RuntimeFailure
from tests.bundles.builds import device, folder, library


@pytest.fixture
def linked(tmp_path, shelf):
    files = {
        "bench": library(needed=["libonnxruntime.so.1", "libdevice.so"]),
        "libonnxruntime.so": library("libonnxruntime.so.1", needed=["liba.so"], glibc="2.34"),
        "liba.so": library("liba.so", needed=["libb.so"]),
        "libb.so": library("libb.so", needed=["liba.so"]),
        "libunused.so": library(),
    }
    return shelf.bundle(folder(tmp_path / "s", files))


def test_dependencies_come_under_the_names_that_the_loader_asks_for(linked):
    files = with_dependencies(linked, [linked.find("bin/bench")])
    assert [file.name for file in files] == [
        "bin/bench",
        "lib/libonnxruntime.so.1",
        "lib/liba.so",
        "lib/libb.so",
    ]
    assert files[1].sha256 == linked.find("lib/libonnxruntime.so").sha256


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        (device("x86_64"), "built for aarch64 glibc, but the device is x86_64 glibc"),
        (device(libc="bionic"), "but the device is aarch64 bionic"),
        (device(libc="musl"), "but the device is aarch64 musl"),
        (device(libc=None, os="macos"), "but the device is aarch64 darwin"),
        (
            device(libc_version="2.31"),
            "libonnxruntime.so in bundle b needs glibc 2.34, but the device has 2.31",
        ),
        (device(libc_version="2.9"), "needs glibc 2.17"),
    ],
)
def test_a_library_that_cannot_load_is_refused(linked, facts, message):
    with pytest.raises(RuntimeFailure, match=message):
        check_loadable(linked, linked.files, facts)


@pytest.mark.parametrize("facts", [device(os="android"), device(libc_version="2.34"), device(libc=None)])
def test_the_devices_libc_decides_and_its_os_does_not(linked, facts):
    assert check_loadable(linked, linked.files, facts) is None


def test_libraries_that_the_device_lacks_are_named_together_unless_the_bundle_has_them(tmp_path, shelf):
    needs = {"libstub.so": "libcdsprpc.so", "libsystem.so": "libatomic.so.1", "libatomic.so.1": "libm.so.6"}
    bundle = shelf.bundle(folder(tmp_path, {name: library(name, needed=[n]) for name, n in needs.items()}))
    lacks = {
        "missing_libraries": ["libcdsprpc.so", "libatomic.so.1"],
        "fastrpc_library": "/l/libcdsprpc.so.1",
    }
    facts, system = device().model_copy(update=lacks), bundle.find("lib/libsystem.so")

    with pytest.raises(RuntimeFailure, match=r"lacks libcdsprpc\.so and libatomic\.so\.1") as caught:
        check_loadable(bundle, [bundle.find("lib/libstub.so"), system], facts)

    assert "ln -s /l/libcdsprpc.so.1 /l/libcdsprpc.so " in caught.value.hint
    assert "apt install libatomic1" in caught.value.hint
    check_loadable(bundle, with_dependencies(bundle, [system]), facts)


@pytest.mark.parametrize("libc", ["glibc", "bionic", "musl"])
def test_each_libc_is_told_from_the_file_alone(tmp_path, shelf, libc):
    assert shelf.add(folder(tmp_path, {"liba.so": library(libc=libc)}) / "liba.so").platforms == [
        f"aarch64 {libc}"
    ]


def test_a_materialized_bundle_is_a_folder_that_a_linker_can_use(linked, shelf, own_cache):
    root = materialize(linked, shelf.store.files)
    assert (root / "lib/libonnxruntime.so.1").read_bytes() == shelf.content(linked, "lib/libonnxruntime.so")
    assert (root / "bin/bench").stat().st_mode & 0o100
    assert not shelf.store.files.path(linked.find("bin/bench").sha256).stat().st_mode & 0o111
    assert materialize(linked, shelf.store.files) == root
    assert list(materialize(Bundle(name="system"), shelf.store.files).iterdir()) == []
