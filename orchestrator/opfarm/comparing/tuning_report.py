"""What `opfarm tune` found. What was not measured is null."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from opfarm.analysis.comparison.model import DEFAULT_MARGIN
from opfarm.analysis.comparison.table import SideRow
from opfarm.analysis.comparison.verdicts import verdict_of
from opfarm.comparing.tuning_search import SearchEnd, TrialRow, pooled_ratio
from opfarm.comparing.tuning_space import Settings
from opfarm_protocol.base import Message, Notice
from opfarm_protocol.options import JOB_OPTIONS, JobOptions
from opfarm_protocol.result import JobError, ModelInfo, RuntimeInfo

TuningVerdict = Literal["faster", "no_gain", "unconfirmed"]


class TriedSetting(Message):
    settings: dict[str, str | int]
    """By the keys of `--vary`. Empty for the default."""
    outcome: Literal["best", "no_better", "unconfirmed", "wrong_outputs", "failed", "emulated", "unfinished"]
    ratio: float | None = None
    """To the default. Only the finalist's is confirmed; the others are rough, from a few rounds."""
    latency_us: float | None = None
    """Only the default and the finalist have one, since medians of different jobs cannot be compared."""
    similarity: float | None = None
    """The lowest cosine of its outputs to those of the settings that it ran against."""
    jobs: list[str] = []
    error: JobError | None = None


class Tuning(Message):
    schema_version: int = Field(default=1, alias="schema")
    verdict: TuningVerdict
    """`unconfirmed`: a setting seemed faster, but noise or the budget kept fresh rounds from telling."""
    headline: str
    best: dict[str, str | int]
    """What to change, by the keys of `--vary`. Empty unless the verdict is `faster`."""
    ratio: float
    """Of `best` to the default, from the confirmation's rounds alone. It is 1 if `best` is the default."""
    ci95: tuple[float, float] | None
    flags: list[str]
    """For `opfarm run`: those that were held fixed, and `best`."""
    code: str | None
    """The same through the runtime's own interface."""
    cpus: list[int]
    """To which an app must pin itself. Empty unless a cluster was chosen."""
    model: ModelInfo
    device: str
    runtime: RuntimeInfo
    """As it ran with `best`."""
    job: str | None
    """Of the confirmation."""
    spent_s: float
    complete: bool
    """The search ended by itself, and not for its budget."""
    offered: int
    """How many combinations of settings there are."""
    tried: list[TriedSetting]
    """The default, then the others in the order in which they first ran."""
    warnings: list[Notice]


def judge(end: SearchEnd, confirmation: SideRow | None) -> tuple[TuningVerdict, str]:
    """The verdict, and a headline."""
    if not end.finalist:
        among = "no other setting" if end.complete else "none of the settings that fitted into the budget"
        return "no_gain", f"No gain: {among} was faster than the default."
    seemed = f"{' '.join(flags_of(end.finalist))} seemed faster"
    if confirmation is None or confirmation.ratio is None or confirmation.ci95 is None:
        return "unconfirmed", f"No gain was confirmed: {seemed}, but too few fresh rounds ran to tell."
    ratio, (low, high) = confirmation.ratio, confirmation.ci95
    figures = f"{ratio:.3g}× the default's time on fresh rounds (95% interval {low:.3g} to {high:.3g})"
    match verdict_of(confirmation.ci95, DEFAULT_MARGIN):
        case "faster":
            return "faster", f"Found faster settings: they take {figures}."
        case "too_noisy" if low < 1 - DEFAULT_MARGIN:
            return "unconfirmed", f"No gain was confirmed: {seemed}, but took {figures}."
    return "no_gain", f"No gain: {seemed}, but took {figures}."


def tried_settings(
    default: SideRow, measured: Sequence[tuple[TrialRow, SideRow]], end: SearchEnd, verdict: TuningVerdict
) -> list[TriedSetting]:
    rows = [row for row, _ in measured]
    first = TriedSetting(settings={}, outcome="no_better" if verdict == "faster" else "best", ratio=1)
    first.latency_us, first.jobs = default.latency_us, [default.job or ""]
    tried = [first]

    def entry(settings: Settings) -> TriedSetting:
        if all(each.settings != settings for each in tried):
            tried.append(TriedSetting(settings=dict(settings), outcome="unfinished"))
        return next(each for each in tried if each.settings == settings)

    for row, side in measured:
        trial = row.trial
        if not trial.settings:
            continue
        own = entry(trial.settings)
        own.jobs += filter(None, [side.job])
        own.similarity = own.similarity if side.similarity is None else side.similarity
        if row.fault:
            own.outcome, own.error, own.ratio = row.fault, side.error, None
        elif row.ratio:
            own.outcome = "no_better"
            own.latency_us = side.latency_us if trial.stage == "confirm" else None
            base, step = entry(trial.against).ratio, pooled_ratio(rows, trial.settings, trial.against)
            chained = base * step if base and step else None
            own.ratio = row.ratio if trial.stage == "confirm" else own.ratio or chained
    if end.finalist and verdict != "no_gain":
        entry(end.finalist).outcome = "best" if verdict == "faster" else "unconfirmed"
    return tried


def flags_of(settings: Settings) -> list[str]:
    words = []
    for key, value in settings.items():
        flag, _, name = key.partition(".")
        words += [f"--{flag}", f"{name}={value}" if name else str(value)]
    return words


def measured_flags(options: JobOptions) -> list[str]:
    """Those that change what is measured, and not just how well."""
    words = []
    for name, option in JOB_OPTIONS.items():
        value, key = getattr(options, name), option.key.replace("_", "-")
        if not option.measured or value == option.default:
            continue
        if option.domain.most_pairs:
            words += flags_of({f"{key}.{inner}": each for inner, each in value.items()})
        else:
            words += [f"--{key}"] if value is True else flags_of({key: value})
    return words
