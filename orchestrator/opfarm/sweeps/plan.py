"""What a sweep runs. Like a spec, a plan names its files by hash, so it means the same on every host."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from opfarm.scheduling.queue import MAX_PRIORITY, SWEEP_PRIORITY
from opfarm_protocol.base import Message
from opfarm_protocol.metrics import SIMILARITY, MetricValues
from opfarm_protocol.spec import JobSpec

MAX_CELLS = 5000
DEVICE_WAIT_S = 600
LONGEST_LABEL = 200
LONGEST_NAME = 200
"""Three of them make a history's key, which must fit into PostgreSQL's index."""
SWEEP_NAME = r"\w[\w.+-]{0,99}"
_Label = Annotated[str, Field(max_length=LONGEST_LABEL)]
_Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]


class Budgets(MetricValues):
    """Limits on one cell's result: a floor where lower is worse, and else a ceiling. Null is no limit."""

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if wrong := [metric.field for metric, limit in self.known().items() if not metric.can_keep(limit)]:
            raise ValueError(f"the budget for {wrong[0]} is out of range")
        return self

    def on(self, backend: str | None, *, reference: bool, gate: bool) -> Self:
        """Those that apply. The CPU's outputs are judged only against a reference, or a gate's baseline."""
        if reference or backend not in ("cpu", "cpuref"):
            return self
        lifted = (m for m in self.known() if m.against_cpu or (m is SIMILARITY and not gate))
        return self.model_copy(update={metric.field: None for metric in lifted})

    def tightened(self, other: Self) -> Self:
        own = self.known()
        tighter = {m.field: v for m, v in other.known().items() if m not in own or m.is_worse(own[m], v)}
        return self.model_copy(update=tighter)


class Hole(Message):
    """Why a cell has no result."""

    kind: Literal["device", "model"]
    """`model`: its file is missing or cannot be run, which counts as a failure. `device`: nobody's fault."""
    message: str
    hint: str | None = None


class Cell(Message):
    """One model in one configuration on one device. The three names stay the same from night to night."""

    model: _Name
    device: _Name
    """A name, or a selector: the sweep picks one match, and keeps to it from then on."""
    configuration: _Name
    """Such as `RUNTIME/qnn-htp threads=2`. It names a bundle only where the sweep compares several."""
    spec: JobSpec | None = None
    hole: Hole | None = None
    budgets: Budgets = Budgets()

    @model_validator(mode="after")
    def _spec_or_hole(self) -> Self:
        if (self.spec is None) == (self.hole is None):
            raise ValueError("a cell has either a spec or a hole")
        if self.spec and self.spec.baseline:
            raise ValueError("a cell's baseline is for a gate to choose")
        return self


class Plan(Message):
    name: str = Field(pattern=f"^{SWEEP_NAME}$")
    cells: list[Cell]
    labels: dict[_Label, _Label] = {}
    notes: list[str] = []
    """What was left out, and why."""
    priority: int = Field(default=SWEEP_PRIORITY, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    device_wait_s: float = Field(default=DEVICE_WAIT_S, ge=0, allow_inf_nan=False)
    """How long a cell waits for a device that cannot take jobs. One that is only busy is waited for."""

    @model_validator(mode="after")
    def _cells_are_few_and_distinct(self) -> Self:
        if len(self.cells) > MAX_CELLS:
            raise ValueError(f"a sweep has at most {MAX_CELLS} cells")
        names = Counter((cell.model, cell.device, cell.configuration) for cell in self.cells)
        if twice := next((name for name, count in names.items() if count > 1), None):
            raise ValueError(f"two cells are both {', '.join(twice)}")
        return self
