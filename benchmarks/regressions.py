"""False alarms and detections of the regression finder and of the nightly procedure, on simulated data.

    python -m benchmarks.regressions [--quick]

Apache Otava and asv are measured beside it, with their default settings, if they can be imported.
"""

import operator
import sys
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from statistics import median

from benchmarks.regressions_replay import Lab, replay
from benchmarks.regressions_series import Detector, Scenario, false_alarms, steps_found
from benchmarks.rows import Row, binomial_interval, main, rate
from opfarm.analysis.regressions import find_regressions

SEED = 8_000
"""No threshold was chosen with this seed or the ones after it."""
STANDARD = Scenario("60 points, step at 40")
CORRELATED = Scenario("correlated noise (0.5)", carry_over=0.5)
VARIANTS = (
    Scenario("heavy tails", heavy_tails=True),
    Scenario("20 points, step at 12", length=20, step_at=12),
    Scenario("200 points, step at 150", length=200, step_at=150),
    Scenario("step at 10", step_at=10),
    Scenario("step at 55", step_at=55),
    CORRELATED,
)
MOST_FALSE_ALARMS = {STANDARD: 0.02, CORRELATED: 0.05}
LEAST_FOUND = {STANDARD: 0.9}
MOST_ALERTS_A_MONTH = 0.5
HALF_SHARED = Lab("reruns share half the noise", shared=0.5)
HEAVY_TAILS = Lab("heavy tails", shared=0.5, heavy_tails=True)
SPIKED_NIGHTS = Lab("1% of nights spiked, reruns too", shared=0.5, night_spike_rate=0.01)
LABS = (
    HALF_SHARED,
    Lab("independent reruns"),
    Lab("reruns share all the noise", shared=1.0),
    Lab("noise from 0.5% to 5%", shared=0.5, noise=(0.005, 0.05)),
    Lab("correlated nights (0.5)", shared=1.0, carry_over=0.5),
    HEAVY_TAILS,
    SPIKED_NIGHTS,
)
CHANGING = replace(HEAVY_TAILS, name="heavy tails, and a change every night", changes=True)
STEPPED = Lab("steps", series=201, shared=0.5, steps=(0.05, 0.10, 0.30))


def run(quick: bool) -> list[Row]:
    rows = _series_rows(quick)
    if quick:
        return [*rows, _false_alert_row(HALF_SHARED, 1, has_target=True), *_delay_rows()]
    rows += [_false_alert_row(lab, 3, has_target=True) for lab in LABS]
    rows.append(_false_alert_row(CHANGING, 3, has_target=False))
    return rows + _delay_rows()


def opfarm_steps(values: list[float]) -> list[int]:
    return [regression.index for regression in find_regressions(values)]


def otava_steps(values: list[float]) -> list[int]:
    from otava.analysis import compute_change_points  # type: ignore[import-not-found]

    changes, _ = compute_change_points(values)
    return [change.index for change in changes if change.stats.forward_rel_change() > 0]


def asv_steps(values: list[float]) -> list[int]:
    from asv.step_detect import detect_regressions, detect_steps  # type: ignore[import-not-found]

    # With no threshold: the 5% of `asv publish` would hide half of all 5% steps.
    _, _, regressions = detect_regressions(detect_steps(values))
    return [after for _, after, _, _ in regressions or ()]


PEERS: dict[str, Detector] = {"apache-otava": otava_steps, "asv": asv_steps}


def _series_rows(quick: bool) -> list[Row]:
    rows, peers = [], {}
    for package, detector in PEERS.items():
        try:
            peers[f"{package} {version(package)}"] = detector
        except PackageNotFoundError:
            rows.append(Row(package, "not measured", detail="not installed; see docs/method.md"))
    for scenario in (STANDARD,) if quick else (STANDARD, *VARIANTS):
        trials = 5000 if scenario is STANDARD and not quick else 1000
        rows += _scenario_rows(scenario, trials, peers, peer_trials=50 if quick else 200)
    return rows


def _scenario_rows(
    scenario: Scenario, trials: int, peers: dict[str, Detector], peer_trials: int
) -> list[Row]:
    rows = []
    for name, count, limit, words, meets in (
        ("False alarms", false_alarms, MOST_FALSE_ALARMS.get(scenario), "at most", operator.le),
        ("Step found", steps_found, LEAST_FOUND.get(scenario), "at least", operator.ge),
    ):
        hits = count(opfarm_steps, scenario, trials, SEED)
        detail = [f"{trials} series"]
        for peer, detector in peers.items():
            theirs = count(detector, scenario, peer_trials, SEED)
            detail.append(f"{peer}: {rate(theirs, peer_trials)} of {peer_trials}")
        row = Row(f"{name}: {scenario.name}", rate(hits, trials), detail="; ".join(detail))
        if limit is not None:
            row = replace(row, target=f"{words} {limit:.0%}", met=meets(hits / trials, limit))
        rows.append(row)
    return rows


def _false_alert_row(lab: Lab, replays: int, *, has_target: bool) -> Row:
    outcomes = [replay(lab, SEED + at) for at in range(replays)]
    alerts = [night for outcome in outcomes for night in outcome.false_alerts]
    nights = replays * lab.nights
    monthly = len(alerts) * 30 / nights
    low, high = (share * lab.series * 30 for share in binomial_interval(len(alerts), nights * lab.series))
    return Row(
        f"False alerts a month: {lab.name}",
        f"{monthly:.2f} ({low:.2f}–{high:.2f})",
        f"at most {MOST_ALERTS_A_MONTH}" if has_target else None,
        monthly <= MOST_ALERTS_A_MONTH if has_target else None,
        f"{len(alerts)} in {replays} × {lab.nights} nights of {lab.series} series, "
        f"{sum(night < 30 for night in alerts)} in a first month; "
        f"{sum(outcome.reruns for outcome in outcomes) / nights:.1f} reruns a night",
    )


def _delay_rows() -> list[Row]:
    outcome = replay(STEPPED, SEED)
    rows = []
    for step, delays in outcome.delays.items():
        found = sorted(delay for delay in delays if delay is not None)
        measured = f"median {median(found):g}, longest {found[-1]}" if found else "never"
        detail = f"reported: {rate(len(found), len(delays))}; "
        detail += f"on its first night: {rate(found.count(0), len(delays))} of {len(delays)}"
        rows.append(Row(f"Nights of delay: {step:.0%} step", measured, detail=detail))
    return [*rows, Row("Other alerts while every series steps", str(len(outcome.false_alerts)))]


if __name__ == "__main__":
    sys.exit(main(run))
