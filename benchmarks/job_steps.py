"""The profile behind `overhead`: the same cached job, step by step in one thread, without Celery."""

import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from benchmarks.overhead import ITERATIONS, JOB
from benchmarks.rig import rig
from benchmarks.rows import Row, main
from opfarm.execution.connections import Connections
from opfarm.scheduling import task
from opfarm.scheduling.dispatcher import Dispatcher
from opfarm.store.database import Store
from opfarm.store.files import FileStore
from opfarm.store.tables import AttemptRow
from opfarm.transports.shell import ShellTransport
from tests import networks


class Stopwatch:
    """Each moment goes to the innermost step."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = Counter()
        self.calls: Counter[str] = Counter()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        began, inner_s = time.perf_counter(), sum(self.seconds.values())
        yield
        if threading.current_thread() is threading.main_thread():
            self.seconds[name] += time.perf_counter() - began - (sum(self.seconds.values()) - inner_s)
            self.calls[name] += 1

    @contextmanager
    def attached(self) -> Iterator[None]:
        write = Store.write

        @contextmanager
        def timed_write(store: Store) -> Iterator[Any]:
            with self.step("database transactions"), write(store) as session:
                yield session

        with ExitStack() as patches:
            patches.enter_context(mock.patch.object(Store, "write", timed_write))
            for owner, attribute, name in (
                (ShellTransport, "run", _device_step),
                (ShellTransport, "stream", _device_step),
                (FileStore, "take", lambda *_: "writing raw files to disk"),
                (task, "collate", lambda *_: "collating"),
            ):
                timed = self._timed(getattr(owner, attribute), name)
                patches.enter_context(mock.patch.object(owner, attribute, timed))
            yield

    def _timed(self, function: Callable[..., Any], name: Callable[..., str]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            with self.step(name(*arguments)):
                return function(*arguments, **options)

        return timed


def _device_step(_: ShellTransport, script: str, *__: Any) -> str:
    is_round = " play " in script
    return "the round, from opening the attempt to its files, with the runner" if is_round else "other calls"


def run(quick: bool) -> list[Row]:
    with rig() as lab:
        lab.add_sensed_board("board")
        model = networks.classifier(lab.folder / "small.onnx")
        store, connections = Store(lab.folder / "home"), Connections()
        sent: list[AttemptRow] = []
        dispatcher = Dispatcher(store, "local", sent.append)

        def one_job() -> Stopwatch:
            dispatcher.chores()
            watch = Stopwatch()
            with watch.attached(), watch.step("the client: reading the model, making inputs, the result"):
                job = lab.farm.submit(model, iterations=ITERATIONS, **JOB)
                with watch.step("the worker's other Python"):
                    dispatcher.step()
                    while sent:
                        due = sent.pop()
                        task.run_attempt(store, due.id, due.token, threading.Event(), dispatcher, connections)
                assert lab.farm.jobs.show(job).status == "succeeded"
            return watch

        watches = [one_job() for _ in range(6 if quick else 41)][1:]
        store.close()
    taken_s = {name: statistics.median(w.seconds[name] for w in watches) for name in watches[-1].seconds}
    return [
        Row(
            name,
            f"{taken_s[name] * 1e3:.0f} ms",
            detail=f"{statistics.median(w.calls[name] for w in watches):g}×",
        )
        for name in sorted(taken_s, key=lambda name: -taken_s[name])
    ]


if __name__ == "__main__":
    sys.exit(main(run))
