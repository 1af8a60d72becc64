"""In Jupyter and IPython, the last value of a cell shows as the CLI would print it."""

import io
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

_Drawing = tuple[str, Callable[[Any, Any], Any]]
"""A module in `reports.terminal`, and how to draw a value with it."""

_COLUMNS = 110
_PAGE = '<pre style="white-space:pre;overflow-x:auto;line-height:normal">{code}</pre>'
_RESULT = "opfarm_protocol.result.Result"
_DEVICE = "opfarm.fleet.device.Device"
_BUNDLE = "opfarm.bundles.catalog.BundleInfo"
_SWEEP = "opfarm.sweeps.report.SweepSummary"
# By name, so that nothing is imported until it is shown.
_ONE: dict[str, _Drawing] = {
    _RESULT: ("result", lambda m, it: m.render_results([it], 10)),
    _DEVICE: ("devices", lambda m, it: m.render_device(it)),
    _BUNDLE: ("bundles", lambda m, it: m.render_bundle(it)),
    _SWEEP: ("sweeps", lambda m, it: m.render_sweeps([it])),
    "opfarm.analysis.comparison.model.Comparison": ("comparison", lambda m, it: m.render_comparison(it)),
    "opfarm.analysis.comparison.table.SideTable": ("side_table", lambda m, it: m.render_side_table(it)),
    "opfarm.api.operations.jobs.Logs": ("lists", lambda m, it: m.render_logs(it.events, it.runners)),
    "opfarm.comparing.tuning_report.Tuning": ("tuning", lambda m, it: m.render_tuning(it)),
    "opfarm.service.control.FarmStatus": ("farm", lambda m, it: m.render_status(it)),
    "opfarm.sweeps.history.queries.History": ("sweeps", lambda m, it: m.render_history(it)),
    "opfarm.sweeps.report.SweepReport": ("sweeps", lambda m, it: m.render_report(it)),
}
_MANY: dict[str, _Drawing] = {
    _RESULT: ("lists", lambda m, them: m.render_jobs(them)),
    _DEVICE: ("devices", lambda m, them: m.render_devices(them)),
    _BUNDLE: ("bundles", lambda m, them: m.render_bundles(them)),
    _SWEEP: ("sweeps", lambda m, them: m.render_sweeps(them)),
    "opfarm.diagnostics.findings.CheckResult": ("lists", lambda m, them: m.render_findings(them)),
    "opfarm.fleet.history.DeviceEvent": ("devices", lambda m, them: m.render_history(them)),
    "opfarm.sweeps.history.queries.SeriesInfo": ("sweeps", lambda m, them: m.render_series(them)),
}


def show_in_notebooks() -> None:
    """Outside IPython this does nothing."""
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        formatter = shell.display_formatter.mimebundle_formatter
        for name, drawing in _ONE.items():
            formatter.for_type(name, partial(_forms, drawing))
        if list not in formatter:  # Not a subclass of ours, which a slice or `sorted` would lose.
            formatter.for_type(list, _list_forms)


def _list_forms(values: list[object]) -> dict[str, str] | None:
    """None leaves any other list to IPython, and a subclass to its own method."""
    if own := getattr(values, "_repr_mimebundle_", None):
        return own(include=None, exclude=None)  # type: ignore[no-any-return]
    kind = type(values[0]) if values else object
    drawing = _MANY.get(f"{kind.__module__}.{kind.__name__}")
    if drawing is None or any(type(value) is not kind for value in values):
        return None
    return {"text/html": _forms(drawing, values)["text/html"]}  # IPython keeps a list's text to itself.


def _forms(drawing: _Drawing, value: object) -> dict[str, str]:
    from rich.console import Console

    from opfarm.reports.terminal.console import Trimmed

    module, draw = drawing
    console = Console(
        file=io.StringIO(),
        record=True,
        width=_COLUMNS,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
    )
    console.print(Trimmed(draw(import_module(f"opfarm.reports.terminal.{module}"), value)))
    return {
        "text/plain": console.export_text(clear=False),
        "text/html": console.export_html(code_format=_PAGE, inline_styles=True),
    }
