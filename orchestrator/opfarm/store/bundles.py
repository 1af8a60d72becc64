"""Bundles' definitions, their files for each platform, and the models that they compiled."""

from sqlalchemy import bindparam, select

from opfarm.store.database import Store, now
from opfarm.store.tables import BundleBuildRow, BundleRow, CompiledRow, Document, JobRow

_BUILT_HERE = (BundleBuildRow.bundle == BundleRow.name) & (BundleBuildRow.platform == bindparam("platform"))
_FIND = (
    select(BundleRow.definition, BundleBuildRow.manifest)
    .outerjoin(BundleBuildRow, _BUILT_HERE)
    .where(BundleRow.name == bindparam("name"))
)


def find(store: Store, name: str, platform: str = "") -> tuple[Document | None, Document | None]:
    """The bundle's definition, and its build for `platform`."""
    with store.read() as session:
        row = session.execute(_FIND, {"name": name, "platform": platform}).first()
    return (row.definition, row.manifest) if row else (None, None)


def everything(store: Store) -> list[tuple[BundleRow, dict[str, Document]]]:
    """Each bundle with its builds, by platform."""
    with store.read() as session:
        builds = session.scalars(select(BundleBuildRow).order_by(BundleBuildRow.platform)).all()
        rows = session.scalars(select(BundleRow).order_by(BundleRow.name)).all()
    return [(row, {b.platform: b.manifest for b in builds if b.bundle == row.name}) for row in rows]


def names(store: Store) -> list[str]:
    with store.read() as session:
        return list(session.scalars(select(BundleRow.name).order_by(BundleRow.name)))


def define(store: Store, name: str, definition: Document) -> Document:
    """The definition that the name now has: an earlier one, if there is one."""
    with store.write() as session:
        if row := session.get(BundleRow, name):
            return row.definition
        session.add(BundleRow(name=name, definition=definition, added_at=now(session)))
    return definition


def keep_build(store: Store, name: str, definition: Document, platform: str, manifest: Document) -> Document:
    """The first build wins. One whose bundle was removed or defined anew meanwhile is not kept."""
    with store.write() as session:
        row = session.get(BundleRow, name)
        if row and row.definition == definition:
            if build := session.get(BundleBuildRow, (name, platform)):
                return build.manifest
            session.add(BundleBuildRow(bundle=name, platform=platform, manifest=manifest))
    return manifest


def remove_unless_used(store: Store, name: str) -> list[str]:
    """The unfinished jobs that name the bundle. It is removed only if there are none."""
    unfinished = select(JobRow.id).where(JobRow.status.in_(("queued", "running"))).order_by(JobRow.number)
    with store.write() as session:
        users = list(session.scalars(unfinished.where(JobRow.spec["bundle"].as_string() == name)))
        if not users and (row := session.get(BundleRow, name)):
            session.delete(row)
    return users


def find_compiled(store: Store, key: str) -> Document | None:
    with store.read() as session:
        row = session.get(CompiledRow, key)
        return row.round if row else None


def save_compiled(store: Store, key: str, compile_round: Document) -> None:
    with store.write() as session:
        session.merge(CompiledRow(key=key, round=compile_round, compiled_at=now(session)))
