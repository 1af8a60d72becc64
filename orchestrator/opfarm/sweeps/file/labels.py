"""A sweep's labels: fixed text, or looked up each time that it starts."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from opfarm.errors import SpecError
from opfarm.formats.yaml_nodes import YamlNode
from opfarm.sweeps.file.definition import Definition, Label
from opfarm.sweeps.file.problems import Problems, Severity
from opfarm.sweeps.file.reader import Reader, path_in
from opfarm.sweeps.plan import LONGEST_LABEL

_SOURCES = ("env", "file", "git")
_GIT_TIMEOUT_S = 30


def read_labels(reader: Reader, node: YamlNode | None) -> dict[str, Label]:
    labels = {}
    for key, child in reader.keys(node, "`labels`").items():
        if not isinstance(child.value, dict):
            if text := reader.parsed(child, f"The label `{key}`", _fixed):
                labels[key] = Label("text", text, child.line)
            continue
        keys = reader.keys(child, "A label", (*_SOURCES, "default"))
        sources = [source for source in _SOURCES if source in keys]
        if len(sources) == 1:
            default = reader.value(keys, "default", str)
            if argument := reader.value(keys, sources[0], _variable if sources == ["env"] else str):
                labels[key] = Label(sources[0], argument, child.line, default)
        elif len(keys) == len(child.value):
            reader.refuse(child.line, f"The label `{key}` needs one source.", "Give `env`, `file` or `git`.")
    return labels


def resolve_labels(definition: Definition, given: Mapping[str, str], problems: Problems) -> dict[str, str]:
    """One that cannot be looked up is left out: a night's measurements are worth more than their label."""
    labels = {}
    for key, label in definition.labels.items():
        try:
            labels[key] = given[key] if key in given else _look_up(label, definition.folder)
        except LookupError as error:
            if label.default is not None:
                labels[key] = label.default
                continue
            severity: Severity = "warning" if label.source == "env" else "error"
            hint = f"Give it a `default`, or pass --label {key}=VALUE."
            problems.add(severity, label.line, f"The label {key} is left out: {error}.", hint)
    return checked_labels(labels | dict(given))


def checked_labels(labels: Mapping[str, object]) -> dict[str, str]:
    texts = {key: str(value) for key, value in labels.items()}
    for key, text in texts.items():
        if not key or max(len(key), len(text)) > LONGEST_LABEL or not (key + text).isprintable():
            hint = f"Keep its key and its value to one line of {LONGEST_LABEL} characters."
            raise SpecError(f"The label {key[:40]!r} cannot be stored.", hint)
    return texts


def _fixed(text: str) -> str:
    if found := re.fullmatch(r"\$\{?([A-Za-z_]\w*)\}?", text):
        raise SpecError(f"{text} is not expanded.", f"Write {{env: {found[1]}}}.")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise SpecError(f"{text!r} is not a variable's name.", "Write the name alone, without a $.")
    if text.upper().startswith("OPFARM_"):
        raise SpecError(f"{text} cannot be a label.", "opfarm's own variables hold its secrets.")
    return text


def _look_up(label: Label, folder: Path) -> str:
    if label.source == "text":
        return label.argument
    if label.source == "env":
        text = os.fsencode(os.environ.get(label.argument, "")).decode(errors="replace")
    else:
        text = (_first_bytes if label.source == "file" else _commit)(path_in(folder, label.argument))
    line = text.strip().partition("\n")[0].strip()
    if not line:
        raise LookupError(f"{label.argument} is {'not set' if label.source == 'env' else 'empty'}")
    if len(line) > LONGEST_LABEL or not line.isprintable():
        raise LookupError(f"{label.argument} is not a short line of text")
    return line


def _first_bytes(path: Path) -> str:
    if not os.path.isfile(path):
        raise LookupError(f"there is no file {path}")
    try:
        with path.open(encoding="utf-8-sig") as stream:
            return stream.read(2 * LONGEST_LABEL)
    except (OSError, UnicodeError):
        raise LookupError(f"{path} cannot be read as UTF-8 text") from None


def _commit(path: Path) -> str:
    command = ["git", "-C", str(path), "rev-parse", "HEAD"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_GIT_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired, UnicodeError):
        raise LookupError("git is not installed, or did not answer") from None
    if done.returncode:
        raise LookupError(f"git says of {path}: {done.stderr.strip().partition(chr(10))[0]}")
    return done.stdout
