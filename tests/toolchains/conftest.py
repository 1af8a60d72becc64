import os
import platform
import shutil
import sys

import pytest

from opfarm.store.files import FileStore
from opfarm.toolchains import android, build
from opfarm_protocol.facts import DeviceFacts


@pytest.fixture(autouse=True)
def bare_host(monkeypatch, tmp_path):
    """No NDK, no chosen compiler and an empty cache, whatever this machine has."""
    for variable in list(os.environ):
        if variable.startswith(("ANDROID_", "OPFARM_CC_", "OPFARM_CXX_")):
            monkeypatch.delenv(variable)
    monkeypatch.setattr(android, "SDK_FOLDERS", [name for name in android.SDK_FOLDERS if name[0] == "~"])
    monkeypatch.setattr(android, "NDK_FOLDERS", ())
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPFARM_CACHE", str(tmp_path / "the cache"))


@pytest.fixture
def store(tmp_path):
    return FileStore(tmp_path / "store")


@pytest.fixture
def like_host():
    libc, version = platform.libc_ver()
    return DeviceFacts(arch=platform.machine(), os="linux", work_dir="/w", libc=libc, libc_version=version)


@pytest.fixture
def without_zig(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    folders = (folder for folder in os.get_exec_path() if not shutil.which("zig", path=folder))
    monkeypatch.setenv("PATH", os.pathsep.join(folders))


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """A folder for a test's own runner, beside one file of the core, which is quick to compile."""
    folder = tmp_path / "native"
    folder.mkdir()
    for name in ("runner.h", "runner_core.h", "runner_memory.c"):
        shutil.copy(build.SOURCES / name, folder)
    shutil.copytree(build.SOURCES / "android", folder / "android")
    (folder / "fail.c").write_text("void runner_fail(const char *stage, const char *format, ...) {}\n")
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    monkeypatch.setattr(build, "SOURCES", folder)
    monkeypatch.setattr(build, "CORE", ("runner_memory.c", "fail.c"))
    return folder
