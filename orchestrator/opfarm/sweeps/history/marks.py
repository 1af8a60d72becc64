"""Names what differs between two points of a history."""

from collections.abc import Sequence

from opfarm.analysis.ceilings import ceiling_change
from opfarm.sweeps.history.figures import Environment, JobFigures
from opfarm.sweeps.history.series import Point
from opfarm.sweeps.report import Mark

_WORKLOAD_MARKS = {
    "model": Mark(kind="model", message="The model's weights changed."),
    "inputs": Mark(kind="inputs", message="The inputs changed."),
    "reference": Mark(kind="reference", message="The reference or the samples changed."),
    "loop": Mark(kind="options", message="The number of timed or warm-up inferences changed."),
}


def new_marks(past: Sequence[Point], tonight: JobFigures) -> list[Mark]:
    """Against the last point that was measured, less what a failed one has shown since."""
    if not past:
        return []
    last = max((at for at, point in enumerate(past) if point.status == "measured"), default=0)
    shown = [mark for point in past[last + 1 :] for mark in point.marks]
    return [mark for mark in changes_between(past[last], tonight) if mark not in shown]


def changes_between(before: JobFigures, after: JobFigures) -> list[Mark]:
    """A job that failed early knows neither its bundle nor its options."""
    marks = []
    if before.model_sha256 and after.model_sha256 and before.model_sha256 != after.model_sha256:
        message = f"The model file changed: {before.model_sha256[:8]} → {after.model_sha256[:8]}."
        marks.append(Mark(kind="model", message=message))
    if (old := before.workload) and (new := after.workload):
        changed = (part for part in _WORKLOAD_MARKS if getattr(old, part) != getattr(new, part))
        marks += [_WORKLOAD_MARKS[part] for part in changed if part != "model" or not marks]
    if before.bundle and after.bundle and before.bundle != after.bundle:
        marks.append(Mark(kind="bundle", message=f"The bundle changed: {before.bundle} → {after.bundle}."))
    elif before.runtime_version and after.runtime_version not in (None, before.runtime_version):
        message = f"The runtime changed: {before.runtime_version} → {after.runtime_version}."
        marks.append(Mark(kind="bundle", message=message))
    if before.status == after.status == "measured" and before.options != after.options:
        keys = sorted({key for key, _ in before.options.items() ^ after.options.items()})
        marks.append(Mark(kind="options", message=f"These options changed: {', '.join(keys)}."))
    if moved := ceiling_change(before.method, after.method):
        marks.append(Mark(kind="clocks", message=moved))
    return marks


def environment_of(reading: JobFigures, known: Environment | None) -> Environment:
    """What a job did not get to see is taken to be as it was."""
    seen = reading.environment.model_dump(exclude_none=True)
    if reading.status != "measured":
        seen = {name: value for name, value in seen.items() if name not in ("runner", "emulated")}
    return (known or Environment()).model_copy(update=seen)


def environment_change(before: Environment | None, after: Environment) -> Mark | None:
    if before is None:
        return None
    changes = []
    if before.unit and before.unit != after.unit:
        changes.append("the device was replaced")
    for name, fact in (("the OS", "os_version"), ("the OS build", "os_build"), ("the runner", "runner")):
        old, new = getattr(before, fact), getattr(after, fact)
        if old and old != new:
            changes.append(f"{name} went from {old} to {new}")
    if before.runner and before.emulated != after.emulated:
        changes.append("it is now emulated" if after.emulated else "it is no longer emulated")
    elif before.emulated and before.emulated_soc != after.emulated_soc:
        changes.append(f"the emulator now imitates {after.emulated_soc}")
    if not changes:
        return None
    return Mark(kind="environment", message=f"A new baseline starts here: {'; '.join(changes)}.")
