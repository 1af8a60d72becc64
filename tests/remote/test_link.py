"""What crosses the wire, and what becomes of a request when the wire fails."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import pytest

from opfarm import Farm, Forbidden, NotFound, OpfarmError
from opfarm.api import farm_link
from opfarm.api.operations import jobs, operation
from opfarm.remote import server as client
from tests import networks
from tests.service.rows import add_job
from tests.serving import Server

WEIGHTS_BYTES = 32_000_000


@pytest.fixture
def heavy(tmp_path):
    """A small model, with a large file of weights beside it."""
    graph = "g (float[1] x) => (float[1] y) { s = ReduceSum(w)  y = Add(x, s) }"
    network = networks.parse(graph, w=np.zeros(1, "f"))
    (weights,) = network.graph.initializer
    onnx.external_data_helper.set_external_data(weights, "weights.bin")
    weights.ClearField("raw_data")
    weights.dims[0] = WEIGHTS_BYTES // 4
    (tmp_path / "weights.bin").write_bytes(os.urandom(1000) * (WEIGHTS_BYTES // 1000))
    (tmp_path / "heavy.onnx").write_bytes(network.SerializeToString())
    return tmp_path / "heavy.onnx"


def test_a_file_is_streamed_at_both_ends_and_sent_only_once(server, heavy, model):
    server.farm("user").submit(model)  # Imports count as memory too.
    tracemalloc.start()
    try:
        server.farm("user").submit(heavy)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    first = server.relay.bytes_in

    server.farm("admin").submit(heavy.rename(heavy.with_name("renamed.onnx")))

    assert peak_bytes < WEIGHTS_BYTES / 4
    assert WEIGHTS_BYTES < first < WEIGHTS_BYTES + 50_000
    assert server.relay.bytes_in - first < 10_000


def test_an_upload_that_is_cut_is_sent_again(server, heavy):
    server.relay.cut_after(1_000_000)
    server.farm("user").submit(heavy)
    assert server.relay.bytes_in > WEIGHTS_BYTES + 900_000
    assert max(file.size_bytes for file in server.store.files.listing()) == WEIGHTS_BYTES


def test_a_file_over_the_limit_is_named_before_it_is_sent(sqlite_store, heavy, monkeypatch):
    monkeypatch.setenv("OPFARM_MAX_FILE_GB", "0.01")
    with closing(Server(sqlite_store)) as server, pytest.raises(OpfarmError) as refused:
        server.farm("user").submit(heavy)
    assert "weights.bin has 32.0 MB, which is over the server's limit of 10.0 MB" in refused.value.message
    assert "OPFARM_MAX_FILE_GB" in refused.value.hint and server.relay.bytes_in < 10_000


def test_a_viewer_is_refused_before_any_file_is_sent(server, heavy):
    with pytest.raises(Forbidden, match="needs the role user"):
        server.farm("viewer").submit(heavy)
    assert server.relay.bytes_in < 1000


def test_one_key_makes_one_job_even_at_the_same_moment(store, model):
    with closing(Server(store)) as server, ThreadPoolExecutor() as pool:
        farms = [server.farm("user") for _ in range(4)]
        ids = set(pool.map(lambda farm: farm.submit(model, idempotency_key="build-7").id, farms))
        assert ids == {job.id for job in farms[0].jobs.list()} and len(ids) == 1

        with pytest.raises(OpfarmError, match="used for another request"):
            farms[0].submit(model, idempotency_key="build-7", threads=2)
        assert server.farm("admin").submit(model, idempotency_key="build-7").id not in ids, (
            "keys are per user"
        )


@pytest.fixture
def lose_the_answer(server, monkeypatch):
    """The line goes dead once, when the job is in the database."""
    show_job, lost = jobs.show_job, []

    def cut_then_show(*arguments):
        if not lost:
            lost.append(server.relay.cut())
        return show_job(*arguments)

    def arm():
        monkeypatch.setattr(jobs, "show_job", cut_then_show)
        return lost

    return arm


def test_a_submit_whose_answer_is_lost_makes_one_job(server, model, lose_the_answer):
    farm, lost = server.farm("user"), lose_the_answer()
    submitted = farm.submit(model)
    assert lost and [job.id for job in farm.jobs.list()] == [submitted.id]


def test_a_request_that_cannot_be_repeated_says_that_it_may_have_been_done(server, model, lose_the_answer):
    farm = server.farm("user")
    cancelled = farm.jobs.cancel(farm.submit(model))
    lose_the_answer()
    with pytest.raises(OpfarmError, match="did not answer") as failure:
        farm.jobs.retry(cancelled)
    assert "may have done" in failure.value.hint and len(farm.jobs.list()) == 2


def test_a_server_that_hangs_up_is_named(server, monkeypatch):
    monkeypatch.setattr(client, "_FIRST_PATIENCE_S", 0)
    server.relay.block()
    with pytest.raises(OpfarmError, match=f"{server.url} cannot be reached"):
        server.farm("user").status()


def test_a_list_is_read_page_after_page(server, monkeypatch):
    assert farm_link._PAGE <= operation.MAX_PAGE
    monkeypatch.setattr(farm_link, "_PAGE", 2)
    newest_first = [add_job(server.store, "failed") for _ in range(6)][::-1]
    listing = server.farm("viewer").jobs.list
    assert [job.id for job in listing()] == newest_first
    assert [job.id for job in listing(limit=3, before=newest_first[0])] == newest_first[1:4]


@pytest.mark.parametrize("name", ["", "..", "a/cancel", "a?b", "a#b", "%2e", "é"])
def test_an_odd_name_is_not_found_and_leads_to_no_other_route(module_server, name):
    with pytest.raises(NotFound, match="There is no job"):
        module_server.farm("viewer").jobs.show(name)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "{url}"}, "needs a token"),
        ({"token": "opf_x"}, "needs the farm's URL"),
        ({"url": "{url}", "token": "opf x"}, "odd characters"),
        ({"url": "127.0.0.1", "token": "opf_x"}, "not a plain URL"),
        ({"url": "{url}", "home": "here"}, "not both"),
        ({"url": "{url}/jobs", "token": "opf_x"}, "no such route"),
    ],
)
def test_a_wrong_setting_is_named(module_server, settings, cause):
    given = {key: value.format(url=module_server.url) for key, value in settings.items()}
    with pytest.raises(OpfarmError, match=cause), Farm(**given) as farm:
        farm.status()
