"""What an uploaded model needs, for a client that cannot read it: the dashboard's form."""

from pydantic import Field

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Body, operation
from opfarm.api.operations.uploads import Upload, laid_out
from opfarm.store.database import Store
from opfarm_protocol.base import Message


class NewOutline(Body):
    model: Upload
    runtime: str | None = None
    backend: str | None = None
    options: dict[str, str] = Field(
        default={}, description="These three are a job's, and may decide which inputs the model has."
    )


class OutlinedInput(Message):
    name: str
    dtype: str
    shape: list[int | str] | None
    """A free dimension is its name. Null where even the rank is unknown."""


class UploadOutline(Message):
    inputs: list[OutlinedInput]
    dims: list[str]
    """The free dimensions of the inputs that it cannot run without."""
    derived_dims: list[str]
    """Those of them that follow from the others, unless they are given."""
    files: list[str]
    """Its weights and context binaries, by their paths from its folder."""
    file_suffix: str | None
    """Where it needs files that it does not name: how their names end."""


@operation("POST", "/outlines", "user", repeatable=True)
def outline_model(store: Store, caller: Caller, body: NewOutline) -> UploadOutline:
    """Read an uploaded model's inputs, and the names of the files that must be uploaded with it."""
    from opfarm.api.spec_checks import check_user_options
    from opfarm.models.dimensions import Formula, free_dims
    from opfarm.runtimes.base import Request
    from opfarm.runtimes.registry import runtime_for

    name = f"model/{body.model.name}"
    with laid_out(store, caller, {name: body.model.sha256}) as folder:
        runtime = runtime_for(folder / name, body.runtime, body.backend)
        if not caller.may("admin"):
            check_user_options(runtime, body.options)
        outline = runtime.outline(Request(folder / name, folder, body.backend, body.options))
    free = free_dims([slot for slot in outline.inputs if slot.required])
    return UploadOutline(
        inputs=[OutlinedInput.model_validate(slot, from_attributes=True) for slot in outline.inputs],
        dims=free,
        derived_dims=[name for name in free if (terms := Formula(name).terms) and terms <= set(free)],
        files=outline.companions,
        file_suffix=outline.companion_suffix,
    )
