"""Which settings to measure next. It is a pure function of the rows that have been measured so far.

The search turns one knob at a time. Every trial is interleaved with the best settings up to then, so no
decision compares times from two different moments. Each call replays the search from its start, and stops
at the first trial that has no row yet.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from opfarm.analysis.latency import MIN_ROUNDS_FOR_INTERVAL
from opfarm.comparing.tuning_space import Settings, SettingSpace, turned

Stage = Literal["screen", "refine", "confirm"]
Fault = Literal["failed", "wrong_outputs", "emulated"]

PAIRS: dict[Stage, int] = {"screen": 2, "refine": 4, "confirm": 6}
"""Of rounds. Time is kept for so many in the confirmation, which stops by a comparison's own rule."""
_CLEAR = 1.15
"""A screening settles a difference of this factor."""
_WORTHWHILE = 0.985
"""A smaller gain is more likely noise than worth a flag."""
_HOPELESS = 4
"""A backend that starts this many times slower than another is not tuned."""
_UPSET = 0.9
"""After a gain of this much, the knobs that were set before it get a second look."""


@dataclass(frozen=True)
class Trial:
    stage: Stage
    settings: Settings
    against: Settings

    def __hash__(self) -> int:
        return hash((self.stage, frozenset(self.settings.items()), frozenset(self.against.items())))


@dataclass(frozen=True)
class TrialRow:
    trial: Trial
    cost_s: float
    ratio: float | None = None
    """None if either side did not finish."""
    fault: Fault | None = None
    """Of the trial's own settings, which it rules out."""


@dataclass(frozen=True)
class NextTrial:
    trial: Trial
    limit_s: float
    """The budget holds if it is stopped after this long."""
    pair_s: float
    """What a pair of its rounds is expected to take; 0 if nothing tells yet."""


@dataclass(frozen=True)
class SearchEnd:
    finalist: Settings
    """Empty if nothing seemed to beat the default."""
    complete: bool
    """The budget left nothing out."""


def next_step(space: SettingSpace, rows: Sequence[TrialRow], budget_s: float) -> NextTrial | SearchEnd:
    replay = _Replay(space, rows, budget_s)
    try:
        # There is one confirmation. Were a disappointing one followed by others, one would pass by luck.
        judged = next((row for row in rows if row.trial.stage == "confirm" and not row.fault), None)
        replay.closed = judged is not None
        finalist = replay.search()
        if judged:
            return SearchEnd(judged.trial.settings, replay.complete)
        if finalist:
            replay.ratio(Trial("confirm", finalist, {}))
    except _Unmeasured as wanted:
        return wanted.step
    return SearchEnd(finalist, replay.complete)


def pooled_ratio(rows: Sequence[TrialRow], settings: Settings, against: Settings) -> float | None:
    """Over the search's trials of these two, weighted by their pairs."""
    logs = [
        math.log(row.ratio)
        for row in rows
        if row.trial.settings == settings and row.trial.against == against
        if row.ratio and row.trial.stage != "confirm"
        for _ in range(PAIRS[row.trial.stage])
    ]
    return math.exp(sum(logs) / len(logs)) if logs else None


class _Unmeasured(Exception):
    def __init__(self, step: NextTrial) -> None:
        self.step = step


class _Replay:
    def __init__(self, space: SettingSpace, rows: Sequence[TrialRow], budget_s: float) -> None:
        self._space, self._rows, self._budget_s = space, rows, budget_s
        self._ruled_out = [row.trial.settings for row in rows if row.fault]
        self._by_trial = {row.trial: row for row in rows}
        self.closed = False
        self.complete = True

    def search(self) -> Settings:
        """Each backend is tuned by itself, the most promising first, and then meets the best so far."""
        default, *others = self._space.starts()
        starts = sorted([(1.0, default), *self._screen(default, others)], key=lambda start: start[0])
        first, *rest = (start for ratio, start in starts if ratio < starts[0][0] * _HOPELESS)
        best = self._climb(first)
        for start in rest:
            best, _ = self._contest(best, [self._climb(start)])
        return best

    def ratio(self, trial: Trial) -> float | None:
        if row := self._by_trial.get(trial):
            self.complete &= row.ratio is not None or row.fault is not None
            return row.ratio
        pair_s = self._pair_s(trial)
        left_s = self._budget_s - sum(row.cost_s for row in self._rows)
        needed_s = PAIRS[trial.stage] * pair_s
        if trial.stage == "confirm":
            needed_s = MIN_ROUNDS_FOR_INTERVAL * pair_s
        else:  # Keep time for the confirmation. Within a third of the budget if that still gives an interval.
            least_s = (MIN_ROUNDS_FOR_INTERVAL + 1) * pair_s
            left_s -= min(PAIRS["confirm"] * pair_s or math.inf, max(self._budget_s / 3, least_s))
        if left_s > needed_s and not self.closed:
            raise _Unmeasured(NextTrial(trial, left_s, pair_s))
        self.complete = False
        return None

    def _climb(self, best: Settings) -> Settings:
        level = 1.0
        set_at: dict[str, float] = {}
        faulty: list[Settings] = []
        for _ in range(2):
            seen: set[str] = set()
            while name := next((name for name in self._space.knobs(best) if name not in seen), None):
                seen.add(name)
                if level < set_at.get(name, math.inf) * _UPSET:
                    choices = zip(self._space.knobs(best)[name], turned(self._space, best, name), strict=True)
                    rivals = [(choice, rival) for choice, rival in choices if choice not in faulty]
                    faulty += [choice for choice, rival in rivals if choice and rival in self._ruled_out]
                    best, gain = self._contest(best, [rival for _, rival in rivals])
                    level *= gain
                    set_at[name] = level
        return best

    def _contest(self, best: Settings, rivals: Sequence[Settings]) -> tuple[Settings, float]:
        """The winner, and its ratio to `best`."""
        screened = self._screen(best, rivals)
        lead = min((ratio for ratio, _ in screened), default=1)
        hopeful = [rival for ratio, rival in screened if ratio < min(1, lead * _CLEAR)]
        if len(hopeful) > 1 or lead * _CLEAR > 1:
            for rival in hopeful:
                self.ratio(Trial("refine", rival, best))
        ratios = [(rival, pooled_ratio(self._rows, rival, best) or 1) for rival in hopeful]
        winner = min(ratios, key=lambda each: each[1], default=(best, 1.0))
        return winner if winner[1] < _WORTHWHILE else (best, 1.0)

    def _screen(self, best: Settings, rivals: Sequence[Settings]) -> list[tuple[float, Settings]]:
        fit = (rival for rival in rivals if rival != best and rival not in self._ruled_out)
        return [(ratio, rival) for rival in fit if (ratio := self.ratio(Trial("screen", rival, best)))]

    def _pair_s(self, trial: Trial) -> float:
        timed = [row for row in self._rows if row.ratio and row.trial.stage != "confirm"]
        own = [row for row in timed if row.trial.settings == trial.settings]
        return median([row.cost_s / PAIRS[row.trial.stage] for row in own or timed] or [0.0])
