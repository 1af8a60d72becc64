"""Settles what a language model is asked to do: how many tokens, and which ids."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opfarm.errors import SpecError
from opfarm.models.description import InputSlot, LanguageModel
from opfarm.models.generated import Array
from opfarm.models.inputs import GivenInput, read_given
from opfarm.store.files import FileStore
from opfarm_protocol.options import USUAL_DECODE, USUAL_PROMPT, JobOptions
from opfarm_protocol.spec import InputSpec

IDS = "input_ids"


@dataclass(frozen=True)
class TokenWorkload:
    prompt: int
    decode: int
    depth: int
    cache_bytes: int
    ids: InputSpec
    """Those that are already in the cache, and then the prompt's."""


def settle_workload(
    model: LanguageModel, name: str, asked: JobOptions, given: Sequence[GivenInput], files: FileStore
) -> TokenWorkload:
    depth, decode = asked.depth or 0, asked.decode or USUAL_DECODE
    own = read_given(given, [InputSlot(IDS, "int32", (1, "tokens"))]).get(IDS)
    ids = None if own is None else _checked_ids(own, model.vocabulary)
    prompt = asked.prompt or (USUAL_PROMPT if ids is None else max(1, len(ids) - depth))
    length = depth + prompt + decode
    if model.context and length > model.context:
        raise SpecError(
            f"{name} has a context of {model.context:,} tokens, but a depth of {depth:,}, a prompt of "
            f"{prompt:,} and {decode:,} decode steps need {length:,}.",
            "Lower --depth, --prompt or --decode.",
        )
    if ids is None:
        ids = np.random.default_rng(asked.seed).integers(model.vocabulary, size=depth + prompt)
    elif len(ids) < depth + prompt:
        raise SpecError(
            f"{IDS} holds {len(ids):,} ids, but a depth of {depth:,} and a prompt of {prompt:,} need "
            f"{depth + prompt:,}.",
            "Give more ids, or lower --depth or --prompt.",
        )
    file = files.add_stream(io.BytesIO(ids[: depth + prompt].astype("<i4").tobytes()), "input-0.bin")
    spec = InputSpec(name=IDS, dtype="int32", shape=[1, depth + prompt], file=file, generated=own is None)
    cache_bytes = model.state_bytes + model.cache_bytes_per_token * length
    return TokenWorkload(prompt, decode, depth, cache_bytes, spec)


def _checked_ids(array: Array, vocabulary: int) -> Array:
    if array.dtype.kind not in "iu" or not array.ndim or not array.size or array.size != array.shape[-1]:
        raise SpecError(
            f"{IDS} must be one row of whole numbers, but it is {array.dtype}{list(array.shape)}.",
            "Save the ids of one prompt, with the shape [N] or [1, N].",
        )
    if len(outside := array[(array < 0) | (array >= vocabulary)]):
        raise SpecError(
            f"{IDS} holds the id {outside[0]}, but the model's ids are 0 to {vocabulary - 1:,}.",
            "Use the tokenizer of this model.",
        )
    return array.ravel()
