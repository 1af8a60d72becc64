"""A checked sweep file at the terminal. Its problems come last, where the eye is."""

from rich.console import Group, RenderableType

from opfarm.reports.console import Cell, Phrases, joined, plain, table
from opfarm.reports.text import counted
from opfarm.sweeps.expansion.checking import CheckedCell, SweepCheck
from opfarm.sweeps.file.problems import Problem
from opfarm.sweeps.plan import Budgets
from opfarm.units import format_metric


def render_check(check: SweepCheck) -> RenderableType:
    parts: list[RenderableType] = []
    if check.cells:
        headers = ["model", "device", "configuration", "bundle", "file", "budgets", "hole"]
        parts += [table(headers, map(_row, check.cells)), plain("")]
        parts += [plain(sentence, "dim") for sentence in check.left_out]
        parts.append(Phrases(plain(_summary(check), "bold")))
    parts += [line for problem in check.problems for line in _problem(check.file, problem)]
    errors = sum(problem.severity != "warning" for problem in check.problems)
    verdict = plain(f"{counted(errors, 'error')}.", "red") if errors else plain("No errors.", "green")
    return Group(*parts, verdict)


def _row(cell: CheckedCell) -> list[Cell]:
    hole = plain(f"no {cell.hole.kind}", "yellow") if cell.hole else None
    return [cell.model, cell.device, cell.configuration, cell.bundle, cell.file, _budgets(cell.budgets), hole]


def _budgets(budgets: Budgets) -> str:
    signs, limits = {"higher": "≤", "lower": "≥"}, budgets.known().items()
    return joined(*(f"{m.label} {signs[m.worse]} {format_metric(m, limit)}" for m, limit in limits))


def _summary(check: SweepCheck) -> str:
    return joined(
        check.name,
        f"{counted(len(check.cells), 'cell')} of at most {check.limit:,}",
        counted(len({cell.model for cell in check.cells}), "model"),
        counted(len({cell.device for cell in check.cells}), "device"),
        counted(len({cell.configuration for cell in check.cells}), "configuration"),
        check.excluded and f"{check.excluded:,} excluded",
        *(f"{key}={value}" for key, value in check.labels.items()),
    )


def _problem(file: str, problem: Problem) -> list[RenderableType]:
    word, style = ("warning", "yellow") if problem.severity == "warning" else ("error", "red")
    where = f"{file}:{problem.line}: " if problem.line else ""
    said = plain(where) + plain(f"{word}: ", style) + plain(problem.message)
    return [said, plain(f"  {problem.hint}", "dim")] if problem.hint else [said]
