"""What `opfarm tune` prints, as it goes and at its end."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from rich.console import Group, RenderableType

from opfarm.analysis.ceilings import name_cpus
from opfarm.comparing.tuning_report import TriedSetting, Tuning, flags_of
from opfarm.reports.terminal.console import joined, plain, prose, remark, table
from opfarm.reports.terminal.progress import ProgressDisplay
from opfarm.scheduling.waiting import Update
from opfarm.units import format_us

_STYLES = {"faster": "bold green", "no_gain": "bold", "unconfirmed": "bold yellow"}
_OUTCOMES = {
    "best": "best",
    "no_better": "",
    "unconfirmed": "not confirmed",
    "wrong_outputs": "WRONG outputs",
    "failed": "failed",
    "emulated": "emulated",
    "unfinished": "did not finish",
}


class TuningProgress(ProgressDisplay):
    """The first job's log, which tells of downloads, and then one line for each trial."""

    _first: str | None = None

    def show(self, update: Update) -> None:
        self._first = self._first or update.job
        if update.job != self._first:
            self._activities.setdefault(update.job, None)
            update = replace(update, events=())
        super().show(update)

    def show_trial(self, tried: TriedSetting) -> None:
        self._say("", f"Tried {_name(tried)}: {_outcome(tried) or _ratio(tried)}")


def render_tuning(made: Tuning) -> RenderableType:
    return Group(render_search(made), *map(plain, lines_to_paste(made)))


def render_search(made: Tuning) -> RenderableType:
    return Group(*_parts(made))


def lines_to_paste(made: Tuning) -> list[str]:
    """A terminal gets them as they are, since a line that was wrapped would no longer work."""
    if not made.best:
        return []
    pinning = [f"Pin the app to {name_cpus(made.cpus)} before it loads the model."] if made.cpus else []
    app = [*(made.code or "").splitlines(), *pinning]
    return ["", "Flags", shlex.join(made.flags), *(["", "In your app", *app] if app else [])]


def _parts(made: Tuning) -> Iterator[RenderableType]:
    yield prose(plain(made.headline, _STYLES[made.verdict]))
    count = f"tried {len(made.tried)} of {made.offered} settings in {made.spent_s:.0f} s"
    confirmed = made.job and f"confirmation: job {made.job}"
    yield plain(joined(made.model.name, f"on {made.device}", count, confirmed), "dim")
    yield ""
    ranked = sorted(made.tried, key=lambda each: (each.outcome != "best", each.ratio or float("inf")))
    rows = [
        (_name(each), (each.latency_us and format_us(each.latency_us)) or None, _ratio(each), _outcome(each))
        for each in ranked
    ]
    yield table(("settings", ">median", ">to default", "outcome"), rows)
    for each in made.tried:
        if each.error:
            yield remark(_name(each), "dim", each.error.message)
    if made.warnings:
        yield ""
    for notice in made.warnings:
        yield remark("Warning", "yellow", notice.message)


def _name(tried: TriedSetting) -> str:
    return shlex.join(flags_of(tried.settings)) or "the default"


def _ratio(tried: TriedSetting) -> str:
    rough = "" if tried.latency_us else "≈"  # Only the confirmation's two sides have a median.
    return f"{rough}{tried.ratio:.2f}×" if tried.ratio else ""


def _outcome(tried: TriedSetting) -> str:
    wrong = tried.outcome == "wrong_outputs" and tried.similarity is not None
    return _OUTCOMES[tried.outcome] + (f" (cosine {tried.similarity:.3f})" if wrong else "")
