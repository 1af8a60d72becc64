"""`farm.schedules`: what `opfarm sweep schedule` does."""

import builtins
from collections.abc import Mapping
from pathlib import Path

from opfarm.api.links import Link
from opfarm.api.operations import schedules as operations
from opfarm.api.options import PathLike, as_text
from opfarm.scheduling.queue import current_user
from opfarm.sweeps.schedules.registry import NewSchedule, Schedule, add_schedule


class Schedules:
    def __init__(self, link: Link) -> None:
        self._link = link

    def add(
        self,
        path: PathLike,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        grace_s: float | None = None,
        labels: Mapping[str, str] = {},
    ) -> Schedule:
        """Run a sweep file, which the orchestrator reads afresh at each slot, or change when it runs.

        What is not given comes from the file's `schedule`; else the zone is UTC and the grace six hours.
        """
        from opfarm.api.vetting import check_labels

        check_labels(as_text(labels))
        store = self._link.own_store("Scheduling a sweep file")
        # Links stay unresolved: `current` may point to another release tomorrow.
        new = NewSchedule(Path(path).expanduser().absolute(), cron, timezone, grace_s, labels)
        return add_schedule(store, new, current_user())

    def list(self) -> builtins.list[Schedule]:
        """Each with its next slot, and what became of the latest ones."""
        return self._link.collect(operations.list_schedules)

    def remove(self, name: str) -> Schedule:
        """A sweep that it started runs on."""
        return self._link.call(operations.remove_schedule, name)
