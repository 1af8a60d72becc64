"""The farm's status, its tokens and its upkeep at a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from opfarm.reports.terminal.console import fields, joined, plain, table
from opfarm.reports.text import counted
from opfarm.units import format_bytes

if TYPE_CHECKING:
    from opfarm.access.tokens import Token
    from opfarm.service.backups import Backup
    from opfarm.service.control import FarmStatus
    from opfarm.service.retention import Pruned


def render_status(status: "FarmStatus") -> RenderableType:
    hosts = ", ".join(worker.host for worker in status.workers)
    down = "down. `opfarm run` works without it; `opfarm up` starts it."
    full = f"{status.full_disk or 'A disk is full.'} Jobs wait until there is room; see `opfarm prune`."
    return fields(
        [
            ("Farm", plain("up", "green") if status.up else down),
            ("Disk", plain(full, "red") if status.waiting_for_room else None),
            ("URL", status.url and f"{status.url} (`opfarm dashboard` logs you in)"),
            ("Workers", hosts and f"{counted(len(status.workers), 'worker')}, for: {hosts}"),
            ("Processes", joined(*(f"{name} {pid}" for name, pid in status.processes.items()))),
            ("Devices", joined(*(f"{count} {state}" for state, count in status.devices.items() if count))),
            ("Jobs", joined(*(f"{count} {state}" for state, count in status.jobs.items()))),
            ("Home", status.home),
            ("Database", None if (status.database or "").startswith(status.home or "") else status.database),
            ("Log", status.log if status.processes else None),
        ]
    )


def render_tokens(tokens: Sequence["Token"]) -> RenderableType:
    if not tokens:
        return plain("No tokens. `opfarm token create NAME --role ROLE` makes one.")
    rows = [
        [
            t.name,
            t.role,
            t.user,
            f"{t.created_at:%F} by {t.created_by}",
            f"{t.revoked_at:%F}" if t.revoked_at else None,
        ]
        for t in tokens
    ]
    return table(["name", "role", "user", "created", "revoked"], rows)


def render_pruned(done: "Pruned") -> RenderableType:
    verb = "Would remove" if done.dry_run else "Removed"
    going, kept = _files(done.files, done.size_bytes), _files(done.kept_files, done.kept_bytes)
    return plain(f"{verb} {going}, leaving {kept}.")


def render_backup(verb: str, backup: "Backup") -> RenderableType:
    contents = f"{counted(backup.jobs, 'job')} and {_files(backup.files, backup.size_bytes)}"
    lines = [f"{verb} {contents}, as of {backup.created_at:%F %T} UTC."]
    lines += [f"The stored file {sha256} was damaged, and is left out." for sha256 in backup.damaged]
    return plain(" ".join(lines))


def _files(count: int, size_bytes: int) -> str:
    return f"{counted(count, 'file')} ({format_bytes(size_bytes)})"
