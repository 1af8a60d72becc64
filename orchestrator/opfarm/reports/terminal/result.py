"""A result at the terminal: the headline figures first, then where the time goes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from opfarm.analysis.generation import by_phase
from opfarm.reports.outputs import output_figures, output_verdict
from opfarm.reports.summary import job_figures, job_verdict
from opfarm.reports.terminal.conditions import condition_figures, flagged_section, sustained_section
from opfarm.reports.terminal.console import Cell, Phrases, fields, joined, plain, prose, remark
from opfarm.reports.terminal.layers import layer_sections
from opfarm.reports.terminal.lists import render_jobs
from opfarm.reports.terminal.ops import breakdown_sections, viewer_section
from opfarm.reports.text import counted
from opfarm_protocol.result import Result, RuntimeInfo

_HEADLINES = ("First token", "Prefill", "Decode", "Decode step", "Latency")
_INPUTS_NAMED = 4
_COMPONENTS_NAMED = 4
_KNOWN_COMPONENTS = ("onnxruntime-qnn", "qnn")


def render_results(results: Sequence[Result], ops: int | None) -> RenderableType:
    """Several results end with a table of them all."""
    parts = [part for result in results for part in (*_sections(result, ops), "")]
    return Group(*parts, render_jobs(results)) if len(results) > 1 else Group(*parts[:-1])


def _sections(result: Result, ops: int | None) -> Iterator[RenderableType]:
    yield from (prose(Phrases(line)) for line in _heading(result))
    if result.latency_us or result.generation or result.ops or result.partitions:
        yield ""
        yield prose(fields(_figures(result)))
    mark = " (emulated)" if result.runtime.emulated else ""
    breakdown = [
        (f"{phase.capitalize()} · {title}" if phase else title, body)
        for phase, own in by_phase(result).items()
        for title, body in breakdown_sections(own, ops)
    ]
    measured = [*sustained_section(result), *breakdown, *flagged_section(result)]
    for title, body in [
        *layer_sections(result),
        *((title + mark, body) for title, body in measured),
        *viewer_section(result),
    ]:
        yield from ("", plain(title, "bold"), body)
    if result.warnings:
        yield ""
    for notice in result.warnings:
        yield remark(f"Warning [{notice.code}]", "yellow", notice.message)
    if result.error:
        verdict = job_verdict(result)
        yield from ("", plain(verdict.sentence, "bold red"), plain(verdict.detail))
    elif result.status != "succeeded":
        yield plain(job_verdict(result).sentence, "bold")


def _heading(result: Result) -> Iterator[Text]:
    device, runtime = result.device, result.runtime
    where = f" on {device.name}" if device else f" for {result.selector}" if result.selector else ""
    about = ", ".join(filter(None, (device.soc, device.arch, device.os))) if device else ""
    yield Text.assemble(
        plain(result.model.name + where, "bold"), plain(f"  {joined(about, f'job {result.id}')}", "dim")
    )
    level = result.level.delivered or result.level.requested
    options = [f"{key}={value}" for key, value in runtime.options.items()]
    threads = runtime.threads and counted(runtime.threads, "thread")
    # A library may tell only its ABI version, and its package the release.
    versions = dict.fromkeys(filter(None, (runtime.components.get(runtime.name), runtime.version)))
    name = f"{runtime.name} {' / '.join(versions)}".strip()
    yield plain(
        joined(
            name,
            *_libraries(runtime),
            runtime.backend,
            runtime.emulated_soc and f"emulating {runtime.emulated_soc}",
            threads,
            *options,
            level and f"level {level}",
        ),
        "dim",
    )


def _libraries(runtime: RuntimeInfo) -> list[str]:
    """A bundle of system packages has dozens of components. Only a provider's and an SDK's matter."""
    others = {name: version for name, version in runtime.components.items() if name != runtime.name}
    if len(others) > _COMPONENTS_NAMED:
        others = {name: version for name, version in others.items() if name in _KNOWN_COMPONENTS}
    # A default bundle is named after the runtime's own package.
    chosen = runtime.bundle and runtime.name not in runtime.bundle
    named = [f"{name} {version}" for name, version in others.items()]
    return [*named, f"bundle {runtime.bundle}"] if chosen else named


def _figures(result: Result) -> Iterator[tuple[str, Cell]]:
    mark = " (emulated)" if result.runtime.emulated else ""
    figures = job_figures(result)
    for label in _HEADLINES:
        if phrases := figures.pop(label, None):
            yield label, _led(phrases[0] + mark, "bold", *phrases[1:])
    yield "", joined(*figures.pop("Spread", ()))
    yield from condition_figures(result)
    yield from ((label, joined(*phrases) + mark) for label, phrases in figures.items())
    for index, (phase, own) in enumerate(by_phase(result).items()):
        placed = _placement(own)
        yield (
            "" if index else "Placement",
            Text.assemble(f"{phase}: ", placed) if phase and placed else placed,
        )
    shapes = [f"{i.name} {i.dtype}{i.shape}{'' if i.generated else ' (yours)'}" for i in result.inputs]
    more = len(shapes) > _INPUTS_NAMED and f"{len(shapes) - _INPUTS_NAMED} more"
    yield "Inputs", joined(*shapes[:_INPUTS_NAMED], more)
    yield from (("" if index else "Outputs", line) for index, line in enumerate(_outputs(result)))
    if result.baseline:
        yield "Baseline", f"{result.baseline.model.name}, interleaved: see `opfarm compare {result.id}`"


def _led(lead: str, style: str, *rest: object) -> Text:
    text = plain(joined(lead, *rest))
    text.stylize(style, 0, len(lead))
    return text


def _placement(result: Result) -> Text | None:
    nodes: Counter[str] = Counter()
    partitions = Counter(partition.backend for partition in result.partitions)
    for partition in result.partitions:
        nodes[partition.backend] += len(partition.nodes)
    if len(partitions) == 1 and not result.fallbacks:
        ((backend, count),) = nodes.items()
        return plain(f"all {counted(count, 'node')} on {backend}" if count > 1 else f"all on {backend}")
    parts = [
        f"{name}: {counted(count, 'node')} in {counted(partitions[name], 'partition')}"
        for name, count in nodes.most_common()
    ]
    if result.fallbacks:
        return _led(f"{counted(len(result.fallbacks), 'op')} fell back", "bold yellow", *parts)
    if result.runtime.backend in partitions:
        return _led("no op fell back", "green", *parts)
    return plain(joined(*parts))


def _outputs(result: Result) -> Iterator[Text]:
    """A line for each, the wrong ones first."""
    for check in sorted(result.outputs, key=lambda check: not check.wrong)[:_INPUTS_NAMED]:
        said = f"{check.name} {check.dtype}{check.shape} {output_verdict(check)}"
        figures = output_figures(check)
        yield _led(f"WRONG: {said}", "bold red", *figures) if check.wrong else plain(joined(said, *figures))
    if len(result.outputs) > _INPUTS_NAMED:
        yield plain(f"{len(result.outputs) - _INPUTS_NAMED} more")
