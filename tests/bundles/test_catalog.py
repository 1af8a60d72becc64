from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import Engine, event

from opfarm.bundles.catalog import list_bundles, remove_bundle
from opfarm.errors import RuntimeFailure, SpecError
from opfarm.store.tables import JobRow
from tests.bundles.builds import device, folder, library, qnn_set, wheel


@pytest.fixture
def runtime(tmp_path):
    def make(version, arch="aarch64"):
        files = {f"libonnxruntime.so.{version}": library(arch=arch, text=version)}
        return folder(tmp_path / f"{version}-{arch}", files)

    return make


def test_a_later_source_overrides_files_and_versions(runtime, shelf, tmp_path):
    extra = folder(tmp_path / "extra", {"libextra.so": library()})
    bundle = shelf.bundle(runtime("1.20.0"), extra, runtime("1.22.0"))
    assert bundle.components == {"onnxruntime": "1.22.0"}
    assert shelf.content(bundle, "lib/libonnxruntime.so").endswith(b"1.22.0")
    assert bundle.find("lib/libextra.so")


def test_a_library_of_unknown_version_does_not_inherit_the_one_that_it_replaces(runtime, shelf, tmp_path):
    own = folder(tmp_path / "own", {"libonnxruntime.so": library()})
    assert shelf.bundle(runtime("1.20.0"), own).components == {}


def test_a_later_release_takes_away_the_earlier_ones_libraries_and_headers(shelf, tmp_path):
    old = {"lib/libarmnn.so.22.0": library("libarmnn.so.22"), "include/armnn/Gone.hpp": "old"}
    new = {"lib/libarmnn.so.33.0": library("libarmnn.so.33")}
    bundle = shelf.bundle(folder(tmp_path / "old", old), folder(tmp_path / "new", new))
    assert [file.name for file in bundle.files] == ["lib/libarmnn.so.33"]


def test_the_packages_of_one_release_join_as_one_component(shelf, tmp_path):
    parts = {"libarmnn_dev": {"include/armnn/A.hpp": "a"}, "libarmnn33": {"libarmnn.so.33": library()}}
    bundle = shelf.bundle(*(wheel(tmp_path, name, "23.8", "any", files) for name, files in parts.items()))
    assert bundle.components == {"armnn": "23.8"}
    assert [file.name for file in bundle.files] == ["include/armnn/A.hpp", "lib/libarmnn.so.33"]


def test_one_bundle_serves_each_platform_that_its_sources_hold(runtime, shelf):
    shelf.add(runtime("1.22.0"), runtime("1.22.0", "x86_64"))
    for arch in "aarch64", "x86_64":
        assert [file.arch for file in shelf.resolve(device(arch)).files] == [arch]
    with pytest.raises(RuntimeFailure, match=r"which is aarch64 bionic: .* is built for aarch64 glibc"):
        shelf.resolve(device(libc="bionic"))


def test_an_sdk_that_does_not_fit_is_never_passed_over_for_an_earlier_one(shelf, tmp_path):
    old, new = qnn_set("2.33.0", [73]), qnn_set("2.40.0", [73], libc="bionic")
    with pytest.raises(RuntimeFailure, match="new is built for aarch64 bionic"):
        shelf.bundle(folder(tmp_path / "old", old), folder(tmp_path / "new", new))


def test_a_name_keeps_one_meaning(runtime, shelf):
    source = runtime("1.22.0")
    assert shelf.add(source) == shelf.add(source)
    with pytest.raises(SpecError, match="already a bundle b"):
        shelf.add(runtime("1.20.0"))
    assert shelf.resolve().components == {"onnxruntime": "1.22.0"}
    remove_bundle(shelf.store, "b")
    assert shelf.bundle(runtime("1.20.0")).components == {"onnxruntime": "1.20.0"}


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("system", "x", "device's own libraries"),
        ("./ort.whl", "x", "cannot be a bundle's name"),
        ("b", "missing.whl", "no file or folder missing.whl"),
        ("b", "~nobody-here/sdk", "no file or folder"),
        ("b", "onnxruntime=1.22", "not a source"),
        ("b", "", "not a source"),
        ("b", "pip:--help", "not a source"),
        ("b", "pip:a @ file:///a.whl", "has a URL"),
        ("b", "file:///a.zip", "cannot be a URL"),
    ],
)
def test_a_bad_name_or_source_is_refused_and_adds_nothing(shelf, name, source, message):
    with pytest.raises(SpecError, match=message):
        shelf.add(source, name=name)
    assert list_bundles(shelf.store) == []


def test_system_has_no_files_and_an_unknown_name_gets_a_suggestion(runtime, shelf):
    shelf.add(runtime("1.22.0"), name="ort-1.22")
    assert shelf.resolve(name="system", defaults=["acme==1"]).files == []
    with pytest.raises(SpecError, match=r"no bundle ort1\.22") as caught:
        shelf.resolve(name="ort1.22")
    assert caught.value.hint == "Did you mean 'ort-1.22'?"


def test_a_users_bundle_never_passes_for_the_default(runtime, shelf, index):
    wheel(index, "acme", "1.0", "linux_aarch64", {"acme/libacme.so": library()})
    shelf.add(runtime("1.22.0"), name="acme-1.0")
    default = shelf.resolve(name=None, defaults=["acme==1.0"])
    assert default.components == {"acme": "1.0"}
    assert {info.name: info.default for info in list_bundles(shelf.store)} == {
        "acme-1.0": False,
        default.name: True,
    }


def test_concurrent_first_resolves_fetch_once_and_a_later_one_is_one_query(shelf, index):
    wheel(index, "acme", "1.0", "linux_aarch64", {"acme/libacme.so": library()})
    with ThreadPoolExecutor(6) as pool:
        bundles = list(pool.map(lambda _: shelf.resolve(name=None, defaults=["acme==1.0"]), range(6)))
    assert shelf.said == ["Fetching acme==1.0 for aarch64 glibc"]
    statements = []

    def note(connection, cursor, statement, *rest):
        statements.append(statement.split()[0])

    event.listen(Engine, "before_cursor_execute", note)
    try:
        assert bundles == [shelf.resolve(name=None, defaults=["acme==1.0"])] * 6
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert statements == ["BEGIN", "SELECT"]


@pytest.mark.parametrize("status", ["queued", "running"])
def test_a_bundle_stays_while_an_unfinished_job_names_it(runtime, shelf, status):
    shelf.add(runtime("1.22.0"))
    job = {"number": 1, "id": "j1", "owner": "me", "labels": {}, "model_name": "m", "submitted_at": 0}
    with shelf.store.write() as session:
        session.add(JobRow(**job, status=status, spec={"bundle": "b"}))
    with pytest.raises(SpecError, match="in use by unfinished jobs: j1"):
        remove_bundle(shelf.store, "b")
    with shelf.store.write() as session:
        session.get(JobRow, 1).status = "succeeded"
    remove_bundle(shelf.store, "b")
    assert list_bundles(shelf.store) == []
