"""The `run`, `options` and `dims` blocks of a sweep file. A list of values is an axis."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from opfarm.errors import SpecError
from opfarm.runtimes.registry import check_runtime_option
from opfarm.scheduling.request import checked_option
from opfarm.sweeps.file import quantities
from opfarm.sweeps.file.definition import DEFAULT, Axes, Section, Setting
from opfarm.sweeps.file.reader import Keys, Reader, one_of
from opfarm_protocol.options import JOB_OPTIONS

_WITH_OWN_KEYS = ("runtime", "backend", "bundle", "dims", "options")
RUN_SETTINGS = {each.key: each for name, each in JOB_OPTIONS.items() if name not in _WITH_OWN_KEYS}
_PARSERS: dict[str, Callable[[str], object]] = {
    "whole": quantities.whole,
    "seconds": quantities.duration_s,
    "celsius": quantities.celsius,
    "percent": quantities.fraction,
    "switch": quantities.switch,
    "word": str.lower,
    "text": str,
}
SECTIONS: tuple[Section, ...] = get_args(Section)


def read_axes(reader: Reader, block: Keys) -> Axes:
    axes: Axes = {}
    for section in SECTIONS:
        keys = reader.keys(block.get(section), f"`{section}`", RUN_SETTINGS if section == "run" else None)
        for key, node in keys.items():
            if section == "options" and key in RUN_SETTINGS:
                reader.refuse(node.line, f"`{key}` is not an option of a runtime.", "Put it under `run`.")
            elif values := _read_values(reader, section, key, keys):
                axes[section, key] = values
                if len(values) > 1 and not is_named(values[0]):
                    varying = ", ".join(name for name, each in RUN_SETTINGS.items() if each.measured)
                    reader.refuse(node.line, f"`{key}` takes one value.", f"These may vary: {varying}.")
    if (layers := reader.value(block, "layers", quantities.switch)) is not None:  # Beside `reference`.
        axes["run", "layers"] = [Setting("run", "layers", layers, block["layers"].line)]
    return axes


def is_named(setting: Setting) -> bool:
    return setting.section != "run" or RUN_SETTINGS[setting.key].measured


def _read_values(reader: Reader, section: Section, key: str, keys: Keys) -> list[Setting]:
    parse: dict[Section, Callable[[str], Any]] = {
        "run": partial(_run_value, key),
        "options": partial(_option, key),
        "dims": lambda text: checked_option("dims", {key: quantities.whole(text)})[key],
    }
    values: dict[Any, Setting] = {}
    for item in reader.filled(keys, key) if isinstance(keys[key].value, list) else [keys[key]]:
        is_null = item.value is None and item.typed
        value = None if is_null else reader.parsed(item, f"`{key}`", parse[section])
        if is_null or value is not None:
            if value in values:
                reader.refuse(item.line, f"`{key}` has the value {item.typed} twice.", "Keep one of them.")
            values[value] = Setting(section, key, value, item.line)
    return list(values.values())


def _option(key: str, text: str) -> str:
    check_runtime_option(key, text)
    return text


def _run_value(key: str, text: str) -> Any:
    option = RUN_SETTINGS[key]
    if text == DEFAULT:
        raise SpecError(f"`{key}` cannot be {text}.", "Write null to leave it unset.")
    parse = one_of(option.domain.choices, key) if option.domain.choices else _PARSERS[option.domain.form]
    value = parse(text)
    if not option.domain.allows(value):
        raise SpecError(f"`{key}` cannot be {text}.", f"Give {option.domain.wanted}.")
    return value
