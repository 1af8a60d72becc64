"""Waits, up to a limit, for a device to be cool, charged and idle.

The device checks the host's limits as it launches a round. The host looks only if one may be broken.
"""

import math
import time

from opfarm import startup_load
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
_SURELY_IDLE_SHARE = 0.5
"""Of the limit. A runner that fills every core squeezes a load of 30% beside it to 23%."""
_POLL_S = 1
_UNLIMITED = 2 * 10**9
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
        self._is_local = local
        self._has_surveyed = False
        self._max_temperature_c = spec.max_temperature_c or MAX_TEMPERATURE_C
        asked_s = MAX_WAIT_S.read() if spec.max_wait_s is None else spec.max_wait_s
        if asked_s is None and local:
            asked_s = _LOCAL_LIMIT_S
        self._limits_s = {
            cause: min(usual_s if asked_s is None else asked_s, spec.timeout_s / 8)
            for cause, usual_s in _LIMITS_S.items()
        }

    def check(self) -> str:
        """The words for the device's `check_readiness`. What is no longer waited for has no limit."""
        sensors = self._context.journal.sensors or Sensors()
        hal = [("thermal-status", 0, 0), ("hal-celsius", 0, math.floor(self._max_temperature_c) - 1)]
        limits: dict[Flag, list[tuple[str, int, int]]] = {
            "hot": [
                *((zone, -_UNLIMITED, int(1000 * self._max_temperature_c)) for zone in sensors.zones),
                *((cooler, 0, 0) for cooler in sensors.coolers),
                *((f"{p.folder}/scaling_max_freq", p.ceiling_khz or 0, _UNLIMITED) for p in sensors.policies),
                *(hal if sensors.thermal_service else []),
            ],
            "low_battery": [(sensors.battery, MIN_BATTERY_PERCENT, _UNLIMITED)] if sensors.battery else [],
            "busy": [("load", 0, int(100 * self._max_load))],
        }
        awaited = [limit for cause, left_s in self._left_s().items() if left_s > 0 for limit in limits[cause]]
        return " ".join(str(word) for words in (self._load_terms(), *awaited) for word in words)

    def note(self, name: str, survey: str) -> None:
        """What the device found as it launched the round."""
        journal = self._context.journal
        if name not in journal.pauses:
            journal.pauses[name] = self._judge(Sample(survey))[0] if survey else Pause()

    def wait(self, name: str) -> Pause:
        """It is kept in the journal, so that whoever adopts the round does not wait for it to end."""
        journal = self._context.journal
        if name not in journal.pauses:
            journal.pauses[name] = self._wait()
        return journal.pauses[name]

    def _left_s(self) -> dict[Flag, float]:
        earlier = self._context.journal.pauses.values()
        return {
            cause: limit_s - sum(pause.waited_s.get(cause, 0) for pause in earlier)
            for cause, limit_s in self._limits_s.items()
        }

    def _load_terms(self) -> tuple[int, int]:
        """The percentage beside a runner that proves a device idle, and the centiseconds a rest lasts."""
        lasts_s = 0 if self._limits_s["busy"] else _READING_LASTS_S
        return int(100 * _SURELY_IDLE_SHARE * self._max_load), 100 * lasts_s

    def _wait(self) -> Pause:
        left_s = self._left_s()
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
        began = time.monotonic()
        load = startup_load.take() if self._is_local else None
        was_idle = load is not None and load <= _SURELY_IDLE_SHARE * self._max_load
        survey = self._supervisor.call("survey", *(() if was_idle else self._load_terms()))
        pause, charging = self._judge(Sample(survey))
        if was_idle:
            pause.idle_load = load
        return pause.model_copy(update={"cost_s": time.monotonic() - began}), charging

    def _judge(self, survey: Sample) -> tuple[Pause, bool]:
        """The state of the device, and whether it is charging."""
        journal = self._context.journal
        if journal.sensors is None or not (journal.pauses or self._has_surveyed):
            journal.sensors = survey.sensors()  # Any that were there are the last job's, with its ceilings.
        self._has_surveyed = True
        reading, battery, load = survey.reading(journal.sensors), survey.battery(), survey.idle_load()
        unmet: dict[Flag, bool] = {
            "hot": bool(reading.throttled) or (reading.temperature_c or 0) > self._max_temperature_c,
            "low_battery": battery is not None and battery.percent < MIN_BATTERY_PERCENT,
            "busy": (load or 0) > self._max_load,
        }
        pause = Pause(
            unmet=[cause for cause, holds in unmet.items() if holds],
            battery_percent=battery.percent if battery else None,
            idle_load=load,
            screen_on=survey.screen_on(),
        )
        return pause, battery is not None and battery.charging
