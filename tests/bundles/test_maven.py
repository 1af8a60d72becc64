import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from opfarm.errors import InfrastructureError, SpecError
from tests.bundles.builds import device, folder, library, publish, qnn_set

RUNTIME = "com.microsoft.onnxruntime:onnxruntime-android-qnn:1.22.0"
QNN = "com.qualcomm.qti:qnn-runtime:2.33.0"
LITERT = "com.google.ai.edge.litert:litert:2.1.6"
PHONE = device(libc="bionic", os="android")


@pytest.fixture
def repository(tmp_path, monkeypatch, own_cache):
    root = tmp_path / "repository"
    publish(root, RUNTIME, {"jni/arm64-v8a/libonnxruntime.so": library(libc="bionic")})
    publish(
        root, QNN, qnn_set("2.33.0", [73], lib="jni/arm64-v8a", dsp="jni/arm64-v8a", libc="bionic"), "sha256"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OPFARM_MAVEN_REPOSITORY", raising=False)
    monkeypatch.delenv("OPFARM_GOOGLE_MAVEN_REPOSITORY", raising=False)
    # No test may reach the real repository, by itself or through a real mvn.
    monkeypatch.setattr("jgo.constants.MAVEN_CENTRAL_URL", (tmp_path / "central").as_uri())
    monkeypatch.setattr("shutil.which", partial(shutil.which, path=str(tmp_path / "tools")))
    return root


@pytest.fixture
def url(repository):
    handler = partial(SimpleHTTPRequestHandler, directory=repository)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_androids_default_bundle_comes_from_the_configured_repository(url, shelf, monkeypatch):
    monkeypatch.setenv("OPFARM_MAVEN_REPOSITORY", url)
    bundle = shelf.resolve(PHONE, None, [f"maven:{RUNTIME}", f"maven:{QNN}"])
    assert bundle.name == "onnxruntime-android-qnn-1.22.0+qnn-runtime-2.33.0"
    assert bundle.components == {"onnxruntime": "1.22.0", "qnn": "2.33.0"}
    assert bundle.find("lib/libonnxruntime.so").libc == "bionic"
    assert bundle.find("dsp/libQnnHtpV73Skel.so")


def test_the_mirror_in_mavens_settings_is_used(url, shelf, tmp_path):
    settings = f"""<settings xmlns="urn:maven"><mirrors>
        <mirror><id>a</id><mirrorOf>*,!central</mirrorOf><url>{url}elsewhere</url></mirror>
        <mirror><id>b</id><mirrorOf>central</mirrorOf><url>{url}</url></mirror></mirrors></settings>"""
    folder(tmp_path, {".m2/settings.xml": settings})
    assert shelf.add(RUNTIME).components == {"onnxruntime": "1.22.0"}


def test_a_download_that_fails_its_checksum_is_refused(repository, shelf):
    aar = next(repository.rglob("onnxruntime*.aar"))
    aar.write_bytes(aar.read_bytes() + b"\0")
    with pytest.raises(InfrastructureError, match="does not match the sha1 checksum"):
        shelf.add(RUNTIME, maven_repository=str(repository))
    Path(f"{aar}.sha1").unlink()
    with pytest.raises(SpecError, match="has no checksum"):
        shelf.add(RUNTIME, maven_repository=str(repository))


@pytest.mark.parametrize(
    ("source", "message"),
    [(f"{RUNTIME}1", "has no AAR for"), ("a:b", "one release"), ("a:b:1-SNAPSHOT", "one release")],
)
def test_wrong_coordinates_are_named(url, shelf, source, message):
    with pytest.raises(SpecError, match=message):
        shelf.add(source, maven_repository=url)


def test_a_password_in_the_url_is_refused_and_not_repeated(url, shelf):
    with pytest.raises(SpecError, match="no password") as caught:
        shelf.add(RUNTIME, maven_repository=url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in f"{caught.value.message} {caught.value.hint}"


def test_with_no_setting_and_no_mvn_central_is_used(url, shelf, monkeypatch):
    monkeypatch.setattr("jgo.constants.MAVEN_CENTRAL_URL", url.rstrip("/"))
    monkeypatch.setattr("opfarm.bundles.cache._FIRST_REPORT_S", 0)
    bundle = shelf.resolve(PHONE, None, [f"maven:{RUNTIME}", f"maven:{QNN}"])
    assert bundle.components == {"onnxruntime": "1.22.0", "qnn": "2.33.0"}
    assert re.fullmatch(rf"Fetching {RUNTIME}: ([\d.]+ k?B) of \1", shelf.said[1])


def test_a_403_for_an_absent_checksum_is_no_failure_but_one_for_the_aar_is(url, shelf, monkeypatch):
    monkeypatch.setattr(SimpleHTTPRequestHandler, "send_error", refuse)
    assert shelf.add(RUNTIME, maven_repository=url).components == {"onnxruntime": "1.22.0"}
    with pytest.raises(InfrastructureError, match="403"):
        shelf.add(f"{RUNTIME}1", maven_repository=url)


def refuse(handler, *_):
    handler.send_response(403)
    handler.end_headers()


def test_the_repository_is_chosen_by_group(url, shelf, tmp_path, monkeypatch):
    publish(tmp_path / "google", LITERT, {"jni/arm64-v8a/libLiteRt.so": library(libc="bionic")})
    with pytest.raises(SpecError, match="in Google's Maven repository") as caught:
        shelf.add(LITERT)
    assert "OPFARM_GOOGLE_MAVEN_REPOSITORY" in caught.value.hint
    both = {"litert": "2.1.6", "onnxruntime": "1.22.0"}
    mirror = "<mirror><mirrorOf>{}</mirrorOf><url>{}</url></mirror>".format
    mirrors = mirror("*", url) + mirror("google", (tmp_path / "google").as_uri())
    folder(tmp_path, {".m2/settings.xml": f"<settings><mirrors>{mirrors}</mirrors></settings>"})
    assert shelf.add(LITERT, RUNTIME).components == both
    (tmp_path / ".m2/settings.xml").unlink()
    monkeypatch.setenv("OPFARM_MAVEN_REPOSITORY", str(tmp_path / "google"))
    assert shelf.add(LITERT, name="one").components == {"litert": "2.1.6"}
    monkeypatch.setenv("OPFARM_MAVEN_REPOSITORY", url)
    monkeypatch.setenv("OPFARM_GOOGLE_MAVEN_REPOSITORY", str(tmp_path / "google"))
    assert shelf.add(LITERT, RUNTIME, name="two").components == both


def install_mvn(repository):
    stand_in = f"""#!/bin/sh
        case "$*" in *--strict-checksums*dependency:copy\\ -Dartifact={RUNTIME}:aar*) ;; *) exit 1;; esac
        for last; do :; done
        /bin/cp '{next(repository.rglob("onnxruntime*.aar"))}' "${{last#-DoutputDirectory=}}"
    """
    (folder(repository.with_name("tools"), {"mvn": stand_in}) / "mvn").chmod(0o755)


def test_a_mirror_with_a_login_is_left_to_mvn_and_never_passed_over(repository, url, shelf, monkeypatch):
    monkeypatch.setattr("jgo.constants.MAVEN_CENTRAL_URL", url.rstrip("/"))
    settings = f"""<settings><servers><server><id>a</id></server></servers>
        <mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors></settings>"""
    folder(repository.parent, {".m2/settings.xml": settings})
    with pytest.raises(SpecError, match="needs a login"):
        shelf.add(RUNTIME)
    install_mvn(repository)
    assert shelf.add(RUNTIME).components == {"onnxruntime": "1.22.0"}


def test_mvn_is_asked_for_what_central_lacks(repository, shelf):
    install_mvn(repository)
    assert shelf.add(RUNTIME).components == {"onnxruntime": "1.22.0"}
    with pytest.raises(SpecError, match="has no AAR for"):
        shelf.add(QNN, name="other")
