"""What every protocol model shares."""

from enum import Enum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


def _inside_folder(name: str) -> str:
    if any(part in ("", ".", "..") for part in name.split("/")) or any(c in name for c in "\0\n\r"):
        raise ValueError(f"{name!r} is not a plain relative path")
    return name


RelativePath = Annotated[str, AfterValidator(_inside_folder)]


class ShownTo(Enum):
    """Marks a field, in its `Annotated` type, that the server leaves empty for other remote callers."""

    NOBODY = "nobody"
    ADMIN = "admin"


class Message(BaseModel):
    """Unknown fields are ignored, so an older reader accepts a newer writer."""

    model_config = ConfigDict(extra="ignore", populate_by_name=True, serialize_by_alias=True)


class FileRef(Message):
    """A file, named by its content. `name` is where it goes inside its folder."""

    model_config = ConfigDict(frozen=True)

    name: RelativePath
    sha256: Sha256
    size_bytes: int


class Notice(Message):
    """Something that the reader of a result must know. Scripts match on `code`."""

    code: str
    message: str


class Node(Message):
    name: str
    type: str
