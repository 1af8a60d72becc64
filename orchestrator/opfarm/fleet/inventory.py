"""Adds, finds and removes devices."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from opfarm.errors import NotFound, SpecError, suggest
from opfarm.fleet.device import LOCAL, Device, device_of, state_of
from opfarm.fleet.facts import read_facts
from opfarm.fleet.history import history_of, record
from opfarm.fleet.matching import selects
from opfarm.fleet.selectors import is_name, parse_selector
from opfarm.store.database import Store, now
from opfarm.store.jobs import log_event
from opfarm.store.tables import AttemptRow, DeviceRow, LeaseRow
from opfarm.transports import Endpoint, connect, forget_host_key, install_key, parse_url

Then = Callable[[Session, Sequence[DeviceRow]], None]
"""Runs in the transaction that changed the fleet, and gets the devices that are new or different."""
_RECENT_EVENTS = 5


@dataclass(frozen=True)
class DeviceDefinition:
    name: str
    url: str
    host: str = LOCAL
    tags: Mapping[str, str] = field(default_factory=dict)
    key_file: str | None = None
    password_env: str | None = None
    work_dir: str | None = None
    cache_quota_bytes: int | None = None
    power_cycle: Sequence[str] = ()


@dataclass(frozen=True)
class Prompts:
    """How to ask a person at a terminal."""

    password: Callable[[str], str]
    confirm: Callable[[str], bool]


def endpoint_of(store: Store, row: DeviceRow) -> Endpoint:
    return Endpoint(row.url, store.home / "known_hosts", row.key_file, row.password_env)


def work_dir_of(store: Store, row: DeviceRow) -> str | None:
    """This machine works inside opfarm's home. Any other device's folder is found from its facts."""
    return row.work_dir or (str(store.home / "device") if parse_url(row.url).scheme == "local" else None)


def add_device(
    store: Store,
    new: DeviceDefinition,
    *,
    check: bool = True,
    prompts: Prompts | None = None,
    user: str | None = None,
    then: Then = lambda *_: None,
) -> Device:
    """A device of another host is not reached from here: its worker reads its facts."""
    row = new_row(new)
    with store.read() as session:
        _refuse_namesake(session, row)
    if row.host != LOCAL:
        row.check_at = 0.0 if check else None
    elif check:
        first_contact(store, row, prompts)
    with store.write() as session:
        _refuse_namesake(session, row)
        refuse_twin(session, row)
        insert_device(session, row, user)
        then(session, [row])
        return describe(session, row)


def insert_device(session: Session, row: DeviceRow, user: str | None) -> None:
    row.added_at = now(session)
    session.add(row)
    session.flush()
    record(session, row, "added", f"At {row.url}.", user=user)


def new_row(new: DeviceDefinition) -> DeviceRow:
    if (
        not new.name.isprintable()
        or new.name != new.name.strip()
        or not re.fullmatch(r"[^=<>,|*/]{1,100}", new.name)
        or not new.name.strip(".")
    ):
        raise SpecError(
            f"{new.name!r} cannot be a device's name.",
            "Use up to 100 characters: no invisible one, and none of = < > , | * /.",
        )
    if new.name.lower() == LOCAL and (parse_url(new.url).scheme, new.host) != ("local", LOCAL):
        raise SpecError(
            f"The name {LOCAL!r} stands for the orchestrator's own machine.", "Choose another name."
        )
    if not re.fullmatch(r"\w[\w.-]*", new.host, re.ASCII):
        raise SpecError(f"{new.host!r} cannot be a host's name.", "Use letters, digits, dots and dashes.")
    for key in new.tags:
        if not re.fullmatch(r"[\w.-]+", key) or key.lower() in ("name", "host", "transport"):
            raise SpecError(
                f"{key!r} cannot be a tag's key.", "Use a word other than name, host and transport."
            )
    if new.work_dir and re.search(r"[:;\n]", new.work_dir):
        raise SpecError(
            "A work folder's path cannot hold : or ;, which split library paths.", "Choose another."
        )
    if new.password_env and not re.fullmatch(r"[A-Za-z_]\w*", new.password_env, re.ASCII):
        raise SpecError(
            "password_env is the name of a variable, not a password.", "Give one like RB3_PASSWORD."
        )
    if any(
        "\0" in text
        for text in (*new.tags.values(), *new.power_cycle, new.work_dir or "", new.key_file or "")
    ):
        raise SpecError("A device's settings cannot hold a zero byte.", "Take it out.")
    parse_url(new.url)
    key_file = new.key_file
    if key_file and new.host == LOCAL:
        key_file = str(Path(os.path.expanduser(key_file)).absolute())
        if not os.path.isfile(key_file):
            raise SpecError(f"The key file {key_file} does not exist.", "Check the path.")
    optional = {
        name: getattr(new, name) or None for name in ("password_env", "work_dir", "cache_quota_bytes")
    }
    settled = {"tags": dict(new.tags), "key_file": key_file or None, "power_cycle": list(new.power_cycle)}
    return DeviceRow(id=secrets.token_hex(8), **vars(new) | optional | settled)


def list_devices(store: Store, selector: str | None = None) -> list[Device]:
    if selector is not None and is_name(selector):
        return [show_device(store, selector)]
    if selector is not None:
        parse_selector(selector)
    with store.read() as session:
        at, found = now(session), session.execute(_WITH_JOBS.order_by(DeviceRow.name))
        return [device_of(row, job, at) for row, job in found if selector is None or selects(selector, row)]


def count_states(session: Session) -> dict[str, int]:
    """How many devices are in each state. Only `idle` and `busy` are there when none is."""
    at = now(session)
    counts = Counter(state_of(row, bool(job), at) for row, job in session.execute(_WITH_JOBS))
    return {"idle": 0, "busy": 0} | {str(state): count for state, count in counts.items()}


def show_device(store: Store, name: str) -> Device:
    with store.write() if name.lower() == LOCAL else store.read() as session:
        return describe(session, find_device(session, name))


def describe(session: Session, row: DeviceRow) -> Device:
    _, job = session.execute(_WITH_JOBS.where(DeviceRow.id == row.id)).one()
    device = device_of(row, job, now(session))
    device.events = history_of(session, row, _RECENT_EVENTS)
    return device


def find_device(session: Session, name: str) -> DeviceRow:
    """`local` is there for the asking, so looking for it needs a write transaction."""
    row = _named(session, name)
    if row is None and name.lower() == LOCAL:
        row = new_row(DeviceDefinition(LOCAL, "local://"))
        insert_device(session, row, None)
    if row is None:
        names = session.scalars(select(DeviceRow.name)).all()
        hint = suggest(name, names) if names else "Add it with `opfarm device add NAME URL`."
        raise NotFound(f"There is no device {name!r}.", hint)
    return row


def remove_device(store: Store, name: str, then: Then) -> Device:
    with store.write() as session:
        row = find_device(session, name)
        refuse_busy(session, row)
        removed = device_of(row, None, now(session))
        session.delete(row)
        session.flush()
        then(session, [])
    if row.host == LOCAL:
        forget_host_key(endpoint_of(store, row))
    return removed


def refuse_busy(session: Session, row: DeviceRow) -> None:
    """A check gives way, or a dead device would be held by the very checks that find it dead."""
    lease = session.get(LeaseRow, row.id)
    if lease is None:
        return
    attempt, job = lease.attempt, lease.attempt.job
    if job.kind == "run":
        raise SpecError(
            f"{row.name} is running the job {job.id}.", f"Wait, or run `opfarm job cancel {job.id}`."
        )
    job.status = "cancelled"
    job.finished_at = attempt.finished_at = now(session)
    log_event(session, job.id, "Cancelled, because its device was changed or removed.")
    session.delete(lease)
    session.flush()


_NAMED = select(DeviceRow).where(DeviceRow.name == bindparam("name"))
_WITH_JOBS = (
    select(DeviceRow, AttemptRow.job_id)
    .outerjoin(LeaseRow, LeaseRow.device_id == DeviceRow.id)
    .outerjoin(AttemptRow, AttemptRow.id == LeaseRow.attempt_id)
)


def _named(session: Session, name: str) -> DeviceRow | None:
    exact = session.scalar(_NAMED, {"name": name})
    return exact or session.scalar(select(DeviceRow).where(func.lower(DeviceRow.name) == func.lower(name)))


def _refuse_namesake(session: Session, row: DeviceRow) -> None:
    if taken := _named(session, row.name):
        raise SpecError(
            f"There is already a device {taken.name!r}.", "Choose another name, or remove it first."
        )


def refuse_twin(session: Session, row: DeviceRow) -> None:
    if unit := (row.facts or {}).get("hardware_id"):
        for other in session.scalars(select(DeviceRow).where(DeviceRow.id != row.id)):
            # Cheap devices share serials, so the boot must be the same too, or else the address.
            theirs = other.facts or {}
            same_boot = theirs.get("boot_id") == (row.facts or {}).get("boot_id")
            if theirs.get("hardware_id") == unit and (same_boot or other.url == row.url):
                raise SpecError(
                    f"{row.url} is the device {other.name!r}, which is already here as {other.url}.",
                    "One unit is one device, however it is reached. `opfarm device set` changes its URL.",
                )


def first_contact(store: Store, row: DeviceRow, prompts: Prompts | None) -> None:
    endpoint = replace(endpoint_of(store, row), ask_password=prompts.password if prompts else None)
    with connect(endpoint) as transport:
        row.facts = read_facts(transport, work_dir_of(store, row)).model_dump(mode="json")
        question = (
            "opfarm never stores a password. Install its own key on the device, so that jobs need none?"
        )
        if prompts and transport.used_prompt and prompts.confirm(question):
            row.key_file = str(install_key(transport, endpoint, store.home))
