import platform
import random
import re
import socket
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from opfarm.bundles.catalog import resolve_bundle
from opfarm.bundles.wheels import find_host_package, host_package
from opfarm.errors import InfrastructureError, RuntimeFailure, SpecError
from opfarm.runtimes.onnxruntime import runtime as onnxruntime
from opfarm.store.database import Store
from tests.bundles.builds import device, folder, library, wheel


def release(index, number, arch="aarch64", glibc="2_28", python="py3-none"):
    files = {"acme/libacme.so": library(arch=arch, text=number)}
    return wheel(index, "acme", number, f"manylinux_{glibc}_{arch}", files, python)


def test_a_requirement_is_pinned_when_added_and_fetched_for_each_device(index, shelf, monkeypatch):
    # The user's settings for their own environment make no difference.
    monkeypatch.setenv("PIP_QUIET", "3")
    monkeypatch.setenv("PIP_CONSTRAINT", str(folder(index, {"pins.txt": "acme==2.0"}) / "pins.txt"))
    for arch in "aarch64", "x86_64":
        release(index, "1.5", arch)
    release(index, "2.0")
    release(index, "1.7rc1")
    assert shelf.add("pip:Acme<2").sources == ["acme==1.5"]
    release(index, "1.6")
    for arch in "aarch64", "x86_64":
        bundle = shelf.resolve(device(arch))
        assert shelf.content(bundle, "lib/libacme.so") == library(arch=arch, text="1.5")
        assert bundle.components == {"acme": "1.5"}
    assert shelf.said == ["Fetching acme==1.5 for aarch64 glibc", "Fetching acme==1.5 for x86_64 glibc"]


def test_a_new_store_takes_a_wheel_from_the_cache_without_copying_it(index, shelf, tmp_path):
    source = release(index, "1.5")
    first = shelf.resolve(name=None, defaults=["acme==1.5"])
    source.unlink()
    with closing(Store(tmp_path / "second")) as store:
        assert resolve_bundle(store, None, ["acme==1.5"], device(), pytest.fail) == first
        digest = first.files[0].sha256
        assert store.files.path(digest).samefile(shelf.store.files.path(digest))


def test_a_wheel_for_an_older_python_will_do(index, shelf):
    release(index, "1.5", python="cp310-cp310")
    assert shelf.resolve(name=None, defaults=["acme==1.5"]).name == "acme-1.5"


def test_a_checkout_in_the_current_folder_never_passes_for_a_default(index, shelf, tmp_path, monkeypatch):
    release(index, "1.5")
    monkeypatch.chdir(folder(tmp_path, {"acme/libacme.so": library()}))
    assert shelf.resolve(name=None, defaults=["acme"]).components == {"acme": "1.5"}


def test_a_typo_fails_when_it_is_added(index, shelf):
    release(index, "1.5")
    with pytest.raises(SpecError, match="neither a file here nor a package"):
        shelf.add("acmee")
    with pytest.raises(SpecError, match=r"No wheel matches acme==1\.50") as caught:
        shelf.add("acme==1.50")
    assert "1.5." in caught.value.hint


def test_a_device_too_old_for_every_wheel_is_told_so(index, shelf):
    release(index, "1.5", glibc="2_34")
    with pytest.raises(RuntimeFailure, match=r"acme==1\.5 has no wheel for aarch64 glibc 2\.31"):
        shelf.resolve(device(libc_version="2.31"), None, ["acme==1.5"])


def test_an_index_that_is_down_is_not_taken_for_a_typo(index, shelf, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        monkeypatch.setenv("PIP_RETRIES", "1")
        with pytest.raises(InfrastructureError, match="pip could not fetch acme"):
            shelf.add("acme==1.5")


def test_the_hosts_own_onnxruntime_needs_no_download(index, shelf):
    installed = version("onnxruntime")
    bundle = shelf.resolve(device(platform.machine()), None, [f"onnxruntime=={installed}"])
    assert (bundle.name, bundle.components) == (f"onnxruntime-{installed}", {"onnxruntime": installed})
    assert [file.basename for file in bundle.files] == [
        "libonnxruntime.so",
        "libonnxruntime_providers_shared.so",
    ]
    assert shelf.said == []


def test_a_tool_for_this_host_is_fetched_once_however_many_ask(index):
    source = wheel(index, "acme", "1.5", "any", {"acme/__init__.py": "", "acme-1.5.dist-info/RECORD": ""})
    with zipfile.ZipFile(source, "a") as archive:
        program = zipfile.ZipInfo("acme/tool")
        program.external_attr = 0o100755 << 16
        archive.writestr(program, "#!/bin/sh\necho ran")
    assert find_host_package("acme", "1.5") is None
    said = []
    with ThreadPoolExecutor() as pool:
        (found,) = set(pool.map(lambda _: host_package("acme", "1.5", said.append), range(3)))
    assert said.count("Fetching acme==1.5 for this host") == 1
    assert subprocess.check_output([found / "tool"]) == b"ran\n"
    assert find_host_package("acme", "1.5") == found


def test_an_installed_tool_is_used_whatever_its_version(index):
    assert host_package("pytest", "0.1", pytest.fail) == Path(pytest.__file__).parent


@pytest.fixture
def serve_index(index, monkeypatch):
    """Takes the function that answers each request."""
    handler = type("Handler", (BaseHTTPRequestHandler,), {})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for variable in "PIP_NO_INDEX", "PIP_EXTRA_INDEX_URL":
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setattr("opfarm.bundles.pip_client._PYTHONS", ["3.12"])
        yield lambda answer: setattr(handler, "do_GET", answer)
        server.shutdown()


@pytest.mark.parametrize("status", [401, 403, 404, 503])
def test_only_an_index_that_says_404_has_no_wheel(serve_index, shelf, status):
    serve_index(lambda request: request.send_error(status))
    kind, message = (
        (RuntimeFailure, "has no wheel") if status == 404 else (InfrastructureError, f" {status} ")
    )
    with pytest.raises(kind, match=message) as caught:
        shelf.resolve(name=None, defaults=["acme==1.5"])
    assert "hunter2" not in caught.value.message


def test_a_slow_download_says_how_far_it_is(serve_index, shelf, tmp_path, monkeypatch):
    files = {"acme/libacme.so": library(arch="aarch64"), "acme/data": random.Random(0).randbytes(2_000_000)}
    source = wheel(tmp_path, "acme", "1.5", "manylinux_2_28_aarch64", files)
    told = threading.Event()

    def answer(request):
        is_wheel = request.path.endswith(".whl")
        body = source.read_bytes() if is_wheel else f'<a href="/{source.name}">acme</a>'.encode()
        request.send_response(200)
        request.send_header("Content-Type", "text/html")
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body[:1_500_000])
        if is_wheel and told.wait(120):
            request.wfile.write(body[1_500_000:])

    def progress(line):
        if re.fullmatch(r"Fetching acme==1\.5: 1\.\d+ MB of 2\.0+ MB", line):
            told.set()

    serve_index(answer)
    monkeypatch.setattr("opfarm.bundles.cache._FIRST_REPORT_S", 0.1)
    assert resolve_bundle(shelf.store, None, ["acme==1.5"], device(), progress).find("lib/libacme.so")


def test_an_onnxruntime_whose_wheel_has_no_library_is_refused_when_it_is_added(index, shelf):
    wheel(index, "onnxruntime", "1.18.1", "manylinux_2_28_aarch64", {})
    with pytest.raises(SpecError, match=r"onnxruntime 1\.18\.1 hold no library"):
        shelf.add("onnxruntime<1.19")


@pytest.mark.parametrize(
    ("installed", "given"), [(None, "1.32.0"), ("1.23.2", "1.32.0"), ("1.24.1", "1.24.1")]
)
def test_a_hosts_old_or_absent_onnxruntime_does_not_decide_a_boards(monkeypatch, installed, given):
    monkeypatch.setattr(onnxruntime, "_installed_version", {"onnxruntime": installed}.get)
    sources = onnxruntime.OnnxRuntime().default_sources
    assert sources("qnn-htp", device())[0] == f"onnxruntime=={given}"
    assert sources("cpu", device("x86_64", os="macos", libc=None)) == ["onnxruntime==1.23.2"]
