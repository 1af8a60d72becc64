"""Pages of jobs, against a plain filter of the same rows."""

from itertools import combinations

from sqlalchemy import insert

from opfarm.store.job_lists import newest_jobs
from opfarm.store.jobs import find_job, short_result
from opfarm.store.tables import JobRow
from tests.sweeps.nights import Nights, measured

COLUMNS = {"model": "model_name", "device": "device_name", "owner": "owner", "statuses": "status"}


def add(store, rows):
    usual = {"kind": "run", "labels": {}, "submitted_at": 0}
    with store.write() as session:
        session.execute(insert(JobRow), [{**usual, "id": f"j{row['number']}", **row} for row in rows])


def filters(**values):
    return {name: [value] if name == "statuses" else value for name, value in values.items()}


def test_every_set_of_filters_pages_through_exactly_its_jobs(store):
    rows = [
        {"number": n, **{column: "ab"[n >> bit & 1] for bit, column in enumerate(COLUMNS.values())}}
        for n in range(1, 65)
    ]
    add(store, rows)

    with store.read() as session:
        for names in (some for size in range(5) for some in combinations(COLUMNS, size)):
            wanted = filters(**dict.fromkeys(names, "a"))
            first = newest_jobs(session, limit=3, **wanted)
            rest = newest_jobs(session, limit=100, before=first[-1].id, **wanted)
            passing = [row["number"] for row in rows if all(row[COLUMNS[name]] == "a" for name in names)]
            assert [job.number for job in (*first, *rest)] == passing[::-1], names


def test_two_common_filters_that_no_job_passes_read_none_of_their_jobs(sqlite_store):
    count = 2000
    add(sqlite_store, [{"number": n, **dict.fromkeys(COLUMNS.values(), "ab"[n % 2])} for n in range(count)])
    steps = []

    with sqlite_store.read() as session:
        session.connection().connection.set_progress_handler(lambda: steps.append(1), 1)
        for one, other in combinations(COLUMNS, 2):
            assert not newest_jobs(session, limit=50, **filters(**{one: "a", other: "b"}))

    assert 0 < len(steps) < count / 2, "SQLite takes several steps for each row that it reads"


def test_a_list_has_a_jobs_fallbacks_and_outputs_also_where_the_first_release_stored_them(sqlite_store):
    nights = Nights(sqlite_store)
    new, old = (nights.run(measured(fallbacks=["erf1", "erf2"])).cells[0].job for _ in range(2))
    with sqlite_store.write() as session:
        row = find_job(session, old)
        stored = {**row.summary, **row.detail}
        row.detail = {**row.detail, "fallbacks": stored["fallbacks"], "outputs": stored["outputs"]}
        row.summary = {name: value for name, value in row.summary.items() if name not in row.detail}

    with sqlite_store.read() as session:
        for listed in (short_result(find_job(session, job)) for job in (new, old)):
            assert [one.name for one in (*listed.fallbacks, *listed.outputs)] == ["erf1", "erf2", "y"]
            assert listed.ops == []
