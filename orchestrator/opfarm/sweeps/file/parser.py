"""Reads a sweep file, and notes every mistake in it."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from opfarm.errors import SpecError, suggest
from opfarm.fleet.selectors import is_name, parse_selector
from opfarm.formats.yaml_nodes import YamlNode, read_yaml
from opfarm.runtimes.registry import RUNTIMES, parse_backend
from opfarm.scheduling.queue import MAX_PRIORITY, SWEEP_PRIORITY
from opfarm.sweeps.cron import parse_cron, parse_timezone
from opfarm.sweeps.file import quantities
from opfarm.sweeps.file.definition import (
    DEFAULT,
    BackendEntry,
    BudgetRule,
    CellPattern,
    Definition,
    DeviceEntry,
    FileChoice,
    Inclusion,
    ModelEntry,
    Scope,
    Timing,
)
from opfarm.sweeps.file.labels import read_labels
from opfarm.sweeps.file.problems import Problems
from opfarm.sweeps.file.reader import SEE_DOCS, Keys, Reader, one_of, path_in
from opfarm.sweeps.file.settings import SECTIONS, read_axes
from opfarm.sweeps.plan import DEVICE_WAIT_S, SWEEP_NAME, Budgets
from opfarm_protocol.metrics import METRICS

_AXES = ("devices", "runtimes", "backends", "bundles")
_TOP = (
    *("name", "models", *_AXES, "options", "run", "include", "exclude", "budgets"),
    *("labels", "priority", "device_wait", "schedule"),
)
_GIVEN = ("inputs", "reference", "samples", "layers")
_MODEL = ("name", "file", "files", *_AXES, *SECTIONS, *_GIVEN, "budgets")
_MATCHED = ("model", "device", "runtime", "backend", "bundle")
_MATCH = (*_MATCHED, *SECTIONS)
_PLACEHOLDERS = ("{soc}", "{bundle}")
_runtime = one_of(RUNTIMES, "runtime")


def read_sweep(path: Path, problems: Problems) -> Definition:
    """Raises for a file that is not YAML. Any other mistake goes to `problems`, and is read past."""
    mistakes: list[tuple[int, SpecError]] = []
    root = read_yaml(path, problems.label, mistakes)
    if not isinstance(root.value, dict):
        raise SpecError(f"{problems.label} must hold keys and values, such as `models: [a.onnx]`.", SEE_DOCS)
    reader = Reader(path.absolute().parent, problems)
    for line, mistake in mistakes:
        problems.add("fatal", line, mistake.message[0].upper() + mistake.message[1:], mistake.hint)
    without_anchors = {key: node for key, node in root.value.items() if not key.startswith("x-")}
    top = reader.keys(YamlNode(without_anchors, root.line), "A sweep", _TOP)
    if "models" not in top:
        reader.refuse(root.line, "`models` is missing.", "List the model files: `models: [a.onnx]`.")
    priority = reader.value(top, "priority", _priority)
    wait_s = reader.value(top, "device_wait", quantities.duration_s)
    return Definition(
        name=reader.value(top, "name", _name) or _name_after(path),
        folder=reader.folder,
        models=[model for node in reader.filled(top, "models") if (model := _model(reader, node))],
        scope=_scope(reader, top),
        include=[_inclusion(reader, node) for node in reader.items(top.get("include"))],
        exclude=[match for node in reader.items(top.get("exclude")) if (match := _exclusion(reader, node))],
        budgets=_budgets(reader, top),
        labels=read_labels(reader, top.get("labels")),
        priority=SWEEP_PRIORITY if priority is None else priority,
        device_wait_s=DEVICE_WAIT_S if wait_s is None else wait_s,
        timing=_timing(reader, top.get("schedule")),
    )


def _name_after(path: Path) -> str:
    return re.sub(r"[^\w.+-]+", "-", path.stem).strip(".+-")[:100] or "sweep"


def _name(text: str) -> str:
    if not re.fullmatch(SWEEP_NAME, text):
        raise SpecError(f"{text!r} cannot be a sweep's name.", "Use up to 100 letters, digits and . _ + -")
    return text


def _priority(text: str) -> int:
    if abs(quantities.whole(text)) > MAX_PRIORITY:
        raise SpecError(f"The priority {text} is out of range.", f"Keep it within ±{MAX_PRIORITY}.")
    return int(text)


def _timing(reader: Reader, node: YamlNode | None) -> Timing:
    keys = _short_or_long(reader, node, "`schedule`", ("cron", "timezone", "grace")) if node else {}
    return Timing(
        reader.value(keys, "cron", parse_cron),
        reader.value(keys, "timezone", parse_timezone),
        reader.value(keys, "grace", quantities.duration_s),
    )


def _short_or_long(reader: Reader, node: YamlNode, what: str, known: tuple[str, ...]) -> Keys:
    """A value alone stands for the first of the known keys."""
    if not isinstance(node.value, dict):
        return {known[0]: node}
    keys = reader.keys(node, what, known)
    if known[0] not in keys and len(keys) == len(node.value):
        reader.refuse(node.line, f"{what} needs `{known[0]}`.")
    return keys


def _scope(reader: Reader, keys: Keys, plural: str = "s") -> Scope:
    inputs = keys.get("inputs")
    named: dict[Any, YamlNode] = {}
    if inputs:
        named = reader.keys(inputs, "`inputs`") if isinstance(inputs.value, dict) else {None: inputs}
    paths = {name: reader.parsed(node, "An input's file", str) for name, node in named.items()}
    backends = [_backend(reader, node) for node in reader.filled(keys, f"backend{plural}")]
    devices = [_device(reader, node) for node in _whole_selectors(reader, keys, f"device{plural}")]
    reference, samples = (reader.value(keys, key, str) for key in ("reference", "samples"))
    return Scope(
        devices=[entry for entry in devices if entry],
        runtimes=[word.text for word in reader.words(keys, f"runtime{plural}", _runtime)],
        backends=[entry for entry in backends if entry],
        bundles=reader.words(keys, f"bundle{plural}"),
        inputs=[(name, path_in(reader.folder, path)) for name, path in paths.items() if path],
        reference=path_in(reader.folder, reference) if reference else None,
        samples=path_in(reader.folder, samples) if samples else None,
        axes=read_axes(reader, keys),
    )


def _whole_selectors(reader: Reader, keys: Keys, key: str) -> list[YamlNode]:
    """Between brackets, YAML cuts a selector at its commas."""
    items = reader.items(keys.get(key))
    for left, right in pairwise(items):
        if right.span[0] == left.span[1] + 1 and not (is_name(left.typed) or is_name(right.typed)):
            is_quoted = right.span[1] - right.span[0] > len(right.typed)
            if keys[key].flow and not is_quoted:
                reader.refuse(
                    right.line,
                    f"YAML reads {left.typed},{right.typed} as two selectors.",
                    "Put quotes around it if it is one, or a space after the comma if they are two.",
                )
    return reader.filled(keys, key)


def _selector(text: str) -> str:
    """In one spelling, since it names a history."""
    if is_name(text):
        return text
    parse_selector(text)
    return ",".join(sorted(re.sub(r"\s*([!=<>|]+)\s*", r"\1", term.strip()) for term in text.split(",")))


def _device(reader: Reader, node: YamlNode) -> DeviceEntry | None:
    keys = _short_or_long(reader, node, "A device", ("match", "each"))
    each = reader.value(keys, "each", one_of(("device", "soc"), "`each`"))
    selector = reader.parsed(keys["match"], "A device", _selector) if "match" in keys else None
    if selector and is_name(selector) and re.search(r"[*?\[]", selector):
        selector, each = f"name={selector}", each or "device"
    return DeviceEntry(selector, node.line, each) if selector else None


def _runtime_and_backend(text: str) -> tuple[str | None, str | None]:
    prefix, slash, backend = (part.strip() for part in text.rpartition("/"))
    runtime = _runtime(prefix) if slash else None
    return runtime, None if backend == DEFAULT else parse_backend(backend, runtime)


def _backend(reader: Reader, node: YamlNode) -> BackendEntry | None:
    keys = _short_or_long(reader, node, "A backend", ("name", "bundles", "options", "run"))
    scope = _scope(reader, keys)
    pair = reader.parsed(keys["name"], "A backend", _runtime_and_backend) if "name" in keys else None
    return BackendEntry(*pair, scope) if pair else None


def _model(reader: Reader, node: YamlNode) -> ModelEntry | None:
    keys = reader.keys(node, "A model", _MODEL) if isinstance(node.value, dict) else {"file": node}
    choices = [_file_choice(reader, item) for item in reader.filled(keys, "files")]
    if "file" in keys:
        choices.append(_file_choice(reader, keys["file"]))
    files = [choice for choice in choices if choice]
    name, scope, budgets = reader.value(keys, "name", str), _scope(reader, keys), _budgets(reader, keys)
    if not choices and isinstance(node.value, dict) and len(keys) == len(node.value):
        reader.refuse(node.line, "This model has no `file`.", "Add `file: PATH`, or `files`.")
    if "name" not in keys and ("files" in keys or any(p in f.path for f in files for p in _PLACEHOLDERS)):
        reader.refuse(node.line, "A model with several files needs a `name`.", "Its history goes by it.")
    return ModelEntry(node.line, name, files, scope, budgets) if files else None


def _file_choice(reader: Reader, node: YamlNode) -> FileChoice | None:
    keys = _short_or_long(reader, node, "A model's file", ("file", "soc", "bundle"))
    socs, bundles = ([word.text for word in reader.words(keys, key)] for key in ("soc", "bundle"))
    path = reader.value(keys, "file", _model_path)
    return FileChoice(path, node.line, socs, bundles) if path else None


def _model_path(text: str) -> str:
    if "://" in text:
        raise SpecError("A model cannot be a URL.", "Download the file, and name that.")
    for found in re.findall(r"\$?\{[^{}]*\}", text):
        if found not in _PLACEHOLDERS:
            raise SpecError(f"There is no placeholder {found}.", suggest(found, _PLACEHOLDERS))
    return text


def _match(reader: Reader, keys: Keys, line: int) -> CellPattern:
    _whole_selectors(reader, keys, "device")
    names = {key: reader.words(keys, key, _selector if key == "device" else str) for key in _MATCHED}
    return CellPattern(line, {key: words for key, words in names.items() if words}, read_axes(reader, keys))


def _rule_keys(reader: Reader, node: YamlNode, what: str, known: tuple[str, ...]) -> Keys:
    if not node.value:
        reader.refuse(node.line, f"{what} is empty.", "Say what it is for, such as `model: NAME`.")
    return reader.keys(node, what, known)


def _exclusion(reader: Reader, node: YamlNode) -> CellPattern | None:
    match = _match(reader, _rule_keys(reader, node, "An `exclude`", _MATCH), node.line)
    if match.names or match.axes:
        return match
    if not reader.problems.fatal():
        reader.refuse(node.line, "This `exclude` would match everything.", "Add a key such as `model`.")
    return None


def _inclusion(reader: Reader, node: YamlNode) -> Inclusion:
    keys = _rule_keys(reader, node, "An `include`", (*_MATCH, *_GIVEN))
    models = {"model": words} if (words := reader.words(keys, "model")) else {}
    return Inclusion(CellPattern(node.line, models), _scope(reader, keys, plural=""))


def _budgets(reader: Reader, block: Keys) -> list[BudgetRule]:
    rules, metrics = [], {metric.budget_key: metric for metric in METRICS.values()}
    for node in reader.items(block.get("budgets")):
        keys = reader.keys(node, "A budget", (*metrics, *_MATCH))
        limits: dict[str, Any] = {}
        for key in keys.keys() & metrics:
            metric, is_lifted = metrics[key], keys[key].value is None and keys[key].typed
            parse = quantities.BY_UNIT.get(metric.unit, quantities.number)
            limit = None if is_lifted else reader.value(keys, key, parse)
            if limit is None or metric.can_keep(limit):
                limits[metric.field] = limit
            else:
                reader.refuse(keys[key].line, f"{key} cannot be {limit:g}.", "Write null for no limit.")
        if isinstance(node.value, dict) and len(keys) == len(node.value) and not keys.keys() & metrics:
            reader.refuse(node.line, "This budget sets no limit.", f"Add one of: {', '.join(metrics)}.")
        rules.append(BudgetRule(_match(reader, keys, node.line), Budgets(**limits)))
    return rules
