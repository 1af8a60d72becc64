"""Finds every path in an ONNX model. Old versions of the runtime follow them wherever they lead."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message

from opfarm.errors import Forbidden, ModelError, SpecError
from opfarm.formats.flatbuffer import FlatbufferError, Table, mapped, root
from opfarm.models.description import read_head
from opfarm.runtimes.base import reaches_outside
from opfarm.runtimes.onnxruntime import onnx_file, ort_file
from opfarm.runtimes.onnxruntime.options import PROVIDERS, lists_options_of, split_options
from opfarm.store.files import FileStore
from opfarm_protocol.spec import JobSpec

_CONTEXT = "EPContext"


def check_onnx_confined(spec: JobSpec, files: FileStore) -> None:
    _check_provider(spec)
    first, *others = spec.model.files
    path = files.path(first.sha256)
    is_ort = ort_file.is_ort(read_head(path))
    # The runtime tells the two formats apart by the name, so it must not read what was checked as the other.
    if not re.fullmatch(r"_*model\.ort" if is_ort else r"_*model\.onnx", first.name):
        raise SpecError(f"The model's file cannot be named {first.name!r}.", "Let opfarm make the spec.")
    if is_ort:
        return _refuse_contexts(spec, path)
    own = {file.name for file in others}
    for place in _places(onnx_file.load(path)):
        if ".." in place.split("/") or posixpath.normpath(place) not in own:
            raise reaches_outside(spec, place)
    return None


def _check_provider(spec: JobSpec) -> None:
    if spec.backend not in PROVIDERS:
        raise Forbidden(f"Only an admin may name the provider {spec.backend!r}.", "Choose a listed backend.")
    given = split_options(spec.options, spec.backend).provider
    if given and not lists_options_of(spec.backend):
        raise Forbidden(
            f"Only an admin may pass {min(given)} to {spec.backend}, whose options opfarm cannot check.",
            "Leave it out, or ask an admin to run the job.",
        )


def _places(model: onnx.ModelProto) -> Iterator[str]:
    """By reflection, so that no place where the schema puts a tensor or a node is forgotten."""
    unseen: list[Message] = [model]
    while unseen:
        message = unseen.pop()
        if isinstance(message, onnx.TensorProto):
            yield from (_text(pair.value) for pair in message.external_data if pair.key == "location")
            continue
        if isinstance(message, onnx.NodeProto) and message.op_type == _CONTEXT:
            yield from _context_places(message)
        for field, value in message.ListFields():
            if field.message_type:
                unseen += [value] if isinstance(value, Message) else value


def _context_places(node: onnx.NodeProto) -> Iterator[str]:
    """An attribute may come twice, or in a function take its value from whoever calls it."""
    embedded = all(a.i == 1 and a.type == a.INT for a in node.attribute if a.name == "embed_mode")
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            yield f"../{attribute.ref_attr_name}"
        elif (attribute.s and attribute.name == "ep_cache_context" and not embedded) or (
            attribute.name == "onnx_model_filename" and re.search(rb"^/|\.\.", attribute.s)
        ):
            yield _text(attribute.s)


def _refuse_contexts(spec: JobSpec, path: Path) -> None:
    """An `.ort` file holds its own weights, so only such a node could name another file."""
    try:
        with mapped(path) as data:
            found = _has_context(root(data).required(1).required(7))
    except (FlatbufferError, RecursionError) as error:
        raise ModelError(f"{spec.model.name} is cut off or damaged.", "Convert or copy it again.") from error
    if found:
        raise Forbidden(
            f"Only an admin may run {spec.model.name}, an .ort file with an {_CONTEXT} node.",
            "Submit the .onnx file that it was converted from.",
        )


def _has_context(graph: Table) -> bool:
    """Slots are `ort.fbs`'s."""
    for node in graph.tables(2):
        inner = (g for attribute in node.tables(10) for g in (attribute.table(7), *attribute.tables(12)))
        if node.string(5) == _CONTEXT or any(_has_context(g) for g in inner if g is not None):
            return True
    return False


def _text(value: str | bytes) -> str:
    """A byte that is not UTF-8 stays unlike any character of a file's name."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
