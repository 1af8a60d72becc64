"""`farm.jobs`: what `opfarm job` does."""

import builtins
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from opfarm.api.farm_link import FarmLink
from opfarm.api.operations import jobs
from opfarm.api.operations.jobs import Logs, NewJob
from opfarm.api.options import PathLike
from opfarm.api.waiting import OnUpdate as OnUpdate
from opfarm.api.waiting import wait_for_jobs
from opfarm.errors import SpecError, suggest
from opfarm.scheduling.model_blocks import Block
from opfarm_protocol.result import Result, Status
from opfarm_protocol.spec import JobSpec

JobRef = str | Result
"""A job, its id, or the start of its id."""


def id_of(job: JobRef) -> str:
    return job if isinstance(job, str) else job.id


def submit_spec(link: FarmLink, spec: JobSpec, queueing: dict[str, Any]) -> list[Result]:
    """Over a network there is always a key, so that a request whose answer was lost can be sent again."""
    new = NewJob.of(spec=spec, **queueing)
    if new.idempotency_key is None and link.store is None:
        new.idempotency_key = str(uuid.uuid4())
    return link.call(jobs.submit_jobs, new)


class Jobs:
    def __init__(self, link: FarmLink) -> None:
        self._link = link

    def show(self, job: JobRef) -> Result:
        return self._link.call(jobs.show_job, id_of(job))

    def list(
        self,
        *,
        limit: int = 50,
        status: Status | Sequence[Status] = (),
        model: str | None = None,
        device: str | None = None,
        owner: str | None = None,
        sweep: str | None = None,
        labels: Mapping[str, object] = {},
        before: JobRef | None = None,
    ) -> builtins.list[Result]:
        """Newest first, with the long fields left empty. `before` is the last job of the previous page."""
        statuses = (status,) if isinstance(status, str) else tuple(status)
        if unknown := [given for given in statuses if given not in get_args(Status)]:
            raise SpecError(f"There is no status {unknown[0]!r}.", suggest(unknown[0], get_args(Status)))
        return self._link.collect(
            jobs.list_jobs,
            limit,
            status=statuses,
            model=model,
            device=device,
            owner=owner,
            sweep=sweep,
            label=tuple(f"{key}={value}" for key, value in labels.items()),
            cursor=None if before is None else id_of(before),
        )

    def wait(
        self, job: JobRef, *, timeout_s: float | None = None, on_update: OnUpdate | None = None
    ) -> Result:
        """Until it has ended, however it ends. With no farm up, this process runs it."""
        return self.wait_all([job], timeout_s=timeout_s, on_update=on_update)[0]

    def wait_all(
        self,
        waited: Sequence[JobRef],
        *,
        timeout_s: float | None = None,
        on_update: OnUpdate | None = None,
        cancel_on_interrupt: bool = False,
    ) -> builtins.list[Result]:
        """Ctrl-C cancels the jobs if this process is running them, or if `cancel_on_interrupt` says so."""
        ids = [id_of(job) for job in waited]
        wait_for_jobs(self._link, ids, timeout_s, on_update, cancel_on_interrupt)
        return [self.show(job) for job in ids]

    def cancel(self, job: JobRef, *, timeout_s: float | None = 60) -> Result:
        """Returns once its runner has been stopped. A job that has ended stays as it is."""
        return self.wait(self._link.call(jobs.cancel_job, id_of(job)), timeout_s=timeout_s)

    def retry(self, job: JobRef) -> Result:
        """Queue a new job with an ended one's files and options."""
        return self._link.call(jobs.retry_job, id_of(job))

    def blocked(self) -> builtins.list[Block]:
        """The models that are kept off the fleet, because devices went down under them."""
        return self._link.call(jobs.list_blocks)

    def unblock(self, model: str) -> builtins.list[Block]:
        """By the model's name, or the start of its hash."""
        return self._link.call(jobs.unblock_model, model)

    def logs(self, job: JobRef) -> Logs:
        """What happened to it, and what each runner printed."""
        return self._link.call(jobs.job_logs, id_of(job))

    def fetch(self, job: JobRef, folder: PathLike) -> builtins.list[Path]:
        """Copy its raw files into a folder. Its outputs follow, as `outputs/NAME.npy`."""
        from opfarm.api.output_files import save_outputs

        root, copies, result = Path(folder).expanduser().resolve(), [], self.show(job)
        for artifact in result.artifacts:
            target = root / artifact.name
            if not target.resolve().is_relative_to(root):  # On Windows, by a backslash or a drive.
                raise SpecError(f"The file {artifact.name} would lie outside {root}.", "Choose a new folder.")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                self._link.copy_file(artifact.sha256, target)
            except OSError as error:
                raise SpecError(
                    f"Cannot write {target}: {error.strerror}.", "Choose another folder."
                ) from error
            copies.append(target)
        raw = {artifact.sha256: path for artifact, path in zip(result.artifacts, copies, strict=True)}
        return copies + save_outputs(result.outputs, raw, root / "outputs")
