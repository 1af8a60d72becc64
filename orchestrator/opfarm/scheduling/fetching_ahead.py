"""A lab host downloads the files of each busy device's next job, so the device need not wait for them."""

import logging
import threading

from opfarm.errors import OpfarmError
from opfarm.scheduling.dispatch import busy_devices, likely_next
from opfarm.store.database import Store
from opfarm.store.file_cache import FileCache
from opfarm.store.tables import JobRow
from opfarm_protocol.spec import JobSpec

_EVERY_S = 2
log = logging.getLogger(__name__)


class AheadFetcher:
    def __init__(self, store: Store, cache: FileCache, host: str) -> None:
        self._store = store
        self._cache = cache
        self._host = host
        self._settled: set[int] = set()
        """The numbers of those next jobs whose files need no further look."""

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(_EVERY_S):
            try:
                self.step()
            except Exception as error:  # If it lasts, the job itself will meet it, and tell.
                unforeseen = not isinstance(error, OpfarmError | OSError)
                log.info("Could not fetch a job's files ahead: %s", error, exc_info=unforeseen)

    def step(self) -> None:
        """The host's own processor is left alone while it is the device."""
        with self._store.read() as session:
            devices = busy_devices(session, self._host)
            if any(device.url.startswith("local:") for device in devices):
                return
            numbers = {number for device in devices if (number := likely_next(session, device))}
            specs = {number: session.get_one(JobRow, number).spec for number in numbers - self._settled}
        self._settled &= numbers
        for number, spec in sorted(specs.items()):
            if self._cache.is_transferring:  # A device is waiting for that one.
                return
            self._settled.add(number)
            folders = JobSpec.model_validate(spec).folders() if spec else ()
            self._cache.fetch_if_room([file for folder in folders for file in folder])
