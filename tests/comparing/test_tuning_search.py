"""The search on simulated landscapes, and what it is offered on the devices that opfarm is for."""

import math
import random
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from opfarm.analysis.comparison.table import SideRow
from opfarm.comparing.tuning_report import judge, measured_flags
from opfarm.comparing.tuning_search import PAIRS, NextTrial, SearchEnd, TrialRow, next_step
from opfarm.comparing.tuning_space import DeviceSpace, every_setting
from opfarm.runtimes.registry import RUNTIMES, runtime_named
from opfarm.runtimes.tuning import tunables_of
from opfarm.scheduling.request import RunRequest
from opfarm_protocol.facts import CpuCluster, DeviceFacts

CLUSTERS = [CpuCluster(cpus=cpus, max_frequency_khz=1 + cpus[0]) for cpus in ([0, 1, 2, 3], [4, 5, 6], [7])]
PHONE = DeviceFacts(arch="aarch64", os="android", work_dir="/w", libc="bionic", cpu_clusters=CLUSTERS)
PHONE.soc_vendor, PHONE.hexagon = "Qualcomm", "v75"
PC = DeviceFacts(arch="x86_64", os="linux", work_dir="/w", cpu_clusters=[CpuCluster(cpus=[0, 1])])


def space_of(facts=PHONE, runtime="onnxruntime", default="cpu", **held):
    return DeviceSpace(tunables_of(runtime), facts, RunRequest(Path("m"), **held), default)


SPACE = space_of()
EVERY = every_setting(SPACE)


@dataclass
class Landscape:
    """Each backend has its own effect of every choice. Some choices fail, or compute wrongly."""

    seed: int
    noise: float = 0.015
    faulty: float = 0.1
    flat: bool = False
    rows: list = field(default_factory=list)

    def draws(self, settings):
        backend = settings.get("backend")
        parts = [(key, value) for key, value in settings.items() if key not in ("threads", "cluster")]
        if cpus := [settings[key] for key in ("cluster", "threads") if key in settings]:
            parts.append(("cpus", cpus))
        return [(key, random.Random(f"{self.seed} {backend} {key} {value}")) for key, value in parts]

    def time(self, settings):
        spreads = {"backend": 0.7, "cpus": 0.35}
        logs = [draw.gauss(0, spreads.get(key, 0.06)) for key, draw in self.draws(settings)]
        return 1 if self.flat else math.exp(sum(logs))

    def fault(self, settings):
        broken = any(draw.getrandbits(200) % 100 < 100 * self.faulty for _, draw in self.draws(settings))
        return ("failed", "wrong_outputs")[self.seed % 2] if broken else None

    def search(self, budget_s=10**6):
        noise = random.Random(self.seed)
        while isinstance(step := next_step(SPACE, self.rows, budget_s), NextTrial):
            trial, pairs = step.trial, PAIRS[step.trial.stage]
            assert all(row.trial != trial for row in self.rows) and not self.fault(trial.against)
            ratio = self.time(trial.settings) / self.time(trial.against)
            ratio *= math.exp(noise.gauss(0, self.noise / math.sqrt(pairs)))
            cost_s = pairs * noise.uniform(0.7, 1.3)
            if cost_s > step.limit_s:
                self.rows.append(TrialRow(trial, step.limit_s))
            else:
                fault = self.fault(trial.settings)
                self.rows.append(TrialRow(trial, cost_s, None if fault else ratio, fault))
        return step


def test_it_comes_within_3_percent_of_the_best_in_a_third_of_the_rounds_of_trying_all():
    near = 0
    for seed in range(20):
        land = Landscape(seed)
        end = land.search()
        assert end.complete and end.finalist in EVERY and not land.fault(end.finalist)
        assert sum(2 * PAIRS[row.trial.stage] for row in land.rows) < 5 * len(EVERY) / 3
        near += land.time(end.finalist) <= 1.03 * min(land.time(s) for s in EVERY if not land.fault(s))
    assert near >= 19


@pytest.mark.parametrize("budget_s", [0, 1, 7, 20, 45])
def test_it_keeps_to_its_budget_and_saves_enough_to_confirm(budget_s):
    for seed in range(15):
        land = Landscape(seed)
        end = land.search(budget_s)
        assert sum(row.cost_s for row in land.rows) <= budget_s + 1e-9
        assert not end.complete or budget_s > 7
        if end.finalist and budget_s >= 20:
            assert (land.rows[-1].trial.stage, land.rows[-1].trial.settings) == ("confirm", end.finalist)


def test_noise_gets_one_confirmation_however_many_settings_seemed_to_win():
    for seed in range(4):
        land = Landscape(seed, noise=0.2, faulty=0, flat=True)
        end = land.search()
        confirmed = [(r.trial.settings, r.trial.against) for r in land.rows if r.trial.stage == "confirm"]
        assert confirmed == [(end.finalist, {})] * bool(end.finalist)


def test_without_a_difference_the_default_stays_and_a_loser_runs_once():
    land = Landscape(0, noise=0, faulty=0, flat=True)
    assert land.search() == SearchEnd({}, True)
    assert {row.trial.stage for row in land.rows} == {"screen"}


def test_a_finalist_whose_outputs_prove_wrong_gives_way_to_another():
    land = Landscape(3, faulty=0)
    wrong = land.search().finalist
    land.rows[-1] = TrialRow(land.rows[-1].trial, 1, None, "wrong_outputs")
    other = land.search().finalist
    assert other != wrong and land.time(other) < 1


@pytest.mark.parametrize(
    ("ratio", "ci95", "verdict"),
    [
        (0.8, (0.7, 0.9), "faster"),
        (0.99, (0.985, 0.995), "no_gain"),
        (1.05, (0.99, 1.1), "no_gain"),
        (0.9, (0.7, 1.1), "unconfirmed"),
        (0.5, None, "unconfirmed"),
    ],
)
def test_only_the_confirmations_interval_makes_a_gain(ratio, ci95, verdict):
    row = SideRow(across={}, side={}, first=False, ratio=ratio, ci95=ci95)
    assert judge(SearchEnd({"threads": 2}, True), row)[0] == verdict


def test_a_phone_offers_its_npu_and_clusters_and_a_pc_no_emulator():
    assert [start.get("backend") for start in SPACE.starts()] == [None, "qnn-htp", "qnn-gpu", "xnnpack"]
    assert {"cluster": "big", "threads": 2} in EVERY and {"threads": 8} in EVERY
    assert {"backend": "qnn-htp", "option.htp_graph_finalization_optimization_mode": "3"} in EVERY
    assert len({frozenset(each.items()) for each in EVERY}) == len(EVERY)
    assert space_of(PC).starts() == space_of(default="qnn-htp").starts() == [{}]
    assert space_of(PC).knobs({})["cpus"] == [{}, {"threads": 1}, {"threads": 2}]


def test_what_the_user_gives_is_never_searched_and_is_among_the_flags():
    options = {"graph_optimization_level": "basic", "session:session.dynamic_block_base": "2"}
    held = space_of(backend="cpu", cluster="big", options=options, hold_clocks=True, rounds=3)
    keys = {key for settings in every_setting(held) for key in settings}
    assert keys.isdisjoint(["backend", "cluster", "option.graph_optimization_level"])
    assert "option.session.dynamic_block_base" not in keys
    assert held.knobs({})["cpus"] == [{}, {"threads": 1}, {"threads": 2}]
    assert not any("threads" in settings for settings in every_setting(space_of(threads=3)))
    assert " ".join(measured_flags(held.held)) == (
        "--backend cpu --cluster big --hold-clocks --option graph_optimization_level=basic "
        "--option session:session.dynamic_block_base=2"
    )


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_runtime_offers_only_what_it_takes_from_any_user(name):
    runtime = runtime_named(name)
    for default in runtime.backends:
        space = space_of(runtime=name, default=default)
        for start in space.starts():
            backend = start.get("backend", default)
            assert backend in runtime.backends
            for key, values in space.tunables.options(backend, None, PHONE).items():
                assert key in runtime.user_options
                for value in values:
                    runtime.check_option(key, value, backend)
