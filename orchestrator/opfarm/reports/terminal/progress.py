"""Shows jobs' progress on stderr: their log lines, and at a terminal what each is doing now."""

from typing import Self

from rich.console import Group
from rich.live import Live

from opfarm.reports.terminal.console import console, plain
from opfarm.scheduling.waiting import Update

_LINES_AT_MOST = 10


class ProgressDisplay:
    def __init__(self, *, several: bool) -> None:
        self._several = several
        self._console = console(stderr=True)
        # Redrawn only on a change: a spinner would take time from a model that runs on this machine.
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._activities: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, update: Update) -> None:
        if update.job not in self._activities and not self._several:
            self._say(update.job, f"Job {update.job}.")
        for event in update.events:
            self._say(update.job, event.message)
        if update.activity == self._activities.setdefault(update.job, None):
            return
        self._activities[update.job] = update.activity
        if self._console.is_terminal:
            going = [
                plain(self._line(job, f"… {now}"), "cyan") for job, now in self._activities.items() if now
            ]
            self._live.update(Group(*going[:_LINES_AT_MOST]), refresh=True)
        elif update.waiting and update.activity:
            self._say(update.job, update.activity)

    def _say(self, job: str, message: str) -> None:
        self._console.print(plain(self._line(job, message), "dim"), soft_wrap=True)

    def _line(self, job: str, message: str) -> str:
        return f"{job}  {message}" if self._several else message
