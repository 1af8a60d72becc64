"""A job's options have the same limits wherever it is submitted, and none where it is read back."""

import pytest
from sqlalchemy import select

import opfarm
from opfarm.scheduling.queue import Ticket, enqueue
from opfarm.scheduling.request import RunRequest, build_spec
from opfarm.store.tables import JobRow
from opfarm.store.tables.sweeps import SweepRow
from opfarm.sweeps.plan import Cell, Plan
from opfarm.sweeps.runs.cell_jobs import feed
from opfarm.sweeps.runs.launch import begin_sweep
from opfarm.sweeps.schedules.registry import NewSchedule, add_schedule
from tests.sweeps.folders import FIXTURES, Folder

BEYOND = {"threads": 10**6, "rounds": 10**8, "timeout_s": 1e300}


@pytest.fixture
def spec(module_server, model):
    return build_spec(RunRequest(model), module_server.store.files)


def said(response, status=400):
    assert response.status_code == status, response.text
    return "{message} {hint}".format(**response.json()["error"])


def plan_of(spec, **fields):
    return Plan(name="n", cells=[Cell(model="m", device="local", configuration="c", spec=spec)], **fields)


@pytest.mark.parametrize(
    ("name", "key", "within", "beyond", "limit"),
    [
        ("threads", "threads", 1024, 1025, "from 1 to 1,024"),
        ("rounds", "rounds", 1000, 0, "from 1 to 1,000"),
        ("timeout_s", "timeout", 10**7, 10**7 + 1, "up to 10,000,000"),
        ("budget_s", "budget", 10**7, 10**7 + 1, "from 0 to 10,000,000"),
        ("max_temperature_c", "max_temperature", 149, 150, "below 150"),
        ("cluster", "cluster", "big", "huge", "little, big, prime"),
    ],
)
def test_a_limit_is_the_same_on_every_way_in(
    module_server, cli, spec, model, tmp_path, name, key, within, beyond, limit
):
    http, farm = module_server.client("admin"), module_server.farm("admin")
    wrong = spec.model_copy(update={name: beyond})
    upload = {"name": model.name, "sha256": spec.model.sha256}
    with pytest.raises(opfarm.OpfarmError) as refused:
        farm.submit(model, **{name: beyond})
    (problem,) = Folder(tmp_path).check(f"models: a.onnx\nrun: {{{key}: {beyond}}}").problems

    for words in (
        cli("submit", model, f"--{key.replace('_', '-')}", beyond, code=2).stderr,
        f"{refused.value.message} {refused.value.hint}",
        f"{problem.message} {problem.hint}",
        said(http.post("/api/v1/specs", json={"model": upload, name: beyond})),
        said(http.post("/api/v1/specs", json={"model": upload, name: [1]}), 422),
        said(http.post("/api/v1/jobs", json={"spec": wrong.model_dump()})),
        said(http.post("/api/v1/jobs", json={"spec": spec.model_dump() | {"baseline": wrong.model_dump()}})),
        said(http.post("/api/v1/sweeps", json={"plan": plan_of(wrong).model_dump()})),
    ):
        assert key in words and limit in words
    assert farm.submit(model, **{name: within}).status == "queued"


@pytest.mark.parametrize(
    ("labels", "limit"),
    [({"a": "x" * 4097}, "4,096"), ({"x" * 4097: "a"}, "4,096"), ({str(n): "" for n in range(101)}, "100")],
)
def test_labels_are_few_and_short(module_server, model, labels, limit):
    profile = FIXTURES / "executorch/xnnpack.etdump"
    with opfarm.Farm(module_server.store.home) as local:
        for farm in (local, module_server.farm("user")):
            for send, file in ((farm.submit, model), (farm.import_profiles, profile)):
                with pytest.raises(opfarm.OpfarmError, match=r"^labels.{,150}$") as refused:
                    send(file, labels=labels)
                assert f"at most {limit}" in refused.value.hint


def test_what_was_stored_beyond_a_limit_still_opens(module_server, spec):
    store, farm = module_server.store, module_server.farm("admin")
    old, labels = spec.model_copy(update=BEYOND), {"log": "x" * 10_000}
    with store.write() as session:
        (job,) = enqueue(session, old, Ticket(labels=labels))
    sweep = begin_sweep(store, plan_of(old, labels={str(n): "" for n in range(101)}), None, "ci").sweep

    assert farm.jobs.show(job.id).labels == labels and job.id in [each.id for each in farm.jobs.list()]
    assert BEYOND.items() <= module_server.client("viewer").get(f"/api/v1/jobs/{job.id}/spec").json().items()
    assert module_server.client("viewer").get(f"/api/v1/jobs/{job.id}/exports/html").status_code == 200
    with store.read() as session:
        number = session.scalar(select(SweepRow.number).filter_by(id=sweep.id))
    feed(store, number)
    with store.read() as session:
        assert session.scalars(select(JobRow).filter_by(sweep_id=sweep.id)).one().spec["threads"] == 10**6
    assert len(farm.sweeps.report(sweep.id).cells) == 1


def test_a_schedule_beyond_a_limit_is_refused_but_a_stored_one_still_opens(sqlite_store, model):
    file, labels = model.with_name("nightly.yaml"), {str(n): "x" for n in range(101)}
    file.write_text(f"models: {model.name}")
    add_schedule(sqlite_store, NewSchedule(file, "@daily", None, None, labels), "ci")

    with opfarm.Farm(sqlite_store.home) as farm:
        with pytest.raises(opfarm.OpfarmError, match="labels cannot have 101 entries"):
            farm.schedules.add(file, cron="@daily", labels=labels)
        assert [each.labels for each in farm.schedules.list()] == [labels]
