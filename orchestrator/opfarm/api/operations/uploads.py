"""Files that were uploaded as they are, and that the server reads: models and profiles."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from opfarm.access.tokens import Caller
from opfarm.api.operations.jobs import show_job
from opfarm.api.operations.operation import Body, operation
from opfarm.errors import OpfarmError
from opfarm.store.database import Store
from opfarm_protocol.base import RelativePath, Sha256
from opfarm_protocol.options import JOB_OPTIONS
from opfarm_protocol.result import Result
from opfarm_protocol.spec import MAX_SAMPLES, JobSpec, OptionFields

_Name = Annotated[RelativePath, Field(max_length=250)]


class Upload(Body):
    name: _Name
    sha256: Sha256


class InputUpload(Body):
    name: str | None = Field(
        default=None,
        description="Of the model's input. Null for its only input, or for an `.npz` of named arrays.",
    )
    sha256: Sha256 = Field(description="Of an `.npy` or `.npz` file.")


class NewSpec(Body, OptionFields):
    """Each option is the flag of the same name of `opfarm run`."""

    model: Upload
    files: list[Upload] = Field(
        default=[], description="Weights and context binaries, by their paths from the model's folder."
    )
    inputs: list[InputUpload] = []
    reference: Upload | None = Field(default=None, description="A model, or an `.npz` of expected outputs.")
    reference_files: list[Upload] = Field(default=[], description="As `files`, for the reference.")
    samples: list[Upload] = Field(default=[], max_length=MAX_SAMPLES, description="Each an `.npz` of inputs.")


class NewImport(Body):
    files: list[Upload] = Field(min_length=1)
    model: str | None = Field(default=None, description="Names the result.")
    labels: dict[str, str] = {}


@operation("POST", "/specs", "user", repeatable=True)
def make_spec(store: Store, caller: Caller, body: NewSpec) -> JobSpec:
    """Read an uploaded model and make its inputs. Nothing runs until the spec is submitted as a job."""
    from opfarm.api.spec_checks import check_sample_names, check_user_options
    from opfarm.runtimes.registry import runtime_for
    from opfarm.scheduling.request import RunRequest, build_spec

    files = {f"model/{file.name}": file.sha256 for file in (*body.files, body.model)}
    files |= {f"input-{index}/input-{index}": given.sha256 for index, given in enumerate(body.inputs)}
    if body.reference:
        files |= {f"reference/{file.name}": file.sha256 for file in (*body.reference_files, body.reference)}
    check_sample_names([file.name for file in body.samples])
    files |= {f"samples/{file.name}": file.sha256 for file in body.samples}
    with laid_out(store, caller, files) as folder:
        model = folder / "model" / body.model.name
        if not caller.may("admin"):  # Before the model is read, since an option may name a file to read.
            check_user_options(runtime_for(model, body.runtime, body.backend), body.options)
        inputs = [(given.name, folder / f"input-{n}/input-{n}") for n, given in enumerate(body.inputs)]
        options = body.model_dump(include=set(JOB_OPTIONS))
        options["reference"] = body.reference and folder / "reference" / body.reference.name
        options["samples"] = folder / "samples" if body.samples else None
        return build_spec(RunRequest(model, inputs=inputs, **options), store.files)


@operation("POST", "/imports", "user")
def import_uploads(store: Store, caller: Caller, body: NewImport) -> Result:
    """Make one result of profile files that were made elsewhere."""
    from opfarm.api.spec_checks import check_labels
    from opfarm.importing.save_import import keep_import

    check_labels(body.labels)
    files = {f"{index}/{file.name}": file.sha256 for index, file in enumerate(body.files)}
    with laid_out(store, caller, files) as folder:
        job = keep_import(store, [folder / name for name in files], body.model, body.labels, caller.name)
    return show_job(store, caller, job)


@contextmanager
def laid_out(store: Store, caller: Caller, files: Mapping[str, str]) -> Iterator[Path]:
    """Under their own names, which readers go by. An error names each without its first folder."""
    from opfarm.api.spec_checks import Vetting, check_layout

    check_layout(list(files))
    vetting = Vetting(store, caller)
    with store.files.scratch() as scratch:
        for name, sha256 in files.items():
            vetting.size_of(sha256, name.partition("/")[2])
            target = Path(scratch, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                target.hardlink_to(store.files.path(sha256))
            except OSError:
                shutil.copyfile(store.files.path(sha256), target)
        try:
            yield Path(scratch)
        except OpfarmError as error:
            for first in {name.partition("/")[0] for name in files}:
                error.message = error.message.replace(f"{scratch}/{first}/", "")
            raise
