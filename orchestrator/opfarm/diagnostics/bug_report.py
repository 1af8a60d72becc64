"""The archive of `opfarm doctor --report`: what was read, without what tells whose device it is."""

import io
import json
import platform
import re
import socket
import sys
import zipfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from urllib.parse import unquote

from opfarm.diagnostics.device_checks import CheckedJob
from opfarm.diagnostics.doctor import Examination
from opfarm.diagnostics.findings import CheckResult
from opfarm.diagnostics.masking import Mask, public_facts, public_sensors, public_system_log
from opfarm.fleet.device import LOCAL
from opfarm.fleet.facts import private_words
from opfarm.home import cache_folder
from opfarm.runtimes.rounds import LOG, SPOOL
from opfarm.scheduling.presence import live_hosts
from opfarm.scheduling.queue import current_user
from opfarm.store.database import Store
from opfarm_protocol.base import FileRef

_FORMAT = 1
_LEFT_OUT = "The device or the host stopped the job. The reason is left out, as it may name hosts and users."


def bug_report(store: Store, examination: Examination) -> bytes:
    """A zip file. Its `facts.txt` and `sensors.txt` are still in the form that the parsers read."""

    def content(file: FileRef) -> bytes:
        return store.files.path(file.sha256).read_bytes()

    readings = {file.name: content(file) for file in examination.jobs[0].journal.readings or ()}
    mask = Mask([*_names(store, examination), *private_words(readings.get("facts.txt", b""))])
    summary = {
        "format": _FORMAT,
        "opfarm": version("opfarm"),
        "host": {
            "system": platform.system(),
            "arch": platform.machine(),
            "python": platform.python_version(),
        },
        "transport": examination.device.url.partition(":")[0],
        "findings": [_public_finding(each, examination.jobs, mask) for each in examination.findings],
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("report.json", json.dumps(summary, indent=2))
        if readings:
            members.writestr("facts.txt", public_facts(readings["facts.txt"], mask))
            members.writestr("sensors.txt", public_sensors(readings["sensors.txt"].decode(errors="replace")))
        for job in examination.jobs:
            for name, file in _logs(job):
                text = content(file).decode(errors="replace")
                shown = public_system_log(text) if name == "system.log" else text
                members.writestr(f"{job.backend}/{name}", mask(shown))
    return archive.getvalue()


def _logs(job: CheckedJob) -> Iterator[tuple[str, FileRef]]:
    for done in (*job.journal.rounds, *job.journal.failed_rounds):
        yield from ((f"{done.name}/{file.name}", file) for file in done.files if file.name in (LOG, SPOOL))
    yield from ((file.name, file) for file in job.journal.logs)


def _public_finding(finding: CheckResult, jobs: Iterable[CheckedJob], mask: Mask) -> dict[str, str | None]:
    message, hint = mask(finding.message), finding.hint and mask(finding.hint)
    # Such a message may hold names that only ssh's configuration or another user's reservation gave.
    for journal in (job.journal for job in jobs if job.finding is finding):
        if not journal.facts or (journal.error and journal.error.kind in ("device", "infrastructure")):
            message, hint = _LEFT_OUT, None
    subject = "host" if finding.subject == "host" else "device"
    return {**finding.model_dump(), "subject": subject, "message": message, "hint": hint}


def _names(store: Store, examination: Examination) -> set[str]:
    device = examination.device
    with store.read() as session:
        hosts = [
            *live_hosts(session),
            device.host,
            socket.gethostname(),
            socket.gethostname().partition(".")[0],
        ]
    address = [unquote(part) for part in re.split(r"[@:/?&=\[\]]", device.url.partition("://")[2])]
    folders = [str(folder) for folder in (store.home, cache_folder(), sys.prefix, Path.home())]
    accounts = [current_user(), Path.home().name, device.key_file or ""]
    return {device.name, *hosts, *address, *folders, *accounts} - {LOCAL}
