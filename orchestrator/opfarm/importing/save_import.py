"""Stores an import as a job that has succeeded, with the files that it came from."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from opfarm.importing.detection import import_profiles
from opfarm.store.database import Store, now
from opfarm.store.jobs import log_event, new_job_id, save_artifacts, save_measurements
from opfarm.store.tables import JobRow


def keep_import(
    store: Store, paths: Sequence[Path], model: str | None, labels: Mapping[str, str], owner: str
) -> str:
    imported = import_profiles(paths)
    names = [re.sub(r"[\r\n]", " ", os.fsencode(path.name).decode(errors="replace")) for path in paths]
    names = [name if names.count(name) == 1 else f"{number}-{name}" for number, name in enumerate(names, 1)]
    files = [store.files.add(path, name) for path, name in zip(paths, names, strict=True)]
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
