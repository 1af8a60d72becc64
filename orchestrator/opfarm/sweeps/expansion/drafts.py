"""Settles a combination against its model file: the runtime, the backend, and whether it can apply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opfarm.bundles.catalog import BundleInfo
from opfarm.errors import DeviceError, ModelError, OpfarmError, SpecError
from opfarm.runtimes.registry import DEFAULT_RUNTIME, RUNTIMES, all_runtimes, runtime_named, takes_option
from opfarm.scheduling.request import RunRequest
from opfarm.sweeps.expansion.combinations import Combination
from opfarm.sweeps.expansion.model_files import choose_file, locate
from opfarm.sweeps.expansion.rules import Subject
from opfarm.sweeps.expansion.specs import Specs
from opfarm.sweeps.file.definition import DEFAULT, Section, Setting
from opfarm.sweeps.file.settings import RUN_SETTINGS, is_named
from opfarm.sweeps.plan import Budgets


@dataclass
class Draft:
    asked: Combination
    line: int
    """Of its model file."""
    path: Path | None = None
    runtime: str = DEFAULT_RUNTIME
    backend: str | None = None
    settings: Sequence[Setting] = field(default_factory=list)
    """Without the options that its backend does not take."""
    error: OpfarmError | None = None
    left_out: str | None = None
    """Why it cannot apply."""

    @property
    def bundle(self) -> str | None:
        return self.asked.bundle.text if self.asked.bundle else None

    def values(self, section: Section) -> dict[str, object]:
        return {each.key: each.value for each in self.settings if each.section == section}

    def subject(self) -> Subject:
        names = {"model": self.asked.model.name, "device": self.asked.target.name, "runtime": self.runtime}
        names |= {"backend": self.backend or DEFAULT, "bundle": self.bundle or DEFAULT}
        return Subject(names, self.asked.target, self.settings)

    def name(self, *, with_bundle: bool = False) -> tuple[str, str, str]:
        """Its model, device and configuration."""
        # A program that is exported for another backend one night is still the same series.
        by_file = runtime_named(self.runtime).default_backend is None and self.asked.backend is None
        words = sorted(
            f"{each.key}={_shown(each.value)}"
            for each in self.settings
            if is_named(each) and each.value is not False
        )
        bundle = [f"bundle={self.bundle}"] if with_bundle and self.bundle else []
        engine = self.runtime if by_file else f"{self.runtime}/{self.backend}"
        return self.asked.model.name, self.asked.target.name, " ".join([engine, *bundle, *words])

    def applicable(self, budgets: Budgets, *, gate: bool) -> Budgets:
        return budgets.on(self.backend, reference=self.asked.scope.reference is not None, gate=gate)

    def request(self, path: Path) -> RunRequest:
        given: dict[str, Any] = {RUN_SETTINGS[key].name: v for key, v in self.values("run").items()}
        given |= {"dims": self.values("dims"), "options": self.values("options")}
        given |= {"runtime": self.runtime, "backend": self.backend, "bundle": self.bundle}
        scope = self.asked.scope
        return RunRequest(path, scope.inputs, scope.reference, scope.samples, **given)


def settle(asked: Combination, folder: Path, specs: Specs, bundles: Mapping[str, BundleInfo]) -> Draft:
    """A file that cannot be read is judged by its suffix, so that its holes keep their cells' names."""
    draft = Draft(asked, asked.model.entry.line, settings=asked.settings)
    native = runtime_named(_find_file(draft, folder, specs))
    able = {each.name: each for each in all_runtimes() if each.suffixes == native.suffixes}
    fitting = [name for name, each in able.items() if asked.backend and each.backend_named(asked.backend)]
    draft.runtime = asked.runtime or next(iter(fitting), native.name)
    draft.backend = asked.backend or runtime_named(draft.runtime).default_backend
    held = _runtimes_in(bundles[draft.bundle]) if draft.bundle and draft.bundle in bundles else set()
    if draft.runtime not in able:
        draft.left_out = f"{draft.runtime} cannot run a {native.suffixes[0]} file"
    elif asked.backend and draft.runtime not in fitting:
        draft.left_out = f"{draft.runtime} has no backend {asked.backend}"
    elif held and draft.runtime not in held:
        draft.left_out = f"the bundle {draft.bundle} has no {draft.runtime}"
    elif draft.path and not draft.error:
        _fit_backend(draft, draft.path, specs)
    draft.settings = [
        each
        for each in asked.settings
        if each.section != "options" or takes_option(draft.runtime, draft.backend, each.key)
    ]
    return draft


def _runtimes_in(bundle: BundleInfo) -> set[str]:
    """Empty where that cannot be told. A requirement that is not fetched yet goes by its package's name."""
    if bundle.command:
        return {bundle.command["runtime"]}
    return {runtime for runtime in RUNTIMES if any(runtime in name for name in bundle.components)}


def _find_file(draft: Draft, folder: Path, specs: Specs) -> str:
    """The runtime that the file is for."""
    model = draft.asked.model
    text = str(model.found or model.entry.files[0].path)
    try:
        if choice := choose_file(folder, model, draft.asked.target, draft.bundle):
            draft.line, text = choice.line, str(model.found or choice.path)
            draft.path = model.found or locate(folder, choice.path)
            return specs.runtime_of(draft.path)
        wanted = [draft.asked.target.name, *([f"the bundle {draft.bundle}"] if draft.bundle else [])]
        draft.left_out = f"it has no file for {' with '.join(wanted)}"
    except (DeviceError, ModelError, SpecError) as error:
        draft.error = error
    by_suffix = (each.name for each in all_runtimes() if Path(text).suffix.lower() in each.suffixes)
    return next(by_suffix, draft.asked.runtime or DEFAULT_RUNTIME)


def _fit_backend(draft: Draft, path: Path, specs: Specs) -> None:
    options = {key: str(value) for key, value in draft.values("options").items()}
    try:
        compiled = specs.compiled_for(path, draft.runtime, options)
    except (ModelError, SpecError) as error:
        draft.error = error
        return
    asked = draft.asked.backend
    if compiled and asked is None:
        draft.backend = compiled[0]
    elif compiled and asked not in compiled:
        draft.left_out = f"it was compiled for {compiled[0]}, not {asked}"


def _shown(value: object) -> str:
    return "true" if value is True else f"{value:g}" if isinstance(value, float) else str(value)
