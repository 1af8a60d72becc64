"""The first push of a large file, beside scp and adb push over the same link."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.rig import Rig, rig, seconds, side_by_side
from benchmarks.rows import Row, main
from tests.lab.packages import command, debian
from tests.lab.phone import Phone

_FLAT_WITHIN_BYTES = 50 * 10**6
# A process of its own, so that its memory is the push's and the lab's relay does not share its interpreter.
_PUSH = """
import pathlib, sys, time
from opfarm.transports import Endpoint, connect
url, key, known_hosts, source, target = sys.argv[1:]
peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
connect(Endpoint(url, pathlib.Path(known_hosts), key or None)).close()
before, started = peak(), time.perf_counter()
with connect(Endpoint(url, pathlib.Path(known_hosts), key or None)) as transport:
    transport.push(pathlib.Path(source), target)
print(time.perf_counter() - started, peak() - before)
"""


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        source = lab.folder / "weights.bin"
        with source.open("wb") as stream:
            for _ in range(100 if quick else 500):
                stream.write(os.urandom(10**6))
        board, phone = lab.add_board("board"), lab.keep(Phone(lab.new_folder("phone")))
        scp = [
            "scp",
            *lab.openssh_options(),
            "-P",
            str(board.port),
            source,
            f"{board.user}@{board.host}:pushed",
        ]
        adb = [
            *command(debian(["adb"]), "usr/bin/adb"),
            "-H",
            phone.host,
            "-P",
            str(phone.port),
            "-s",
            phone.serial,
        ]
        peers = {"scp": (board, scp), "adb push": (phone, [*adb, "push", source, f"{phone.home}/pushed"])}
        return [
            _row(lab, name, device, words, source, 1 if quick else 9)
            for name, (device, words) in peers.items()
        ]


def _row(lab: Rig, peer: str, device: Any, words: list[Any], source: Path, trials: int) -> Row:
    growth_bytes = []

    def ours() -> float:
        device.shell("rm -f pushed")
        given = [device.url, device.key_file or "", lab.folder / "pins", source, f"{device.home}/pushed"]
        taken_s, grew = subprocess.check_output([sys.executable, "-c", _PUSH, *given]).split()
        growth_bytes.append(int(grew))
        return float(taken_s)

    def theirs() -> float:
        device.shell("rm -f pushed")
        return seconds(lambda: subprocess.run(words, check=True, capture_output=True))

    taken = side_by_side(trials, {"opfarm": ours, peer: theirs})
    ratio, megabytes = taken[peer] / taken["opfarm"], source.stat().st_size / 1e6
    speeds = f"{megabytes / taken['opfarm']:.0f} against {megabytes / taken[peer]:.0f} MB/s"
    return Row(
        f"Speed of a first push of {megabytes:.0f} MB, against {peer}",
        f"{ratio:.2f}×",
        "≥ 0.8×, memory flat",
        ratio >= 0.8 and max(growth_bytes) < _FLAT_WITHIN_BYTES,
        f"{speeds}; memory grew by {max(growth_bytes) / 1e6:.0f} MB; the device's hash check comes on top",
    )


if __name__ == "__main__":
    sys.exit(main(run))
