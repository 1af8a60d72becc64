"""Which processes are still there: the holders of leases, and the workers."""

import os

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from opfarm.host_identity import machine_by_name, machine_id
from opfarm.store.database import now
from opfarm.store.tables import WorkerRow

SILENT_AFTER_S = 20
_SEEN_SINCE = select(WorkerRow).where(WorkerRow.seen_at >= bindparam("moment")).order_by(WorkerRow.host)


def this_process() -> str:
    return f"{machine_id()}/{os.getpid()}"


def runs_here(process: str) -> bool:
    """Release 0.1.0 named a Mac's processes by its host name too."""
    return process.rpartition("/")[0] in (machine_id(), machine_by_name())


def has_ended(process: str) -> bool:
    """True only when this machine can tell, which spares waiting for a lease to run out."""
    if process == this_process() or not runs_here(process):
        return False
    import psutil  # Slow to import, and a run without a farm has no other process to ask about.

    try:
        return psutil.Process(int(process.rpartition("/")[2])).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def announce(session: Session, host: str) -> None:
    moment = now(session)
    if row := session.get(WorkerRow, this_process()):
        row.seen_at, row.host = moment, host
    else:
        session.execute(delete(WorkerRow).where(WorkerRow.seen_at < moment - SILENT_AFTER_S))
        session.add(WorkerRow(id=this_process(), host=host, started_at=moment, seen_at=moment))


def withdraw(session: Session) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.id == this_process()))


def live_workers(session: Session) -> list[WorkerRow]:
    recent = session.scalars(_SEEN_SINCE, {"moment": now(session) - SILENT_AFTER_S})
    return [row for row in recent if not has_ended(row.id)]


def live_hosts(session: Session) -> set[str]:
    return {row.host for row in live_workers(session)}
