"""Hands profile files to the farm, which reads them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from opfarm.api.farm_link import FarmLink
from opfarm.api.operations.jobs import show_job
from opfarm.api.operations.uploads import NewImport, Upload, import_uploads
from opfarm.errors import SpecError
from opfarm.scheduling.queue import current_user
from opfarm_protocol.result import Result


def import_files(
    link: FarmLink, paths: Sequence[Path], model: str | None, labels: Mapping[str, str]
) -> Result:
    if link.store:  # Read where they lie, so that a file that is refused is not kept.
        from opfarm.api.spec_checks import check_labels
        from opfarm.importing.save_import import keep_import

        check_labels(labels)
        return link.call(show_job, keep_import(link.store, paths, model, labels, current_user()))
    files = [_upload(link, path) for path in paths]
    return link.call(import_uploads, NewImport.of(files=files, model=model, labels=dict(labels)))


def _upload(link: FarmLink, path: Path) -> Upload:
    name = " ".join(os.fsencode(path.name).decode(errors="replace").splitlines())
    try:
        return Upload.of(name=name, sha256=link.files.add(path, "profile").sha256)
    except OSError as error:
        raise SpecError(f"Cannot read {path}: {error.strerror}.", "Name a profile file.") from error
