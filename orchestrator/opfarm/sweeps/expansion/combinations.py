"""The product of a sweep's axes. Its size is known, and limited, before it is made."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from opfarm.fleet.device import LOCAL
from opfarm.sweeps.expansion.model_files import Model
from opfarm.sweeps.expansion.targets import Fleet, SweepTarget
from opfarm.sweeps.file.definition import DEFAULT, BackendEntry, Definition, DeviceEntry, Scope, Setting, Word
from opfarm.sweeps.file.problems import Problems
from opfarm.sweeps.plan import MAX_CELLS


@dataclass(frozen=True)
class Combination:
    """What is asked for. None is a runtime, backend or bundle that opfarm chooses."""

    model: Model
    target: SweepTarget
    runtime: str | None
    backend: str | None
    bundle: Word | None
    settings: Sequence[Setting]
    scope: Scope
    included: bool


@dataclass(frozen=True)
class _Block:
    model: Model
    entry: BackendEntry
    scope: Scope
    targets: list[SweepTarget]
    included: bool

    def runtimes(self) -> Sequence[str | None]:
        return [self.entry.runtime] if self.entry.runtime else self.scope.runtimes or [None]

    def size(self) -> int:
        axes = (self.targets, self.runtimes(), *self.scope.axes.values())
        return math.prod(map(len, axes)) * max(1, len(self.scope.bundles))

    def combinations(self) -> Iterator[Combination]:
        bundles = [None if word.text == DEFAULT else word for word in self.scope.bundles] or [None]
        for target, runtime, bundle in product(self.targets, self.runtimes(), bundles):
            for values in product(*self.scope.axes.values()):
                settings = [setting for setting in values if setting.value is not None]
                backend = self.entry.backend
                yield Combination(
                    self.model, target, runtime, backend, bundle, settings, self.scope, self.included
                )


def combine(
    definition: Definition,
    models: Sequence[Model],
    included: Sequence[tuple[Model, Scope]],
    fleet: Fleet,
    problems: Problems,
) -> list[Combination]:
    """Empty, with a fatal problem, past the limit."""
    blocks, total = [], 0
    for model, extra in [*((model, None) for model in models), *included]:
        for block in _blocks(definition.scope, model, extra, fleet):
            blocks.append(block)
            if (total := total + block.size()) > MAX_CELLS:
                problems.add(
                    "fatal",
                    model.entry.line,
                    f"The sweep passes its limit of {MAX_CELLS:,} combinations at the model {model.name}.",
                    "They are counted before `exclude`. Give models or backends shorter lists of their own, "
                    "or split the sweep.",
                )
                return []
    return [combination for block in blocks for combination in block.combinations()]


def _blocks(outer: Scope, model: Model, extra: Scope | None, fleet: Fleet) -> Iterator[_Block]:
    """An `include` overrides a model, which overrides a backend, which overrides the sweep."""
    inner = model.entry.scope.under(extra or Scope())
    merged = outer.under(inner)
    entries = merged.devices or [DeviceEntry(LOCAL, model.entry.line)]
    targets = {target.name: target for entry in entries for target in fleet.targets(entry)}
    for entry in merged.backends or [BackendEntry(None, None, Scope())]:
        scope = outer.under(entry.scope).under(inner)
        yield _Block(model, entry, scope, list(targets.values()), extra is not None)
