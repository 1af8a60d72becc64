"""Expands a sweep file into a plan, with the model files and the fleet as they are now."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opfarm.bundles.bundle import SYSTEM
from opfarm.bundles.catalog import BundleInfo
from opfarm.errors import DeviceError, ModelError, SpecError, suggest
from opfarm.fleet.device import Device
from opfarm.store.files import FileStore
from opfarm.sweeps.expansion.combinations import combine
from opfarm.sweeps.expansion.drafts import Draft, settle
from opfarm.sweeps.expansion.model_files import Model, find_models
from opfarm.sweeps.expansion.rules import Subject, budgets_of, check_used
from opfarm.sweeps.expansion.specs import Specs
from opfarm.sweeps.expansion.targets import Fleet
from opfarm.sweeps.file.definition import DEFAULT, BudgetRule, Definition, Scope
from opfarm.sweeps.file.labels import resolve_labels
from opfarm.sweeps.file.parser import read_sweep
from opfarm.sweeps.file.problems import Problems, located
from opfarm.sweeps.plan import LONGEST_NAME, MAX_CELLS, Cell, Hole, Plan

_MODELS_NAMED = 5


@dataclass
class Expansion:
    cells: list[Cell] = field(default_factory=list)
    paths: list[Path | None] = field(default_factory=list)
    """Each cell's model file."""
    left_out: list[str] = field(default_factory=list)
    """What cannot apply, as sentences."""
    excluded: int = 0


def plan_sweep(
    path: Path,
    devices: Sequence[Device],
    bundles: Sequence[BundleInfo],
    files: FileStore,
    labels: Mapping[str, str],
    *,
    gate: bool = False,
) -> Plan:
    """Raises `SpecError` for a mistake in the file itself. A bad model or a missing device is a hole."""
    problems = Problems(str(path))
    definition = read_sweep(path, problems)
    problems.raise_fatal()
    resolved = resolve_labels(definition, labels, problems)
    expansion = expand(definition, devices, bundles, files, problems, gate=gate)
    problems.raise_fatal()
    shown = {cell.hole.message for cell in expansion.cells if cell.hole}
    unseen = [located(path.name, each) for each in problems.listed() if each.message not in shown]
    return Plan(
        name=definition.name,
        cells=expansion.cells,
        labels=resolved,
        priority=definition.priority,
        device_wait_s=definition.device_wait_s,
        notes=[*unseen, *expansion.left_out],
    )


def expand(
    definition: Definition,
    devices: Sequence[Device],
    bundles: Sequence[BundleInfo],
    files: FileStore,
    problems: Problems,
    *,
    gate: bool = False,
) -> Expansion:
    models = find_models(definition)
    included = _included(definition, models, problems)
    combinations = combine(definition, models, included, Fleet(devices, problems), problems)
    if not combinations:
        return Expansion()
    is_whole = not problems.fatal()  # What a mistake made the reader skip must not be reported as missing.
    specs, known = Specs(files), {bundle.name: bundle for bundle in bundles}
    drafts = [settle(combination, definition.folder, specs, known) for combination in combinations]
    subjects = [draft.subject() for draft in drafts]
    for match in definition.exclude:
        check_used(match, "`exclude`", subjects, problems)
    wanted = [draft for draft in drafts if not _is_excluded(draft, definition)]
    kept = [draft for draft in wanted if not draft.left_out]
    _check_budgets(definition, kept, problems, gate=gate)
    if is_whole:
        _check_options(drafts, problems)
    _check_bundles(kept, [*known, SYSTEM, DEFAULT], problems)
    excluded = _count_cells(drafts) - _count_cells(kept)
    expansion = Expansion(left_out=_left_out(wanted), excluded=excluded)
    for names, draft in sorted(_by_name(kept).items()):
        if len(longest := max(names, key=len)) > LONGEST_NAME:
            message = f"A history cannot be named {longest[:40]}…"
            problems.add("fatal", draft.line, message, f"Shorten it to {LONGEST_NAME} characters.")
            continue
        expansion.cells.append(_cell(draft, names[2], definition, specs, problems))
        expansion.paths.append(draft.path)
    if is_whole and not kept:
        hint = " ".join(expansion.left_out) or "`exclude` matches every combination."
        problems.add("fatal", definition.models[0].line, "The sweep has nothing to run.", hint)
    return expansion


def _included(
    definition: Definition, models: Sequence[Model], problems: Problems
) -> list[tuple[Model, Scope]]:
    subjects = [Subject({"model": model.name}) for model in models]
    included: list[tuple[Model, Scope]] = []
    for inclusion in definition.include:
        if len(models) + len(included) <= MAX_CELLS:
            check_used(inclusion.models, "`include`", subjects, problems)
            fitting = [m for m, each in zip(models, subjects, strict=True) if each.fits(inclusion.models)]
            included += [(model, inclusion.scope) for model in fitting]
    return included


def _is_excluded(draft: Draft, definition: Definition) -> bool:
    return not draft.asked.included and any(map(draft.subject().fits, definition.exclude))


def _count_cells(drafts: Sequence[Draft]) -> int:
    return len({draft.name(with_bundle=True) for draft in drafts if not draft.left_out})


def _check_budgets(
    definition: Definition, drafts: Sequence[Draft], problems: Problems, *, gate: bool
) -> None:
    """A night goes on without a budget whose model has gone, but a gate must not pass without it."""
    cells = [(draft, draft.subject()) for draft in drafts]
    ruled = [(rule, cells) for rule in definition.budgets]
    for entry in definition.models:
        own = [(draft, subject) for draft, subject in cells if draft.asked.model.entry is entry]
        ruled += [(rule, own) for rule in entry.budgets]
    for rule, own in (pair for pair in ruled if pair[1]):
        check_used(rule.match, "budget", [s for _, s in own], problems, "fatal" if gate else "error")
        if fitting := [draft for draft, subject in own if subject.fits(rule.match)]:
            _check_applies(rule, fitting, problems, gate=gate)


def _check_applies(rule: BudgetRule, drafts: Sequence[Draft], problems: Problems, *, gate: bool) -> None:
    for metric in rule.limits.known():
        budget, line = f"The budget for {metric.budget_key}", rule.match.line
        if not any(metric in draft.applicable(rule.limits, gate=True).known() for draft in drafts):
            message = (
                f"{budget} applies to no cell: on the CPU, there is nothing to compare the outputs with."
            )
            hint = (
                "Give the model a `reference`, or use `similarity` to hold a gate to its baseline's outputs."
            )
            problems.add("fatal" if gate else "error", line, message, hint)
        elif not any(metric in draft.applicable(rule.limits, gate=gate).known() for draft in drafts):
            message = f"{budget} applies only in a gate, since its cells run on the CPU with no `reference`."
            problems.add("warning", line, message)


def _check_options(drafts: Sequence[Draft], problems: Problems) -> None:
    """An option goes to the backends that take it, so one that none takes would do nothing, unseen."""
    taken = {each for draft in drafts if not draft.left_out for each in draft.settings}
    for draft in drafts:
        for each in draft.asked.settings:
            if each not in taken and not (draft.left_out or draft.error):
                hint = "Add the backend that it is for, or remove it."
                problems.add("error", each.line, f"No backend here takes the option {each.key}.", hint)


def _check_bundles(drafts: Sequence[Draft], names: Sequence[str], problems: Problems) -> None:
    for word in {draft.asked.bundle for draft in drafts}:
        if word and word.text not in names:
            problems.add("error", word.line, f"There is no bundle {word.text!r}.", suggest(word.text, names))


def _left_out(drafts: Sequence[Draft]) -> list[str]:
    models: dict[str, set[str]] = defaultdict(set)
    for draft in drafts:
        if draft.left_out:
            models[draft.left_out].add(draft.asked.model.name)
    sentences = []
    for reason, names in sorted(models.items()):
        more = f" and {len(names) - _MODELS_NAMED} more" if len(names) > _MODELS_NAMED else ""
        sentences.append(f"Left out for {', '.join(sorted(names)[:_MODELS_NAMED])}{more}: {reason}.")
    return sentences


def _by_name(drafts: Sequence[Draft]) -> dict[tuple[str, str, str], Draft]:
    """Of two drafts with one name, an included one replaces the other."""
    bundles = Counter(key for key, _ in {(draft.name(), draft.bundle) for draft in drafts})
    named: dict[tuple[str, str, str], Draft] = {}
    for draft in drafts:
        key = draft.name(with_bundle=bundles[draft.name()] > 1)
        other = named.get(key)
        if other and other.asked.model is not draft.asked.model and not _are_alike(other, draft):
            draft.error = SpecError(
                f"Two models are named {key[0]}: on line {other.line} and on line {draft.line}.",
                "List each with a `name` of its own.",
            )
        named[key] = draft
    return named


def _are_alike(one: Draft, other: Draft) -> bool:
    def said(draft: Draft) -> tuple[object, ...]:
        scope, budgets = draft.asked.scope, draft.asked.model.entry.budgets
        return draft.path, draft.values("run"), scope.inputs, scope.reference, scope.samples, budgets

    return not one.error and said(one) == said(other)


def _cell(draft: Draft, configuration: str, definition: Definition, specs: Specs, problems: Problems) -> Cell:
    model, target = draft.asked.model, draft.asked.target
    spec, hole, error = None, target.hole, draft.error
    if draft.path and not error:
        try:
            spec = specs.build(draft.request(draft.path))
        except (ModelError, SpecError) as failure:
            error = failure
    if error and not (hole and isinstance(error, DeviceError)):
        problems.add("error", draft.line, error.message, error.hint)
        kind = "device" if isinstance(error, DeviceError) else "model"
        hole = hole or Hole.model_validate({"kind": kind, "message": error.message, "hint": error.hint})
    return Cell(
        model=model.name,
        device=target.name,
        configuration=configuration,
        spec=None if hole else spec,
        hole=hole,
        budgets=budgets_of(draft.subject(), definition.budgets, model.entry.budgets),
    )
