"""What the files beside a language model say of it: `genai_config.json`, or Transformers' `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, Field, PositiveInt, ValidationError

from opfarm.errors import ModelError

GENAI_CONFIG = "genai_config.json"
_MOST_BYTES = 10**7


@dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int | None = None
    context: int | None = None
    head_size: int | None = None
    shares_cache: bool = False
    """The past and the present may be one buffer."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The model's own names for its inputs and outputs, by their usual ones."""
    filename: str | None = None


def _at(*path: str, default: object = None) -> Any:
    return Field(default, validation_alias=AliasPath(*path))


class _GenaiFile(BaseModel):
    vocabulary: PositiveInt | None = _at("model", "vocab_size")
    context: PositiveInt | None = _at("model", "context_length")
    head_size: PositiveInt | None = _at("model", "decoder", "head_size")
    filename: str | None = _at("model", "decoder", "filename")
    inputs: dict[str, Any] = _at("model", "decoder", "inputs", default={})
    outputs: dict[str, Any] = _at("model", "decoder", "outputs", default={})
    pipeline: Any = _at("model", "decoder", "pipeline")
    shares_cache: bool = _at("search", "past_present_share_buffer", default=False)


class _TransformersFile(BaseModel):
    context: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("max_position_embeddings", "n_positions")
    )


F = TypeVar("F", _GenaiFile, _TransformersFile)


def fixed_window(cause: str) -> ModelError:
    return ModelError(
        f"{cause} opfarm cannot drive QNN's fixed-window pipelines.",
        "Run it with Genie, as `genie-t2t-run --profile FILE`, and give that file to `opfarm import`.",
    )


def read_genai_config(path: Path) -> DecoderConfig:
    read = _read(path, _GenaiFile)
    if read.pipeline:
        raise fixed_window(f"{path} describes a pipeline of several models.")
    names = {usual: own for usual, own in (read.inputs | read.outputs).items() if isinstance(own, str)}
    return DecoderConfig(
        read.vocabulary, read.context, read.head_size, read.shares_cache, names, read.filename
    )


def config_beside(model: Path) -> DecoderConfig:
    """transformers.js keeps its models in a folder `onnx`, below the configuration."""
    folder = model.parent
    if (folder / GENAI_CONFIG).is_file():
        return read_genai_config(folder / GENAI_CONFIG)
    for place in (folder, *([folder.parent] if folder.name == "onnx" else [])):
        if (place / "config.json").is_file():
            return DecoderConfig(context=_read(place / "config.json", _TransformersFile).context)
    return DecoderConfig()


def files_beside(model: Path) -> dict[str, Path]:
    """What goes with the model, since its plan is made again where the job runs."""
    path = model.parent / GENAI_CONFIG
    return {GENAI_CONFIG: path} if path.is_file() else {}


def decoder_in(folder: Path) -> Path | None:
    if not (folder / GENAI_CONFIG).is_file():
        return None
    name = read_genai_config(folder / GENAI_CONFIG).filename or "model.onnx"
    if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
        raise ModelError(f"{folder / GENAI_CONFIG} names {name!r}, which is not inside its folder.")
    return folder / name


def _read(path: Path, kind: type[F]) -> F:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ModelError(f"{path} is larger than the limit of 10 MB.", "Export the model again.")
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except OSError as error:
        cause = error.strerror or str(error)
    raise ModelError(f"Cannot read {path}: {cause}.", "Correct it, or export the model again.")
