"""Which cells an `include`, an `exclude` or a budget is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opfarm.errors import suggest
from opfarm.fleet.selectors import is_name, matches
from opfarm.sweeps.expansion.targets import SweepTarget
from opfarm.sweeps.file.definition import BudgetRule, CellPattern, Setting
from opfarm.sweeps.file.problems import Problems, Severity
from opfarm.sweeps.plan import Budgets


@dataclass(frozen=True)
class Subject:
    """A cell, as rules see it."""

    names: Mapping[str, str]
    target: SweepTarget | None = None
    settings: Sequence[Setting] = ()

    def fits(self, match: CellPattern) -> bool:
        values = {(each.section, each.key): each.value for each in self.settings} if match.axes else {}
        return all(
            any(self.is_named(key, word.text) for word in words) for key, words in match.names.items()
        ) and all(any(values.get(key) == each.value for each in wanted) for key, wanted in match.axes.items())

    def is_named(self, key: str, pattern: str) -> bool:
        name = self.names[key]
        if key == "backend" and "/" in pattern:
            name = f"{self.names['runtime']}/{name}"
        if _fits(name, pattern):
            return True
        if key != "device" or self.target is None:
            return False
        return all(
            _fits(each["name"], pattern) if is_name(pattern) else matches(pattern, each)
            for each in self.target.candidates
        )


def budgets_of(subject: Subject, shared: Sequence[BudgetRule], own: Sequence[BudgetRule]) -> Budgets:
    """Each limit comes from the rule with the most keys to match, and among equals from the last.

    A model's `own` rules count as naming it.
    """
    ranked = [(len(rule.match.names) + len(rule.match.axes), rule) for rule in shared]
    ranked += [(len(rule.match.names.keys() | {"model"}) + len(rule.match.axes), rule) for rule in own]
    limits: dict[str, float | None] = {}
    for _, rule in sorted(ranked, key=lambda pair: pair[0]):
        if subject.fits(rule.match):
            limits |= rule.limits.model_dump(exclude_unset=True)
    return Budgets(**limits)


def check_used(
    match: CellPattern,
    what: str,
    subjects: Sequence[Subject],
    problems: Problems,
    severity: Severity = "error",
) -> None:
    """Each of its names must match something too, or a misspelt one would hide in a list."""
    strays = [
        (key, word)
        for key, words in match.names.items()
        for word in words
        if not any(subject.is_named(key, word.text) for subject in subjects)
    ]
    for key, word in strays:
        hint = suggest(word.text, {subject.names[key] for subject in subjects})
        problems.add(
            severity, word.line, f"In this {what}, {word.text!r} matches no {key} of the sweep.", hint
        )
    if not strays and not any(subject.fits(match) for subject in subjects):
        hint = "A cell must fit all of its keys. Correct it, or remove it."
        problems.add(severity, match.line, f"This {what} matches nothing.", hint)


def _fits(name: str, pattern: str) -> bool:
    return name.lower() == pattern.lower() or fnmatchcase(name.lower(), pattern.lower())
