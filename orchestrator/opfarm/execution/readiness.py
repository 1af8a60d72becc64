"""Waits, up to a limit, for a device to be cool, charged and idle."""

import time

from opfarm.analysis.conditions import Sample, Sensors
from opfarm.execution.context import AttemptContext, Pause
from opfarm.execution.supervisor import Supervisor
from opfarm.settings import MAX_IDLE_LOAD, MAX_WAIT_S
from opfarm_protocol.conditions import Flag
from opfarm_protocol.spec import JobSpec

MAX_TEMPERATURE_C = 70
MIN_BATTERY_PERCENT = 20
_LIMITS_S: dict[Flag, float] = {"hot": 120, "low_battery": 120, "busy": 3}
_LOCAL_LIMIT_S = 1
"""The user's own machine is hot and busy because they are working on it."""
_AWAITED: dict[Flag, str] = {"hot": "cool down", "low_battery": "charge", "busy": "be idle"}
_IDLE_WINDOW_S = 0.1
_SURELY_IDLE_SHARE = 0.5
"""Of the limit. A runner that fills every core squeezes a load of 30% beside it to 23%."""
_POLL_S = 1
_READING_LASTS_S = 2
"""With waiting off, the device rests for a reading of its load at most this often."""


class Readiness:
    """Each limit covers the whole attempt, so a device that never gets ready delays it only once."""

    def __init__(
        self, supervisor: Supervisor, context: AttemptContext, spec: JobSpec, *, local: bool
    ) -> None:
        self._supervisor = supervisor
        self._context = context
        self._max_load = MAX_IDLE_LOAD.read()
        self._rested_at = float("-inf")
        self._load_at_rest: float | None = None
        self._max_temperature_c = spec.max_temperature_c or MAX_TEMPERATURE_C
        asked_s = MAX_WAIT_S.read() if spec.max_wait_s is None else spec.max_wait_s
        if asked_s is None and local:
            asked_s = _LOCAL_LIMIT_S
        self._limits_s = {
            cause: min(usual_s if asked_s is None else asked_s, spec.timeout_s / 8)
            for cause, usual_s in _LIMITS_S.items()
        }

    def wait(self, name: str) -> Pause:
        """It is kept in the journal, so that whoever adopts the round does not wait for it to end."""
        journal = self._context.journal
        if name not in journal.pauses:
            journal.pauses[name] = self._wait()
        return journal.pauses[name]

    def _wait(self) -> Pause:
        earlier = self._context.journal.pauses.values()
        left_s = {
            cause: limit_s - sum(pause.waited_s.get(cause, 0) for pause in earlier)
            for cause, limit_s in self._limits_s.items()
        }
        waited_s: dict[Flag, float] = {}
        pause, charging = self._survey()
        while causes := [
            cause
            for cause in pause.unmet
            if waited_s.get(cause, 0) < left_s[cause] and (charging or cause != "low_battery")
        ]:
            cause, began = causes[0], time.monotonic()
            if cause not in waited_s:
                self._context.log(f"Waiting up to {left_s[cause]:.3g} s for the device to {_AWAITED[cause]}.")
            self._context.progress(f"waiting for the device to {_AWAITED[cause]}")
            time.sleep(min(_POLL_S, left_s[cause] / 4))
            pause, charging = self._survey()
            waited_s[cause] = waited_s.get(cause, 0) + time.monotonic() - began
        return pause.model_copy(update={"waited_s": waited_s})

    def _survey(self) -> tuple[Pause, bool]:
        """The state of the device, and whether it is charging."""
        began = time.monotonic()
        survey, load = self._look()
        journal = self._context.journal
        sensors: Sensors = journal.sensors or survey.sensors()
        journal.sensors = sensors
        reading, battery = survey.reading(sensors), survey.battery()
        unmet: dict[Flag, bool] = {
            "hot": bool(reading.throttled) or (reading.temperature_c or 0) > self._max_temperature_c,
            "low_battery": battery is not None and battery.percent < MIN_BATTERY_PERCENT,
            "busy": (load or 0) > self._max_load,
        }
        pause = Pause(
            cost_s=time.monotonic() - began,
            unmet=[cause for cause, holds in unmet.items() if holds],
            battery_percent=battery.percent if battery else None,
            idle_load=load,
            screen_on=survey.screen_on(),
        )
        return pause, battery is not None and battery.charging

    def _look(self) -> tuple[Sample, float | None]:
        """A survey and the load. A device that was idle beside its last runner need not rest to show it."""
        survey = Sample(self._supervisor.call("survey", 0))
        load = survey.load_beside_last_round()
        if load is not None and load <= _SURELY_IDLE_SHARE * self._max_load:
            return survey, load
        if self._limits_s["busy"] or time.monotonic() - self._rested_at > _READING_LASTS_S:
            survey = Sample(self._supervisor.call("survey", _IDLE_WINDOW_S))
            self._rested_at, self._load_at_rest = time.monotonic(), survey.idle_load()
        return survey, self._load_at_rest
