"""The test lab and a farm of their own, for one benchmark."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import opfarm
from tests.agent import sensors
from tests.lab import boards, programs
from tests.lab.packages import CACHE
from tests.lab.phone import Phone
from tests.lab.relay import Relay


class PeerBoard(boards.OpenSSHBoard):
    """With SFTP, which scp and devlib need and opfarm does not."""

    def _start_server(self) -> None:
        self._start_sshd(["/usr/sbin/sshd"], ["Subsystem=sftp internal-sftp"], {})


class Rig:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.key_file = folder / "id_ed25519"
        self._stack = stack
        boards.write_key(self.key_file)
        programs.write_redis_server(self.new_folder("bin"))
        settings = {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "OPFARM_HOME": str(folder / "home"),
            "OPFARM_CACHE": str(CACHE / "opfarm"),
            "OPFARM_MAX_WAIT_S": "0",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        self.farm = stack.enter_context(opfarm.Farm(folder / "home"))

    def new_folder(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name

    def keep(self, device: Any) -> Any:
        """It is stopped with the rig."""
        return self._stack.enter_context(closing(device))

    def add_board(self, name: str, kind: type[boards.Board] = PeerBoard) -> Any:
        board = self.keep(kind(self.new_folder(name), self.key_file))
        self.farm.devices.add(name, board.url, key=self.key_file)
        return board

    def add_sensed_board(self, name: str) -> Any:
        """With files in place of the sensors that the lab lacks, so that sampling them is in the figures."""
        board = self.add_board(name)
        _add_sensors(board, f"{board.home}/.opfarm")
        return board

    def add_sensed_links(self) -> dict[str, Relay]:
        """The devices `ssh` and `adb`, and the cable to each. The phone's lies behind the adb server."""
        return {"ssh": self.add_sensed_board("ssh").relay, "adb": self.add_sensed_phone("adb").cable}

    def add_sensed_phone(self, name: str) -> Phone:
        phone = self.keep(Phone(self.new_folder(name)))
        _add_sensors(phone, self.farm.devices.add(name, phone.url).facts.work_dir)
        return phone

    def up(self) -> None:
        self.farm.up()
        self._stack.callback(self.farm.down)

    def openssh_options(self) -> list[str]:
        settings = {
            "IdentityFile": self.key_file,
            "UserKnownHostsFile": self.folder / "known_hosts",
            "StrictHostKeyChecking": "accept-new",
            "LogLevel": "ERROR",
        }
        return ["-F", os.devnull, *(f"-o{key}={value}" for key, value in settings.items())]


def _add_sensors(device: Any, work_dir: str) -> None:
    sensors.install(device, work_dir, sensors.BOARD)
    device.shell(f"ln -s /proc {work_dir}/sysroot/proc")  # The load is real.


@contextmanager
def rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="opfarm-") as folder, ExitStack() as stack:
        yield Rig(Path(folder), stack)


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turns(trials: int, measures: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
    """Each one's values, taken in ABBA order, so that drift hits all alike and none is always first."""
    values: dict[str, list[float]] = {name: [] for name in measures}
    for trial in range(trials):
        for name in list(measures)[:: -1 if trial % 2 else 1]:
            values[name].append(measures[name]())
    return values


def side_by_side(trials: int, measures: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median of each, taken in turns so that drift hits all alike, after one turn that is not counted."""
    turns = [{name: measure() for name, measure in measures.items()} for _ in range(trials + 1)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in measures}
