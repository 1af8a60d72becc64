"""A job option is added with one line, in a copy of the protocol package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import opfarm_protocol

TOY = '    spin_s: float | None = _option(_seconds(60), "Spin before each round.", measured=True)\n'


def test_one_declaration_reaches_everything(tmp_path, pytestconfig):
    copy = shutil.copytree(Path(opfarm_protocol.__file__).parent, tmp_path / "opfarm_protocol")
    before, marker, after = (copy / "options.py").read_text().partition("    fail_on_fallback: ")
    (copy / "options.py").write_text(before + TOY + marker + after)
    checks = Path(__file__).with_name("with_toy_option.py")

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", f"--basetemp={tmp_path}/inner", checks],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
