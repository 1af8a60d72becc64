import pytest

from opfarm.errors import RuntimeFailure
from opfarm.runtimes.qnn.libraries import qnn_environment, qnn_files
from tests.bundles.builds import device, folder, library, qairt_sdk, qnn_set, zip_file

HTP = ["lib/libQnnHtp.so", "lib/libQnnSystem.so", "lib/libQnnHtpPrepare.so"]


def pair(stem):
    return [f"lib/libQnn{stem}Stub.so", f"dsp/libQnn{stem}Skel.so"]


@pytest.fixture
def sdk(tmp_path, shelf):
    files = {f"qairt/2.40.0.250101/{name}": content for name, content in qairt_sdk("2.40.0").items()}
    return shelf.add(zip_file(tmp_path / "qairt.zip", files))


@pytest.mark.parametrize(
    ("backend", "facts", "expected"),
    [
        ("qnn-htp", device(libc="bionic", hexagon="v75"), HTP + pair("HtpV75")),
        ("qnn-htp", device(), HTP + pair("HtpV68") + pair("HtpV73")),
        ("qnn-htp", device("x86_64"), HTP[:2]),
        ("qnn-gpu", device(hexagon="v79"), ["lib/libQnnGpu.so", "lib/libQnnSystem.so"]),
        ("qnn-dsp", device(hexagon="v66"), ["lib/libQnnDsp.so", "lib/libQnnSystem.so", *pair("DspV66")]),
    ],
)
def test_a_device_gets_only_what_its_backend_and_hexagon_need(sdk, shelf, backend, facts, expected):
    assert [file.name for file in qnn_files(shelf.resolve(facts), backend, facts)] == expected


@pytest.mark.parametrize(
    ("facts", "target"),
    [
        (device(libc="bionic"), "aarch64-android"),
        (device(os="android", hexagon="v68"), "aarch64-oe-linux-gcc11.2"),
        (device(libc_version="2.31", hexagon="v68"), "aarch64-oe-linux-gcc9.3"),
        (device(hexagon="v66"), "aarch64-oe-linux-gcc9.3"),
        (device("x86_64"), "x86_64-linux-clang"),
    ],
)
def test_a_device_gets_one_whole_target_of_an_sdk(sdk, shelf, facts, target):
    bundle = shelf.resolve(facts)
    for name in HTP:
        assert shelf.content(bundle, name).endswith(target.encode())
    assert bundle.components == {"qnn": "2.40.0"}
    assert bundle.find("bin/qnn-profile-viewer") and bundle.find("lib/libQnnHtpOptraceProfilingReader.so")
    assert not bundle.find("lib/libSNPE.so") and not bundle.find("dsp/libQnnSystem.so")


@pytest.mark.parametrize(
    ("hexagon", "message", "hint"),
    [("v79", r"Hexagon v79 \(SM1\)\. It has: v68, v73, v75", "QAIRT"), ("v66", "v66", "--backend qnn-dsp")],
)
def test_a_missing_hexagon_version_is_named(sdk, shelf, hexagon, message, hint):
    facts = device(libc="bionic", hexagon=hexagon, soc="SM1")
    with pytest.raises(RuntimeFailure, match=message) as caught:
        qnn_files(shelf.resolve(facts), "qnn-htp", facts)
    assert hint in caught.value.hint


def test_a_missing_backend_library_is_named(tmp_path, shelf):
    bundle = shelf.bundle(folder(tmp_path / "s", {"libonnxruntime.so": library()}))
    with pytest.raises(RuntimeFailure, match=r"no libQnnGpu\.so, which qnn-gpu needs"):
        qnn_files(bundle, "qnn-gpu", device())


def test_a_skel_does_not_bring_the_processors_libcxx(tmp_path, shelf):
    bundle = shelf.bundle(folder(tmp_path / "s", qnn_set("2.40.0", [73]) | {"lib/libc++.so.1": library()}))
    assert [file.name for file in qnn_files(bundle, "qnn-htp", device())] == HTP + pair("HtpV73")


def test_a_later_sdk_replaces_the_earlier_set_whole_and_keeps_the_runtime(tmp_path, shelf):
    runtime = {"lib/libonnxruntime.so.1.22.0": library(), "lib/libonnxruntime_providers_qnn.so": library()}
    old = folder(tmp_path / "old", qnn_set("2.33.0", [69, 73]) | runtime)
    bundle = shelf.bundle(old, folder(tmp_path / "new", qairt_sdk("2.40.0")))
    assert bundle.components == {"onnxruntime": "1.22.0", "qnn": "2.40.0"}
    assert bundle.find("lib/libonnxruntime_providers_qnn.so")
    assert not [file.name for file in bundle.files if b"v2.33.0" in shelf.content(bundle, file.name)]


def test_a_signed_skel_of_the_same_release_joins_the_set(tmp_path, shelf):
    signed = library(arch="hexagon", libc=None, text="v2.40.0.250101000000 signed")
    sources = (
        folder(tmp_path / "a", qnn_set("2.40.0", [73])),
        folder(tmp_path / "b", {"libQnnHtpV73Skel.so": signed}),
    )
    bundle = shelf.bundle(*sources)
    assert [file.name for file in qnn_files(bundle, "qnn-htp", device())] == HTP + pair("HtpV73")
    assert shelf.content(bundle, "dsp/libQnnHtpV73Skel.so") == signed


def test_the_dsp_looks_in_the_staged_folder_before_the_systems():
    folders = qnn_environment("/data/x", device(libc="bionic"))["ADSP_LIBRARY_PATH"].split(";")
    assert folders[0] == "/data/x/dsp"
    assert "/vendor/lib/rfsa/adsp" in folders


def test_the_real_aarch64_wheel_gives_a_phone_chips_stub_and_skel(shelf):
    facts = device(hexagon="v75")
    bundle = shelf.resolve(facts, None, ["onnxruntime-qnn==2.7.0"])
    assert bundle.components == {"onnxruntime-qnn": "2.7.0", "qnn": "2.51.0"}
    files = qnn_files(bundle, "qnn-htp", facts)
    assert [file.name for file in files] == HTP + pair("HtpV75")
    assert [file.arch for file in files] == ["aarch64"] * 4 + ["hexagon"]
