"""The device time that opfarm costs: what a cached job adds to its runner's own, and the busy share."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.rig import Rig, rig, seconds, side_by_side
from benchmarks.rows import Row, main
from opfarm import Result
from tests import networks

JOB: dict[str, Any] = {
    "device": "board",
    "runner": "native",
    "level": "off",
    "rounds": 1,
    "warmup": 0,
    "threads": 1,
}
ITERATIONS = 8
"""Too few to show a drift, so that no round is run again."""
USUAL_WAIT_S = 3
"""As by default for an idle device, which the rig turns off."""
_TIME_IT = "import os,sys,time; t=time.perf_counter(); os.system(sys.argv[1]); print(time.perf_counter()-t)"


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        board = lab.add_sensed_board("board")
        lab.up()
        added = _added_time(lab, board, 5 if quick else 40)
        return [*added, _busy_share(lab, 4 if quick else 30), _busy_share_in_rounds(lab, 2 if quick else 10)]


def _added_time(lab: Rig, board: Any, trials: int) -> list[Row]:
    model = networks.classifier(lab.folder / "small.onnx")

    def job() -> None:
        assert lab.farm.run(model, iterations=ITERATIONS, check_outputs=False, **JOB).status == "succeeded"

    job()
    command = _same_run(board)
    ways = {"opfarm": job, "OpenSSH": _openssh(lab, board, command)}
    if find_spec("devlib"):
        ways["devlib"] = _devlib(lab, board, command)
    measures: dict[str, Callable[[], float]] = {name: partial(seconds, way) for name, way in ways.items()}
    measures["runner"] = lambda: float(board.shell(shlex.join(["python3", "-c", _TIME_IT, command])))
    taken = side_by_side(trials, measures)
    added = {name: taken[name] - taken["runner"] for name in ways}
    rows = []
    for peer, what, limit in (("devlib", "devlib", 0.5), ("OpenSSH", "multiplexed OpenSSH", 1.25)):
        name, target = f"Time that a cached job adds over ssh, against {what}", f"≤ {limit}×"
        if peer not in added:
            rows.append(Row(name, "not measured", target, None, f"{peer} is not installed"))
            continue
        ratio = added["opfarm"] / added[peer]
        detail = (
            f"{added['opfarm'] * 1e3:.0f} ms against {added[peer] * 1e3:.0f} ms, "
            f"from submit to stored result; the runner's own is {taken['runner'] * 1e3:.0f} ms"
        )
        rows.append(Row(name, f"{ratio:.2f}×", target, ratio <= limit, detail))
    return rows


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


def _busy_share(lab: Rig, count: int) -> Row:
    """Each job is one round, which its warm-up brings to 2 s."""
    model = networks.classifier(lab.folder / "wide.onnx", batch=64, width=1024)
    options = {**JOB, "iterations": ITERATIONS, "warmup": 200, "max_wait_s": USUAL_WAIT_S}
    for _ in range(3):
        (conditions,) = _of_each_round(lab.farm.run(model, **options), "conditions")
        options["warmup"] = round(options["warmup"] * 2 / _runner_s(conditions))
    share, detail = _queue(lab, model, options, count)
    name = "A device's busy share with a queue of 2 s jobs"
    return Row(name, f"{share:.1%}", "≥ 95%", share >= 0.95, detail)


def _busy_share_in_rounds(lab: Rig, count: int) -> Row:
    options = {"device": "board", "runner": "native", "threads": 1, "rounds": 5, "max_wait_s": USUAL_WAIT_S}
    share, detail = _queue(lab, lab.folder / "wide.onnx", options, count)
    return Row("The same with jobs of five rounds and a profiled pass", f"{share:.1%}", detail=detail)


def _queue(lab: Rig, model: Path, options: dict[str, Any], count: int) -> tuple[float, str]:
    """The share of the time in which a runner ran. A profiled pass counts only its load and inferences."""
    first, *rest = lab.farm.jobs.wait_all([lab.farm.submit(model, **options) for _ in range(count + 1)])
    ends_s = [max(_times_s("".join(_of_each_round(result, "conditions")))) for result in (first, rest[-1])]
    span_s = ends_s[1] - ends_s[0]
    timed = [_runner_s(text) for result in rest for text in _of_each_round(result, "conditions")]
    profiled = [_model_s(text) for result in rest for text in _of_each_round(result, "profile/records.jsonl")]
    busy_s, rounds = sum(timed) + sum(profiled), len(timed) + len(profiled)
    model_s = sum(_model_s(text) for result in rest for text in _of_each_round(result, "records.jsonl"))
    detail = (
        f"{count} jobs of {busy_s / count:.2f} s in {rounds} rounds, "
        f"{(span_s - busy_s) / rounds * 1e3:.0f} ms from one runner to the next; "
        f"loading and inference alone are {model_s / span_s:.1%}"
    )
    return busy_s / span_s, detail


def _of_each_round(result: Result, name: str) -> list[str]:
    return [Path(found.path or "").read_text() for found in result.artifacts if found.name.endswith(name)]


def _times_s(conditions: str) -> list[float]:
    """The device notes its uptime just before the runner starts, and just after it has ended."""
    return [float(line.split()[1]) for line in conditions.splitlines() if line.startswith("at ")]


def _runner_s(conditions: str) -> float:
    return max(_times_s(conditions)) - min(_times_s(conditions))


def _model_s(spool: str) -> float:
    records = map(json.loads, spool.splitlines())
    return float(sum(record.get("time_ns", 0) + sum(record.get("times_ns", [])) for record in records)) / 1e9


if __name__ == "__main__":
    sys.exit(main(run))
