"""Stores an import as a job that has succeeded, with the files that it came from."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from opfarm.importing.detection import import_profiles, sources_of
from opfarm.importing.format import ImportedProfile
from opfarm.store.database import Store, now
from opfarm.store.files import FileStore
from opfarm.store.jobs import log_event, new_job_id, save_artifacts, save_measurements
from opfarm.store.tables import JobRow
from opfarm_protocol.base import FileRef


def keep_import(
    store: Store, paths: Sequence[Path], model: str | None, labels: Mapping[str, str], owner: str
) -> str:
    names = [re.sub(r"[\r\n]", " ", os.fsencode(path.name).decode(errors="replace")) for path in paths]
    names = [name if names.count(name) == 1 else f"{number}-{name}" for number, name in enumerate(names, 1)]
    with store.files.scratch() as folder:
        imported, files = _read_and_copy(paths, names, aside := FileStore(Path(folder)))
        for file in files:
            store.files.adopt(aside, file)
    model = model or imported.model_name or names[0]
    device = imported.device
    with store.write() as session:
        job = JobRow(
            id=new_job_id(),
            status="succeeded",
            owner=owner,
            labels=dict(labels),
            model_name=model,
            device_name=device.name if device else None,
            summary={"model": {"name": model}, "device": device.model_dump() if device else None},
            submitted_at=now(session),
            finished_at=now(session),
        )
        save_measurements(job, imported.measurements)
        session.add(job)
        session.flush()
        save_artifacts(session, job, job.attempts, files)
        log_event(session, job.id, f"Imported from {', '.join(names)}.")
    return job.id


def _read_and_copy(
    paths: Sequence[Path], names: Sequence[str], files: FileStore
) -> tuple[ImportedProfile, list[FileRef]]:
    """Both at once. A refusal closes the files, which ends the copying."""
    with ThreadPoolExecutor(1) as pool, ExitStack() as opened:
        streams = [opened.enter_context(source.open()) for source in sources_of(paths)]
        copies = pool.map(files.add_stream, streams, names)
        return import_profiles(paths), list(copies)
