"""A folder of real models with a sweep file, against a fleet and bundles that exist only on paper."""

import shutil
from pathlib import Path

from opfarm.bundles.catalog import BundleInfo
from opfarm.fleet.device import Device
from opfarm.store.files import FileStore
from opfarm.sweeps.expansion.file_check import check_sweep
from opfarm.sweeps.expansion.planner import plan_sweep
from tests import networks

EXAMPLES = Path(__file__).parents[2] / "examples"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def _device(name, os, soc):
    facts = {"arch": "aarch64", "os": os, "work_dir": "/w", "soc": soc}
    unset = dict.fromkeys(("key_file", "password_env", "work_dir", "cache_quota_bytes"))
    where = {"name": name, "unit": name, "url": f"ssh://{name}.invalid", "host": "local", "added_at": 0}
    return Device(**where, **unset, state="idle", health="good", tags={}, facts=facts)


def _bundle(name, runtime):
    rest = {"sources": [], "platforms": [], "default": False, "command": None, "added_at": 0, "builds": {}}
    return BundleInfo(name=name, components={runtime: "1.0"}, **rest)


DEVICES = [
    _device("rb3", "linux", "QCS6490"),
    _device("s24-a", "android", "SM8650"),
    _device("s24-b", "android", "SM8650"),
    _device("s25", "android", "SM8750"),
]
BUNDLES = [_bundle("old", "onnxruntime"), _bundle("new", "onnxruntime"), _bundle("et", "executorch")]


class Folder:
    def __init__(self, path):
        self.path = path
        self.file = path / "nightly.yaml"
        self.add("a.onnx", "b.onnx")

    def add(self, *names, like=None):
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(like, self.path / name) if like else networks.classifier(self.path / name)

    def check(self, text, **labels):
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return check_sweep(self.file, DEVICES, BUNDLES, labels)

    def cells(self, text, *fields):
        """Of a file that has no problem: each cell's fields, joined by spaces."""
        checked = self.check(text)
        assert not checked.problems, checked.problems
        return [" ".join(str(getattr(cell, field)) for field in fields) for cell in checked.cells]

    def plan(self, text):
        self.file.write_text(text)
        return plan_sweep(self.file, DEVICES, BUNDLES, FileStore(self.path / ".store"), {})
