"""The form that submits a job. What was typed is read here, before any file is uploaded."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import select

from opfarm.api.operations.operation import Body
from opfarm.errors import SpecError
from opfarm.runtimes.registry import RUNTIMES, all_backends, all_suffixes
from opfarm.scheduling.queue import MAX_PRIORITY
from opfarm.scheduling.request import checked_option
from opfarm.store.tables import DeviceRow
from opfarm.web.access import User
from opfarm.web.api.routes import check_storable
from opfarm.web.dashboard.pages import PageRoute, Visit
from opfarm_protocol.options import JOB_OPTIONS, JobOption

router = APIRouter(route_class=PageRoute)


class TypedForm(Body):
    fields: dict[str, str] = Field(
        description="By the field's name. That of a free dimension is `dims.NAME`."
    )


@dataclass
class ReadForm:
    options: dict[str, Any] = field(default_factory=dict)
    ticket: dict[str, Any] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """What to give instead, by the field's name."""


@router.get("/submit")
def submit_page(visit: Visit, _: User) -> Response:
    with visit.store.read() as session:
        devices = session.scalars(select(DeviceRow.name).order_by(DeviceRow.name)).all()
    suggestions = {"runtime": list(RUNTIMES), "backend": all_backends()}
    return visit.show(
        "submit.html", devices=devices, options=JOB_OPTIONS, suggestions=suggestions, suffixes=all_suffixes()
    )


@router.post("/submit")
def read_form(form: TypedForm, _: User) -> ReadForm:
    """It queues nothing. The API checks every value again."""
    check_storable(form)
    read = ReadForm()
    for name, text in form.fields.items():
        try:
            if text.strip():
                _read_field(read, name, text.strip())
        except SpecError as error:
            read.faults[name] = error.message
    return read


def _read_field(read: ReadForm, name: str, text: str) -> None:
    if name == "device":
        read.ticket[name] = text
    elif name == "labels":
        read.ticket[name] = _pairs(text)
    elif name == "priority":
        read.ticket[name] = _priority(text)
    elif name.startswith("dims."):
        read.options.setdefault("dims", {})[name.partition(".")[2]] = _value(JOB_OPTIONS["dims"], text)
    elif option := JOB_OPTIONS.get(name):
        pairs = option.domain.most_pairs
        read.options[name] = checked_option(name, _pairs(text)) if pairs else _value(option, text)


def _value(option: JobOption, text: str) -> object:
    """A whole number stays text, since JavaScript would round a large one."""
    domain = option.domain
    if domain.form == "percent":
        domain = replace(domain, wanted="a percentage above 0 and below 100")
    try:
        given = float(text.removesuffix("%")) / 100 if domain.form == "percent" else text
        value = checked_option(option.name, {"": given} if domain.most_pairs else given)
    except (ValueError, SpecError):
        raise SpecError(f"Give {domain.wanted}.") from None
    return text if domain.form == "whole" else value


def _priority(text: str) -> int:
    with suppress(ValueError):
        if abs(priority := int(text)) <= MAX_PRIORITY:
            return priority
    raise SpecError(f"Give a whole number from -{MAX_PRIORITY:,} to {MAX_PRIORITY:,}.")


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for line in filter(str.strip, text.splitlines()):
        key, equals, value = map(str.strip, line.partition("="))
        if not (key and equals):
            raise SpecError(f"Write each line as KEY=VALUE, which “{line.strip()}” is not.")
        pairs[key] = value
    return pairs
