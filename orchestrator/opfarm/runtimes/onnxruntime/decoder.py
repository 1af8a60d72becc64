"""Recognises a language model's decoder, and plans how the runner feeds it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from opfarm.errors import ModelError, SpecError
from opfarm.models.description import InputSlot, LanguageModel
from opfarm.models.dtypes import unpacked_dtype
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.runtimes.onnxruntime.decoder_config import DecoderConfig, fixed_window
from opfarm_protocol.base import Notice

_WHOLE = ("int32", "int64")
_FEEDS = {
    "input_ids": ("ids", _WHOLE, (2,)),
    "attention_mask": ("mask", (*_WHOLE, "float32", "bool"), (2,)),
    "position_ids": ("positions", _WHOLE, (1, 2)),
    "cache_position": ("positions", _WHOLE, (1,)),
    "use_cache_branch": ("has-past", ("bool",), (0, 1)),
    "num_logits_to_keep": ("one", _WHOLE, (0, 1)),
    "logits_to_keep": ("one", _WHOLE, (0, 1)),
}
"""By an input's usual name: its role in the runner, and the types and ranks in which it can be fed."""
_PAST = (("past_key_values", "present"), ("past_key_values", "present_key_values"), ("past", "present"))
_BATCH = re.compile(r"batch(_size)?|.*:0", re.IGNORECASE)
_LENGTH = re.compile(r"[^:]*(seq|len)[^:]*", re.IGNORECASE)
_EXPORT = "Export it with its cache, such as with `optimum-cli export onnx --task text-generation-with-past`."


@dataclass(frozen=True)
class CacheTensor:
    past: InputSlot
    present: str
    shape: tuple[int | None, ...]
    """None is the length in tokens. State that is not attention's has none."""

    @property
    def grows(self) -> bool:
        return None in self.shape

    @property
    def size_bytes(self) -> int:
        """For each token, if it grows."""
        dtype = unpacked_dtype(self.past.dtype)
        return math.prod(size for size in self.shape if size is not None) * (dtype.itemsize if dtype else 0)


@dataclass(frozen=True)
class DecoderPlan:
    feeds: list[tuple[str, InputSlot]]
    """Each with its role."""
    cache: list[CacheTensor]
    logits: str
    shares_cache: bool
    language: LanguageModel

    def arguments(self, tokens: int) -> list[str]:
        """For a generation that ends with so many tokens in the cache."""
        words = ["--logits", self.logits]
        for role, slot in self.feeds:
            words += ["--feed", role, slot.name, slot.dtype, str(len(slot.shape or ()))]
        for tensor in self.cache:
            shared = self.shares_cache and tensor.grows
            shape = ",".join(str(tokens * shared if size is None else size) for size in tensor.shape)
            flag = "--shared-state" if shared else "--state"
            words += [flag, tensor.past.name, tensor.present, tensor.past.dtype, shape]
        return words


def decoder_hints(model: onnx.ModelProto) -> list[Notice]:
    """For a job that is not a generation."""
    inputs = [value.name for value in model.graph.input if isinstance(value.name, str)]
    outputs = {value.name for value in model.graph.output}
    if "input_ids" not in inputs or not any(_present_of(name, outputs) for name in inputs):
        return []
    message = (
        "This is a language model's decoder, and it is run as one inference on generated inputs. "
        "For the time to the first token and tokens per second, add --prompt 128 --decode 32."
    )
    return [Notice(code="language_model", message=message)]


def needs_config(model: onnx.ModelProto) -> bool:
    """Whether this is a decoder whose own graph leaves the size of its cache open."""
    outputs = {value.name for value in model.graph.output}
    cache = [slot for slot in onnx_file.input_slots(model) if _present_of(slot.name, outputs)]
    return any(slot.shape and slot.shape[-1] == "kv_cache_dim" for slot in cache)


def plan_decoder(model: onnx.ModelProto, config: DecoderConfig, name: str) -> DecoderPlan:
    if onnx_file.context_nodes(model):
        raise fixed_window(f"{name} is precompiled for a fixed window of tokens.")
    slots = [slot for slot in onnx_file.input_slots(model) if slot.required]
    outputs = {value.name: value for value in model.graph.output}
    usual_names = {own: usual for usual, own in config.names.items()}
    feeds, cache, unknown = [], [], []
    for slot in slots:
        role, dtypes, ranks = _FEEDS.get(usual_names.get(slot.name, slot.name), ("", (), ()))
        if present := _present_of(slot.name, set(outputs)):
            cache.append(CacheTensor(slot, present, _cache_shape(slot, config, name)))
        elif slot.dtype in dtypes and slot.shape is not None and len(slot.shape) in ranks:
            feeds.append((role, slot))
        else:
            unknown.append(slot)
    ids = next((slot for role, slot in feeds if role == "ids"), None)
    if unknown or ids is None:
        raise _cannot_feed(unknown, name, is_language_model=bool(ids or cache))
    if not cache:
        raise ModelError(f"{name} takes no cache, so it cannot decode token by token.", _EXPORT)
    _check_free_length(ids, name)
    logits = config.names.get("logits", "logits")
    if logits not in outputs:
        raise ModelError(f"{name} has no output {logits!r}, so opfarm cannot choose a token.", _EXPORT)
    last = [dim.dim_value for dim in outputs[logits].type.tensor_type.shape.dim][-1:]
    sizes = [size for size in (config.vocabulary, ids.index_limit, *last) if size and size > 0]
    if not sizes:
        raise ModelError(f"{name} does not state the size of its vocabulary.", _EXPORT)
    # A table of positions bounds the context, whatever a file beside the model says.
    contexts = [config.context, *(slot.index_limit for role, slot in feeds if role == "positions")]
    language = LanguageModel(
        vocabulary=min(sizes),
        context=min(filter(None, contexts), default=None),
        cache_bytes_per_token=sum(tensor.size_bytes for tensor in cache if tensor.grows),
        state_bytes=sum(tensor.size_bytes for tensor in cache if not tensor.grows),
    )
    return DecoderPlan(feeds, cache, logits, config.shares_cache, language)


def _present_of(name: str, outputs: set[str]) -> str | None:
    names = (present + name.removeprefix(past) for past, present in _PAST if name.startswith(past))
    return next((name for name in names if name in outputs), None)


def _cache_shape(slot: InputSlot, config: DecoderConfig, name: str) -> tuple[int | None, ...]:
    if not slot.shape:
        raise ModelError(f"{name} does not state the shape of its input {slot.name!r}.", _EXPORT)
    free = [dim for dim in slot.shape if isinstance(dim, str) and not _BATCH.fullmatch(dim)]
    shape: list[int | None] = []
    for axis, dim in enumerate(slot.shape):
        if isinstance(dim, int) or dim not in free:
            shape.append(dim if isinstance(dim, int) else 1)
        elif None not in shape and (_LENGTH.fullmatch(dim) or free == [f"{slot.name}:{axis}"]):
            shape.append(None)
        elif config.head_size and axis == len(slot.shape) - 1:
            shape.append(config.head_size)
        else:
            raise ModelError(
                f"opfarm cannot tell the dimension {dim!r} of the input {slot.name!r} of {name}.",
                "Keep genai_config.json beside the model, or export the model with that dimension fixed.",
            )
    return tuple(shape)


def _check_free_length(ids: InputSlot, name: str) -> None:
    length = (ids.shape or ())[-1]
    if length == 1:
        raise ModelError(
            f"{name} takes one token at a time, so it cannot prefill a prompt.",
            "Give the export that does both, which is usually decoder_model_merged.onnx or model.onnx.",
        )
    if isinstance(length, int):
        raise fixed_window(f"{name} takes a fixed window of {length} tokens.")


def _cannot_feed(unknown: Sequence[InputSlot], name: str, *, is_language_model: bool) -> Exception:
    if not is_language_model:
        return SpecError(
            f"{name} is not a language model's decoder: it takes neither input_ids nor a cache.",
            "Leave --prompt, --decode and --depth out.",
        )
    named = ", ".join(f"{slot.name!r} ({slot.dtype}{list(slot.shape or ())})" for slot in unknown[:4])
    more = f" and {len(unknown) - 4} more" if len(unknown) > 4 else ""
    return ModelError(
        f"opfarm cannot tell what to feed to {named}{more} of {name}." if named else f"{name} takes no ids.",
        f"It feeds {', '.join(_FEEDS)}, and each past… input that has a present… output.",
    )
