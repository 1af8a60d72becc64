"""The settings that one runtime offers on one device, less those that the user holds fixed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from opfarm.errors import SpecError
from opfarm.execution.pinning import cluster_cpus
from opfarm.runtimes.tuning import Tunables
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.options import JobOptions

Settings = Mapping[str, str | int]
"""By the keys of `--vary`. What it leaves out has its default."""
Knob = list[Settings]
"""Alternatives that rule each other out. The first is empty: the default."""

_FEW_THREADS = (1, 2, 4, 8, 16, 32, 64)


class SettingSpace(Protocol):
    def starts(self) -> list[Settings]:
        """The default of each backend. The first is empty: that of the default backend."""

    def knobs(self, settings: Settings) -> dict[str, Knob]:
        """What may be changed from there, by name. A knob may depend on those before it."""


def turned(space: SettingSpace, settings: Settings, name: str) -> list[Settings]:
    """The settings with each position of one knob, and without what has no effect in that position."""
    knob = space.knobs(settings)[name]
    rest = {key: value for key, value in settings.items() if not any(key in choice for choice in knob)}
    found: list[Settings] = []
    for choice in knob:
        whole = {**rest, **choice}
        live = {key for each in space.knobs(whole).values() for other in each for key in other}
        found.append({key: value for key, value in whole.items() if key in live or key == "backend"})
    return found


def every_setting(space: SettingSpace) -> list[Settings]:
    def crossed(settings: Settings, done: frozenset[str]) -> Iterator[Settings]:
        name = next((name for name in space.knobs(settings) if name not in done), None)
        if name is None:
            yield settings
        else:
            for each in turned(space, settings, name):
                yield from crossed(each, done | {name})

    return [settings for start in space.starts() for settings in crossed(start, frozenset())]


@dataclass
class DeviceSpace:
    tunables: Tunables
    facts: DeviceFacts
    held: JobOptions
    default_backend: str

    def __post_init__(self) -> None:
        self._cpu_knob = cache(self._cpu_choices)  # Each step of a search asks thousands of times.

    def starts(self) -> list[Settings]:
        others = self.tunables.other_backends(self.default_backend, self.held.bundle, self.facts)
        free = () if self.held.backend else others
        return [{}, *({"backend": backend} for backend in free if backend != self.default_backend)]

    def knobs(self, settings: Settings) -> dict[str, Knob]:
        backend = str(settings.get("backend", self.default_backend))
        cpus = self.cpus(settings)
        threads = int(settings.get("threads", 0)) or self.held.threads or len(cpus) or None
        knobs = {"cpus": self._cpu_knob(self.tunables.uses_threads(backend) and not self.held.threads)}
        for key, values in self.tunables.options(backend, threads, self.facts).items():
            if not any(given.rpartition(":")[2] == key for given in self.held.options):  # Or `session:KEY`.
                knobs[key] = [{}, *({f"option.{key}": value} for value in values)]
        return knobs

    def cpus(self, settings: Settings) -> list[int]:
        """Those that the runner is pinned to; empty if it is not."""
        cluster = settings.get("cluster", self.held.cluster)
        return [] if cluster is None else cluster_cpus(str(cluster), self.facts)

    def _cpu_choices(self, with_threads: bool) -> Knob:
        """Threads and the cluster are one knob, since the best count depends on the cores that it gets."""
        pinned = self.cpus({})
        clusters = {} if pinned else self._clusters()
        knob: Knob = [{}]
        if with_threads:
            sizes = [len(cluster.cpus) for cluster in self.facts.cpu_clusters]
            most = len(pinned) or sum(sizes) or 4
            # A pinned runner has a thread for each CPU by default. All but the slowest cores is often best.
            counts = {*_FEW_THREADS, most, *(() if pinned else (most - len(clusters.get("little", ())),))}
            knob += [{"threads": n} for n in sorted(counts) if n < most or (n == most and not pinned)]
        for name, cpus in clusters.items():
            knob.append({"cluster": name})
            if with_threads and name != "little":
                knob += [{"cluster": name, "threads": n} for n in _FEW_THREADS if n < len(cpus)]
        return knob

    def _clusters(self) -> dict[str, list[int]]:
        """Each under one name. With a single cluster, pinning changes nothing."""
        found: dict[str, list[int]] = {}
        count = len(self.facts.cpu_clusters)
        with suppress(SpecError):  # The system lets no program choose.
            for name in ("big", "prime", "little", *map(str, range(count))) if count > 1 else ():
                if (cpus := cluster_cpus(name, self.facts)) not in found.values():
                    found[name] = cpus
        return found
