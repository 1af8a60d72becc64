"""Reads what `conditions.sh` prints. It is device output, so whatever is odd in it counts as unknown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from opfarm.analysis.ceilings import is_lower
from opfarm_protocol.base import Message
from opfarm_protocol.conditions import ClockCeiling, Reading

THERMAL_SERVICE = "thermalservice"
_ZONE = r"/sys/class/thermal/thermal_zone[0-9]{1,4}"
_COOLER = r"/sys/class/thermal/cooling_device[0-9]{1,4}"
_POLICY = r"/sys/devices/system/cpu/cpufreq/policy[0-9]{1,4}"
_SUPPLY = r"/sys/class/power_supply/[^/*?\[]+"
_ON_CHIP = re.compile(
    r"cpu|gpu|soc|npu|nsp|dsp|tpu|hvx|qmx|ddr|pkg|core|big|little|tsens|acpitz", re.IGNORECASE
)
# Qualcomm lists constant thresholds (cpu-hw-trip-0), the battery's state of charge (soc, socd) and levels of
# current among the zones.
_NO_TEMPERATURE = re.compile(r"trip|^socd?$|bcl|[iv]bat", re.IGNORECASE)
# Fans, backlights and chargers are cooling devices too, but slow nothing down.
_SLOWS_DOWN = re.compile(
    r"(?!.*fan).*(cpu|gpu|kgsl|devfreq|dsp|npu|nsp|tpu|processor|powerclamp|thermal-pause)", re.IGNORECASE
)
_HAL_ON_CHIP = {"0": "CPU", "1": "GPU", "9": "NPU"}
_HAL_TEMPERATURE = re.compile(
    r"Temperature\{mValue=([0-9]{1,3}(?:\.[0-9]{1,20})?), mType=([0-9]+),(?: mName=([^,}]*))?"
)
_HAL_CHARGING = 2
_PLAUSIBLE_C = (1, 150)
_MOST_OF_A_KIND = 512
"""The sources travel as one argument, which Linux limits. The largest phones have about 140 zones."""


class Policy(Message):
    folder: str
    cpus: list[int]
    ceiling_khz: int | None
    """A top clock below this one is throttling."""
    max_khz: int | None = None


class Sensors(Message):
    """What is worth sampling on a device, found by its first survey."""

    zones: list[str] = []
    coolers: list[str] = []
    policies: list[Policy] = []
    thermal_service: bool = False
    battery: str | None = None
    """The file that holds its charge, or the name of Android's service."""

    def sources(self) -> list[str]:
        clocks = [f"{p.folder}/scaling_{which}_freq" for p in self.policies for which in ("cur", "max")]
        return [*self.zones, *self.coolers, *clocks, *[THERMAL_SERVICE] * self.thermal_service]

    def on_cpus(self, cpus: Sequence[int] | None) -> "Sensors":
        policies = [p for p in self.policies if cpus is None or set(p.cpus) & set(cpus)]
        return self.model_copy(update={"policies": policies})


@dataclass(frozen=True)
class Battery:
    percent: float
    charging: bool
    source: str = field(default="battery", compare=False)


class Sample:
    """One sample, or one survey."""

    def __init__(self, text: str) -> None:
        head, *services = re.split(r"^service (\w+)$", text, flags=re.MULTILINE)
        self._services = dict(zip(services[::2], services[1::2], strict=True))
        self._files: dict[str, str] = dict(re.findall(r"^file (\S+) (.*)$", head, re.MULTILINE))
        uptime = re.match(r"at ([0-9]{1,12}(\.[0-9]{1,9})?)$", head, re.MULTILINE)
        self.uptime_s = float(uptime[1]) if uptime else None
        self._load = re.search("^load (100|[0-9]{1,2})$", head, re.MULTILINE)

    def sensors(self) -> Sensors:
        zones = [f"{f}/temp" for f in self._folders(_ZONE, "temp") if _measures_chip(self._type(f))]
        coolers = [f for f in self._folders(_COOLER, "cur_state") if _SLOWS_DOWN.match(self._type(f))]
        policies = [
            Policy(
                folder=folder,
                cpus=re.findall(r"[0-9]{1,4}", self._files[f"{folder}/related_cpus"]),
                ceiling_khz=self._number(f"{folder}/scaling_max_freq"),
                max_khz=self._number(f"{folder}/cpuinfo_max_freq"),
            )
            for folder in self._folders(_POLICY, "related_cpus")
        ]
        return Sensors(
            zones=zones[:_MOST_OF_A_KIND],
            coolers=[f"{folder}/cur_state" for folder in coolers[:_MOST_OF_A_KIND]],
            policies=policies[:_MOST_OF_A_KIND],
            thermal_service=bool(self._hal()),
            battery=battery.source if (battery := self.battery()) else None,
        )

    def reading(self, sensors: Sensors) -> Reading:
        """`time_s` is the device's uptime."""
        clocks = (self._number(f"{policy.folder}/scaling_cur_freq") for policy in sensors.policies)
        capped = any(self._capped(policy) for policy in sensors.policies)
        states = [state for path in sensors.coolers if (state := self._number(path)) is not None]
        states += map(int, re.findall(r"^Thermal Status: ([0-6])\s*$", self._hal(), re.MULTILINE))
        low, high = _PLAUSIBLE_C
        return Reading(
            time_s=self.uptime_s,
            temperature_c=max((c for c in self._temperatures_c(sensors) if low <= c <= high), default=None),
            clock_khz=max(filter(None, clocks), default=None),
            throttled=True if capped else any(states) if states else None,
        )

    def ceiling_khz(self, policy: Policy) -> int | None:
        return self._number(f"{policy.folder}/scaling_max_freq")

    def screen_on(self) -> bool | None:
        return {"true": True, "false": False}.get(self._services.get("deviceidle", "").strip())

    def battery(self) -> Battery | None:
        dump = self._services.get("battery", "")
        told = dict(re.findall(r"^\s*(level|scale|status): ([0-9]{1,9})\s*$", dump, re.MULTILINE))
        level, scale = int(told.get("level", -1)), int(told.get("scale", 100))
        if "present: false" not in dump and scale and 0 <= level <= scale:
            return Battery(100 * level / scale, int(told.get("status", 0)) == _HAL_CHARGING)
        for folder in self._folders(_SUPPLY, "capacity"):
            percent = self._number(f"{folder}/capacity")
            # A scope of Device is a mouse's or a keyboard's.
            foreign = self._files.get(f"{folder}/scope") == "Device" or self._number(f"{folder}/present") == 0
            if self._type(folder) == "Battery" and not foreign and percent is not None and percent <= 100:
                return Battery(
                    percent, self._files.get(f"{folder}/status") == "Charging", f"{folder}/capacity"
                )
        return None

    def idle_load(self) -> float | None:
        return int(self._load[1]) / 100 if self._load else None

    def _temperatures_c(self, sensors: Sensors) -> Iterator[float]:
        yield from (milli / 1000 for zone in sensors.zones if (milli := self._number(zone)))
        # The cached section before this one can be hours old.
        current = self._hal().partition("Current temperatures from HAL:")[2]
        for value, kind, name in _HAL_TEMPERATURE.findall(current):
            if kind in _HAL_ON_CHIP and not ("trip" in name or name == "socd"):
                yield float(value)

    def _hal(self) -> str:
        """With no HAL behind it, the service reports a status of 0 however hot the phone is."""
        dump = self._services.get(THERMAL_SERVICE, "")
        return dump if "HAL Ready: true" in dump else ""

    def _capped(self, policy: Policy) -> bool:
        ceiling_khz = self.ceiling_khz(policy)
        return bool(ceiling_khz and policy.ceiling_khz and ceiling_khz < policy.ceiling_khz)

    def _folders(self, pattern: str, file: str) -> list[str]:
        return [found[1] for path in self._files if (found := re.fullmatch(f"({pattern})/{file}", path))]

    def _type(self, folder: str) -> str:
        return self._files.get(f"{folder}/type", "")[:100]

    def _number(self, path: str) -> int | None:
        text = self._files.get(path, "")
        return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else None


def _measures_chip(zone_type: str) -> bool:
    return bool(_ON_CHIP.search(zone_type)) and not _NO_TEMPERATURE.search(zone_type)


@dataclass(frozen=True)
class RoundConditions:
    """The conditions during one round."""

    readings: list[Reading]
    clocks_held: Literal["cpufreq", "fixed-performance"] | None
    ceilings_khz: dict[str, list[int | None]]
    """By policy, in each sample."""


def read_trace(text: str, sensors: Sensors, cpus: Sequence[int] | None = None) -> RoundConditions:
    """The readings are of the policies of `cpus`."""
    head, *texts = re.split(r"^(?=at )", text, flags=re.MULTILINE)
    samples, used = list(map(Sample, texts)), sensors.on_cpus(cpus)
    fixed = "held fixed-performance" in head
    if fixed and samples:  # That mode moves the ceilings on purpose, so they are taken again.
        held = [p.model_copy(update={"ceiling_khz": samples[0].ceiling_khz(p)}) for p in used.policies]
        used = used.model_copy(update={"policies": held})
    readings = [sample.reading(used) for sample in samples]
    return RoundConditions(
        [r for r in readings if (r.temperature_c, r.clock_khz, r.throttled) != (None, None, None)],
        "fixed-performance" if fixed else "cpufreq" if "held cpufreq" in head else None,
        {policy.folder: [sample.ceiling_khz(policy) for sample in samples] for policy in sensors.policies},
    )


def ceilings_of(traces: Sequence[RoundConditions], sensors: Sensors) -> list[ClockCeiling]:
    """The ceilings under which these rounds ran."""
    fixed = any(trace.clocks_held == "fixed-performance" for trace in traces)
    found = []
    for policy in sensors.policies:
        seen = [khz for trace in traces for khz in trace.ceilings_khz.get(policy.folder, ()) if khz]
        if not seen:
            continue
        ceiling_khz = median_low(seen)
        # What held clocks gave up on purpose is no cap.
        allowed_khz = max(ceiling_khz, policy.ceiling_khz or 0) if fixed else ceiling_khz
        found.append(
            ClockCeiling(
                cpus=policy.cpus,
                ceiling_khz=ceiling_khz,
                max_khz=policy.max_khz,
                capped=is_lower(allowed_khz, policy.max_khz or 0),
            )
        )
    return sorted(found, key=lambda ceiling: ceiling.cpus)


def merge_readings(readings: Sequence[Reading]) -> Reading:
    """The last time, the highest temperature, the median clock, and any throttling."""
    clocks = sorted(r.clock_khz for r in readings if r.clock_khz)
    return Reading(
        time_s=readings[-1].time_s if readings else None,
        temperature_c=max((r.temperature_c for r in readings if r.temperature_c), default=None),
        clock_khz=clocks[len(clocks) // 2] if clocks else None,
        throttled=max((r.throttled for r in readings if r.throttled is not None), default=None),
    )


def as_series(readings: Sequence[Reading], most: int) -> list[Reading]:
    """Timed from the first, and merged down to `most` points."""
    timed = [(r.time_s, r) for r in readings if r.time_s is not None]
    series = [r.model_copy(update={"time_s": round(time_s - timed[0][0], 2)}) for time_s, r in timed]
    step = max(1, -(-len(series) // most))
    return [merge_readings(series[start : start + step]) for start in range(0, len(series), step)]
