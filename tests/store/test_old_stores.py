"""Stores that earlier releases wrote. `old_stores.py` adds one."""

import hashlib
import json
import shutil
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import opfarm
from opfarm.fleet.selectors import is_name
from opfarm.store.database import Store
from opfarm.store.tables.schema import SCHEMA
from tests import networks
from tests.store.old_stores import FIXTURES, read_all


def without_new_fields(found, kept):
    """A later release may add fields."""
    if isinstance(found, dict) and isinstance(kept, dict):
        return {key: without_new_fields(value, kept[key]) for key, value in found.items() if key in kept}
    if isinstance(found, list) and isinstance(kept, list) and len(found) == len(kept):
        return list(map(without_new_fields, found, kept))
    return found


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def old_home(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "old")


def test_an_old_store_reads_back_whole(old_home, tmp_path):
    kept = json.loads((old_home / "expected.json").read_text())
    assert all(kept.values())
    assert {job["status"] for job in kept["jobs"]} == {"succeeded", "failed", "cancelled", "queued"}

    with opfarm.Farm(old_home) as farm:
        assert without_new_fields(read_all(farm), kept) == kept
        for job in kept["jobs"]:
            copies = farm.jobs.fetch(job["id"], tmp_path / job["id"])
            raw = [copy for copy in copies if copy.parent.name != "outputs"]
            hashes = [hashlib.sha256(copy.read_bytes()).hexdigest() for copy in raw]
            assert hashes == [artifact["sha256"] for artifact in job["artifacts"]]
            assert farm.jobs.list(labels=job["labels"], status=[job["status"]])
            device = job["device"]["name"] if job["device"] else job["selector"]
            if is_name(device):  # A job that waits for any of several devices is listed under none.
                assert job["id"] in [listed.id for listed in farm.jobs.list(device=device)]


def test_it_is_migrated_to_the_tables_that_the_code_declares(old_home):
    with closing(Store(old_home)) as store, store.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), SCHEMA) == []


def test_its_queued_job_still_runs(old_home):
    with opfarm.Farm(old_home) as farm:
        (queued,) = farm.jobs.list(status=["queued"])
        farm.devices.add("spare", "local://", tags={"rack": "2"})

        result = farm.jobs.wait(queued, timeout_s=300)

    assert (result.status, result.device.name) == ("succeeded", "spare"), result.error
    assert {op.name: op.type for op in result.ops} == networks.CLASSIFIER_OPS
