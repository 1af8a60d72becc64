"""The farm's status, its tokens, its upkeep and its bundles at a terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from opfarm.access.tokens import Token
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.catalog import BundleInfo
from opfarm.bundles.declaration import flatten
from opfarm.reports.terminal.console import Cell, fields, joined, plain, table
from opfarm.reports.text import counted
from opfarm.service.backups import Backup
from opfarm.service.control import FarmStatus
from opfarm.service.retention import Pruned
from opfarm.units import format_bytes


def render_status(status: FarmStatus) -> RenderableType:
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


def render_tokens(tokens: Sequence[Token]) -> RenderableType:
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


def render_pruned(done: Pruned) -> RenderableType:
    verb = "Would remove" if done.dry_run else "Removed"
    going, kept = _files(done.files, done.size_bytes), _files(done.kept_files, done.kept_bytes)
    return plain(f"{verb} {going}, leaving {kept}.")


def render_backup(verb: str, backup: Backup) -> RenderableType:
    contents = f"{counted(backup.jobs, 'job')} and {_files(backup.files, backup.size_bytes)}"
    lines = [f"{verb} {contents}, as of {backup.created_at:%F %T} UTC."]
    lines += [f"The stored file {sha256} was damaged, and is left out." for sha256 in backup.damaged]
    return plain(" ".join(lines))


def _files(count: int, size_bytes: int) -> str:
    return f"{counted(count, 'file')} ({format_bytes(size_bytes)})"


def render_bundles(bundles: Sequence[BundleInfo]) -> RenderableType:
    if not bundles:
        return plain(
            "No bundles yet. A job fetches its default one; `opfarm bundle add NAME SOURCE` adds yours."
        )
    rows: list[list[Cell]] = [
        [
            each.name,
            _components(each),
            ", ".join(each.platforms),
            each.command["command"][0] if each.command else None,
        ]
        for each in bundles
    ]
    return table(["name", "components", "platforms", "program"], rows)


def render_bundle(bundle: BundleInfo) -> RenderableType:
    about: list[tuple[str, Cell]] = [
        ("Components", _components(bundle)),
        ("Sources", "\n".join(bundle.sources)),
        ("Platforms", ", ".join(bundle.platforms) or "whichever it is used on"),
        ("Command", " ".join(flatten(bundle.command["command"])) if bundle.command else None),
        ("Added", joined(f"{bundle.added_at:%Y-%m-%d %H:%M} UTC", bundle.default and "as a job's default")),
    ]
    builds = [_build(platform, build) for platform, build in bundle.builds.items()]
    return Group(plain(bundle.name, "bold"), fields(about), *builds)


def _components(bundle: BundleInfo) -> str:
    return joined(*(f"{name} {version}" for name, version in bundle.components.items()))


def _build(platform: str, build: Bundle) -> RenderableType:
    rows = [
        [file.name, format_bytes(file.size_bytes)]
        for file in build.files
        if not file.name.startswith("include/")
    ]
    return Group(plain(""), table([f"for {platform}", ">size"], rows))
