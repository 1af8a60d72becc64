"""How long commands take from the shell, beside importing the libraries that they cannot do without."""

import subprocess
import sys
from functools import partial

from benchmarks.rig import rig, seconds, side_by_side
from benchmarks.rows import Row, main
from tests import networks
from tests.user import PROGRAM

_IMPORTS = {
    "click": "import click",
    "click, rich, pydantic and the ORM": (
        "import click, rich.console, rich.table, sqlalchemy.orm; from pydantic import BaseModel"
    ),
}
_CLICK, _LIBRARIES = _IMPORTS
_COMMANDS = {
    "--help": (_CLICK, 3),
    "job list": (_LIBRARIES, 1.3),
    "device list": (_LIBRARIES, 1.3),
    "status": (_LIBRARIES, 1.3),
    "run tiny.onnx --rounds 1": (_LIBRARIES, 2.5),
}


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        model = networks.classifier(lab.folder / "tiny.onnx")
        lab.farm.devices.add("second", "local://", work_dir=str(lab.folder / "second"))
        lab.farm.run(model, rounds=1)
        commands = {name: [sys.executable, "-c", code] for name, code in _IMPORTS.items()}
        commands |= {words: [PROGRAM, *words.split()] for words in _COMMANDS}
        quietly = partial(subprocess.run, check=True, capture_output=True, cwd=lab.folder)
        measures = {name: partial(seconds, partial(quietly, words)) for name, words in commands.items()}
        taken = side_by_side(4 if quick else 20, measures)
    return [
        Row(
            f"`opfarm {words}`, against importing {peer}",
            f"{taken[words] / taken[peer]:.2f}×",
            f"≤ {limit}×",
            taken[words] / taken[peer] <= limit,
            f"{taken[words] * 1e3:.0f} ms against {taken[peer] * 1e3:.0f} ms",
        )
        for words, (peer, limit) in _COMMANDS.items()
    ]


if __name__ == "__main__":
    sys.exit(main(run))
