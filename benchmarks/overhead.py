"""The time that a cached job adds to its runner's own, and that a queue of tiny jobs takes, beside devlib."""

import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchmarks.rig import Rig, rig, seconds, side_by_side
from benchmarks.rows import Row, main
from tests import networks

JOB: dict[str, Any] = {
    "device": "board",
    "runner": "native",
    "level": "off",
    "rounds": 1,
    "warmup": 0,
    "threads": 1,
    "check_outputs": False,
}
ITERATIONS = 8
"""Too few to show a drift, so that no round is run again."""
_TIME_IT = "import os,sys,time; t=time.perf_counter(); os.system(sys.argv[1]); print(time.perf_counter()-t)"


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        board = lab.add_sensed_board("board")
        lab.up()
        model = networks.classifier(lab.folder / "small.onnx")

        def jobs(count: int = 1) -> None:
            queued = [lab.farm.submit(model, iterations=ITERATIONS, **JOB) for _ in range(count)]
            assert all(result.status == "succeeded" for result in lab.farm.jobs.wait_all(queued))

        jobs()
        command = _same_run(board)
        peers = {"multiplexed OpenSSH": _openssh(lab, board, command)}
        if find_spec("devlib"):
            peers["devlib"] = _devlib(lab, board, command)
        measures = {name: partial(seconds, way) for name, way in {"opfarm": jobs, **peers}.items()}
        runner = shlex.join(["python3", "-c", _TIME_IT, command])
        taken = side_by_side(5 if quick else 40, {**measures, "runner": lambda: float(board.shell(runner))})
        added = {name: taken[name] - taken["runner"] for name in measures}
        detail = f"from submit to stored result; the runner's own is {taken['runner'] * 1e3:.0f} ms"
        rows = [
            _row("Time that a cached job adds over ssh", added, "devlib", 1, detail),
            _row("The same", added, "multiplexed OpenSSH", None, detail),
        ]
        count = 30 if quick else 100
        queues = {"opfarm": lambda: seconds(partial(jobs, count)) / count}
        if "devlib" in peers:
            queues["devlib"] = lambda: sum(measures["devlib"]() for _ in range(count)) / count
        each = side_by_side(1 if quick else 3, queues)
        name = f"Time per job in a queue of {count} tiny ones"
        return [*rows, _row(name, each, "devlib", 0.5, "from the first submit to the last result")]


def _row(name: str, times_s: dict[str, float], peer: str, limit: float | None, detail: str) -> Row:
    name, target = f"{name}, against {peer}", f"≤ {limit}×" if limit else None
    if peer not in times_s:
        return Row(name, "not measured", target, None, f"{peer} is not installed")
    ratio = times_s["opfarm"] / times_s[peer]
    detail = f"{times_s['opfarm'] * 1e3:.0f} ms against {times_s[peer] * 1e3:.0f} ms, {detail}"
    return Row(name, f"{ratio:.2f}×", target, ratio <= limit if limit else None, detail)


def _same_run(board: Any) -> str:
    """The job's own runner, library, model and input, straight from the device's cache."""
    runner, library, model, values = (
        board.shell(f"ls {board.home}/.opfarm/cache/*/{name}").strip()
        for name in ("bin/opfarm-onnxruntime-runner", "lib/libonnxruntime.so", "model.onnx", "input-0.bin")
    )
    words = [runner, "--library", library, "--model", model, "--input", "x", "float32", "1,32", values]
    words += ["--threads", "1", "--iterations", str(ITERATIONS)]
    return f"rm -f records.jsonl; ORT_DISABLE_TELEMETRY=1 {shlex.join(words)} >log.txt 2>&1"


def _openssh(lab: Rig, board: Any, command: str) -> Callable[[], None]:
    shared = ["-oControlMaster=auto", f"-oControlPath={lab.folder}/mux", "-oControlPersist=20"]
    ssh = ["ssh", *lab.openssh_options(), *shared, "-p", str(board.port), f"{board.user}@{board.host}"]

    def script() -> None:
        subprocess.run([*ssh, command], check=True, stdin=subprocess.DEVNULL)
        with (lab.folder / "pulled").open("wb") as pulled:
            subprocess.run([*ssh, "cat records.jsonl"], check=True, stdin=subprocess.DEVNULL, stdout=pulled)

    return script


def _devlib(lab: Rig, board: Any, command: str) -> Callable[[], None]:
    import devlib

    login = {"host": board.host, "port": board.port, "username": board.user, "keyfile": str(lab.key_file)}
    target = devlib.LinuxTarget(
        connection_settings={**login, "strict_host_check": False},
        working_directory=f"{board.home}/devlib",
        load_default_modules=False,
    )

    def script() -> None:
        target.execute(f"cd {board.home}; {command}")
        target.pull(f"{board.home}/records.jsonl", str(lab.folder / "pulled"))

    return script


if __name__ == "__main__":
    sys.exit(main(run))
