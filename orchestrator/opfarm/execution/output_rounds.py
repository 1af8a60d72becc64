"""The untimed rounds that show whether a side's answers are right: references, samples and layers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opfarm.bundles.catalog import resolve_bundle
from opfarm.errors import DeadlineExceeded, ModelError, NotFound, RuntimeFailure, SpecError
from opfarm.runtimes.base import Driver
from opfarm.runtimes.registry import runtime_named
from opfarm.runtimes.rounds import Round
from opfarm.store.database import Store
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import JobSpec

REFERENCE = "reference"


def sample_round(index: int) -> str:
    return f"sample-{index + 1}"


def reference_round(index: int) -> str:
    return f"{REFERENCE}-{index + 1}"


def run_output_rounds(driver: Driver, first: Round, store: Store, log: Callable[[str], None]) -> None:
    """The times are in by now, so a round that fails here costs a warning and not the job."""
    spec = driver.spec
    if not spec.check_outputs:
        return
    if driver.bundle.command:
        if spec.reference or spec.samples or spec.layers:
            message = f"The outputs were not checked: the command of {driver.bundle.name} gives opfarm none."
            driver.setup.warnings.append(Notice(code="outputs_unchecked", message=message))
        return
    where = f"of {spec.reference.name}" if spec.reference else "on the CPU"
    with _or_warning(driver, "outputs_unchecked", f"The outputs were not compared, because the run {where}"):
        if spec.reference is None and driver.has_cpu_reference:
            _run_reference(driver)
        elif spec.reference and spec.reference.spec:
            _run_reference(_start(spec.reference.spec, driver, store, log))
    for index, sample in enumerate(spec.samples):
        with _or_warning(driver, "outputs_unchecked", f"The sample {sample.name} was left out, because it"):
            driver.infer(sample_round(index), sample.inputs, plain=False)
    if spec.layers:
        with _or_warning(driver, "layers_unchecked", "The layers were not checked, because their pass"):
            driver.layers(first)


def _run_reference(driver: Driver) -> None:
    driver.infer(REFERENCE, driver.spec.inputs, plain=True)
    for index, sample in enumerate(driver.spec.samples):
        driver.infer(reference_round(index), sample.inputs, plain=True)


def _start(reference: JobSpec, driver: Driver, store: Store, log: Callable[[str], None]) -> Driver:
    """On the job's own libraries if it has the job's runtime, and else on its runtime's default ones."""
    runtime, device = runtime_named(reference.runtime), driver.device
    if reference.runtime == driver.spec.runtime:
        same = {"runner": driver.spec.runner, "bundle": driver.spec.bundle}
        return runtime.start(reference.model_copy(update=same), driver.bundle, device)
    sources = runtime.default_sources(reference.backend, device.facts)
    return runtime.start(reference, resolve_bundle(store, None, sources, device.facts, log), device)


@contextmanager
def _or_warning(driver: Driver, code: str, start: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, RuntimeFailure, SpecError, NotFound, DeadlineExceeded) as error:
        driver.setup.warnings.append(Notice(code=code, message=f"{start} failed. {error.message}"))
