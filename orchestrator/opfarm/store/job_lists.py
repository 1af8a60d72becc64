"""Pages of jobs. Filters have indexes in the jobs' order, so that a page reads little more than it shows."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from opfarm.store.jobs import find_job
from opfarm.store.tables.jobs import FILTER_PAIRS, JobLabelRow, JobRow, label_digest

_Numbers = Select[int]
"""Of the jobs that pass one filter."""
_SAMPLE = 200
Names = str | list[str]
"""One name, or any of several."""


def newest_jobs(
    session: Session,
    *,
    limit: int,
    statuses: Sequence[str] = (),
    model: Names | None = None,
    device: Names | None = None,
    owner: str | None = None,
    sweep: Names | None = None,
    labels: Mapping[str, str] = {},
    interleaved: bool | None = None,
    before: str | None = None,
) -> Sequence[JobRow]:
    """A page, without health checks. `before` is the last job of the previous page."""
    given = {"model_name": model, "device_name": device, "owner": owner, "sweep_id": sweep}
    columns = {**given, "interleaved": interleaved}
    wanted = {column: value for column, value in columns.items() if value is not None}
    labelled = [_labelled(key, value) for key, value in labels.items()]
    end = None if before is None else find_job(session, before).number
    # One status at a time, since only then does the index give the order.
    by_status = [{**wanted, "status": status} for status in set(statuses)] or [wanted]
    choices = [[*_by_index(one), *labelled] or [_having()] for one in by_status]
    numbers = [number for one in choices for number in _passing_all(session, one, end, limit)]
    page = select(JobRow).where(JobRow.number.in_(sorted(numbers, reverse=True)[:limit]))
    return session.scalars(page.order_by(JobRow.number.desc())).all()


def names_containing(session: Session, column: InstrumentedAttribute[str | None], part: str) -> list[str]:
    """The values of an indexed column that hold this text, in any case."""
    names = session.scalars(select(column).distinct())
    return [name for name in names if name and part.casefold() in name.casefold()]


def _by_index(columns: Mapping[str, object]) -> list[_Numbers]:
    """Filters that together test every column, and of which each is one index."""
    pairs = [pair for pair in FILTER_PAIRS if set(pair) <= set(columns)]
    alone = [(column,) for column in columns if not any(column in pair for pair in pairs)]
    return [_having(**{column: columns[column] for column in index}) for index in (*pairs, *alone)]


def _having(**columns: object) -> _Numbers:
    job = aliased(JobRow)
    tests = [
        getattr(job, column).in_(value) if isinstance(value, list) else getattr(job, column) == value
        for column, value in columns.items()
    ]
    return select(job.number).where(job.kind == "run", *tests)


def _labelled(key: str, value: str) -> _Numbers:
    return select(aliased(JobLabelRow).job).filter_by(label=label_digest(key, value))


def _passing_all(session: Session, filters: list[_Numbers], end: int | None, limit: int) -> Sequence[int]:
    """Walks the sparsest filter's index, which SQLite has no statistics to choose, and probes the others."""

    def reach(numbers: _Numbers) -> int:
        return session.scalar(_newest_first(numbers, end).offset(_SAMPLE).limit(1)) or 0

    lead, *others = sorted(filters, key=reach) if len(filters) > 1 else filters
    probes = [one.where(one.selected_columns[0] == lead.selected_columns[0]).exists() for one in others]
    return session.scalars(_newest_first(lead, end).where(*probes).limit(limit)).all()


def _newest_first(numbers: _Numbers, end: int | None) -> _Numbers:
    number = numbers.selected_columns[0]
    return (numbers if end is None else numbers.where(number < end)).order_by(number.desc())
