"""What a user's job may not do. Specs are edited by hand here, as opfarm's own client refuses most of it."""

import copy
from dataclasses import replace

import onnx
import pytest

from opfarm import Forbidden
from opfarm.runtimes.executorch import pte_delegates
from tests import networks
from tests.api.samples import OWN_PROGRAM
from tests.bundles.builds import folder
from tests.fixtures import executorch, litert


class User:
    def __init__(self, server, model):
        self.client = server.client("user")
        self.model = model.read_bytes()
        self._plain = self.spec()

    def upload(self, name, content):
        return {"name": name, **self.client.post("/api/v1/files", content=content).json()}

    def ask_for_spec(self, name="m.onnx", content=None, **options):
        model = {"name": name, "sha256": self.upload(name, content or self.model)["sha256"]}
        return self.client.post("/api/v1/specs", json={"model": model, **options})

    def spec(self, *model, **changes):
        return self.ask_for_spec(*model).raise_for_status().json() | changes

    def spec_with(self, network, *others):
        spec = copy.deepcopy(self._plain)
        spec["model"]["files"] = [self.upload("model.onnx", network.SerializeToString()), *others]
        return spec

    def submit(self, spec, **ticket):
        return self.client.post("/api/v1/jobs", json={"spec": spec, **ticket})

    def refusal(self, spec, status=403, **ticket):
        newest = self.client.get("/api/v1/jobs?limit=1").json()
        answer = self.submit(spec, **ticket)
        assert answer.status_code == status, answer.text[:500]
        assert self.client.get("/api/v1/jobs?limit=1").json() == newest
        return answer.json()["error"]["message"]


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


@pytest.fixture(scope="module")
def user(server, tmp_path_factory):
    return User(server, networks.classifier(tmp_path_factory.mktemp("models") / "m.onnx"))


@pytest.fixture
def elsewhere(tmp_path):
    """A file on the server that is none of the job's."""
    (tmp_path / "elsewhere.bin").write_bytes(bytes(4096))
    return str(tmp_path / "elsewhere.bin")


def test_an_ordinary_job_of_each_runtime_passes(server, model):
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.bin")
    farm = server.farm("user")
    for file, options in [
        (model, {"options": {"session.disable_prepacking": 1}, "priority": 100}),
        (model, {"backend": "qnn-htp", "options": {"htp_performance_mode": "burst"}}),
        (executorch.FOLDER / "external.pte", {}),
        (executorch.FOLDER / "tiny_qnn.pte", {}),
        (litert.FOLDER / "tiny.tflite", {}),
        (litert.FOLDER / "tiny.tflite", {"runtime": "armnn"}),
    ]:
        assert farm.submit(file, **options).status == "queued"


@pytest.mark.parametrize(
    "key",
    ["backend_path", "op_packages", "provider:qnn_saver_path", "session:session.optimized_model_filepath"],
)
def test_an_option_that_is_a_library_or_a_path_is_an_admins(server, user, model, key):
    asked = {"backend": "qnn-htp", "options": {key: "libOwn.so"}}
    assert key in user.refusal(user.spec(**asked))
    assert key in user.refusal(user.spec(baseline=user.spec(**asked)))
    assert user.ask_for_spec(**asked).status_code == 403
    with pytest.raises(Forbidden, match=key):
        server.farm("user").submit(model, **asked)
    assert server.farm("admin").submit(model, **asked).status == "queued"


def test_a_path_cannot_ride_on_a_plain_option_a_provider_or_a_priority(user, elsewhere):
    assert "the value" in user.refusal(
        user.spec(options={"optimization.disable_specified_optimizers": elsewhere})
    )
    assert "the provider" in user.refusal(user.spec(backend=elsewhere))
    assert "priority" in user.refusal(user.spec(), priority=101)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, 422) for name in ("../up", "/absolute", "a/../../up", "a\nb")),
        *((name, 403) for name in ("libQnnHtp.so", "lib/libc.so.6", "bin/runner", ".used", "a\\b")),
        *((name, 400) for name in ("model.onnx", "model.onnx/inside")),
    ],
)
def test_a_file_cannot_land_outside_its_folder_or_pass_for_a_library(user, name, status):
    spec = user.spec()
    spec["model"]["files"].append(user.upload(name, b"x"))
    assert repr(name.removesuffix("/inside")) in user.refusal(spec, status)


def test_a_file_is_named_by_its_hash_and_never_by_a_path(user, elsewhere):
    spec = user.spec()
    (given,) = spec["inputs"]
    file = given["file"]
    for change, status, words in [
        ({"sha256": elsewhere}, 422, "pattern"),
        ({"sha256": "0" * 64}, 400, "does not have the file"),
        ({"size_bytes": 1}, 400, "128 bytes, not 1"),
        (user.upload(file["name"], b"short"), 400, "does not hold float32"),
    ]:
        given["file"] = file | change
        assert words in user.refusal(spec, status)
    assert user.ask_for_spec(elsewhere).status_code == 422
    assert user.ask_for_spec(inputs=[{"path": elsewhere}]).status_code == 422


def _external(location):
    tensor = onnx.TensorProto(name="outer", data_type=onnx.TensorProto.FLOAT, dims=[1])
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def _constant(location):
    return onnx.helper.make_node("Constant", [], ["c"], value=_external(location))


PLACES = {
    "weights": lambda model, at: model.graph.initializer.append(_external(at)),
    "sparse weights": lambda model, at: model.graph.sparse_initializer.add(values=_external(at)),
    "a constant": lambda model, at: model.graph.node.append(_constant(at)),
    "a function": lambda model, at: model.functions.add(name="f", node=[_constant(at)]),
    "a branch": lambda model, at: model.graph.node.append(
        onnx.helper.make_node("If", ["x"], ["i"], then_branch=onnx.GraphProto(node=[_constant(at)]))
    ),
    "a context binary": lambda model, at: model.graph.node.append(
        onnx.helper.make_node("EPContext", ["x"], ["e"], embed_mode=0, ep_cache_context=at)
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_model_reaches_only_its_own_files(user, elsewhere, place):
    def referring_to(location):
        network = onnx.load_from_string(user.model)
        PLACES[place](network, location)
        return network

    own = user.upload("own.bin", bytes(4))
    for location in (elsewhere, "../own.bin", "a/../own.bin", "other.bin"):
        assert repr(location) in user.refusal(user.spec_with(referring_to(location), own))
    assert user.submit(user.spec_with(referring_to("own.bin"), own)).is_success
    read_on_the_server = user.ask_for_spec("m.onnx", referring_to(elsewhere).SerializeToString())
    assert "not a file inside the model's folder" in read_on_the_server.text


def test_a_model_is_run_as_the_format_that_it_was_checked_as(user):
    spec = user.spec()
    assert user.submit(spec | {"runtime": "litert"}).is_client_error
    spec["model"]["files"][0]["name"] = "model.ort"
    assert "cannot be named" in user.refusal(spec, 400)


@pytest.mark.parametrize("compiled_in", [{"library": "libOwn.so"}, {"paths": ("libOwnOps.so",)}])
def test_a_program_compiled_to_load_a_library_is_an_admins(user, monkeypatch, compiled_in):
    spec = user.spec("m.pte", (executorch.FOLDER / "tiny_qnn.pte").read_bytes())
    read = pte_delegates._qnn_spec  # No such program is among the fixtures.
    monkeypatch.setattr(pte_delegates, "_qnn_spec", lambda table: replace(read(table), **compiled_in))
    assert "libOwn" in user.refusal(spec)


def test_a_bundles_files_and_its_commands_words_are_an_admins(server, user, tmp_path):
    server.farm("admin").bundles.add("own", folder(tmp_path / "own", OWN_PROGRAM))
    assert user.submit(user.spec(bundle="own")).is_success

    assert "pass options" in user.refusal(
        user.spec(bundle="own", options={"session.disable_prepacking": "1"})
    )
    assert "'--out'" in user.refusal(user.spec(bundle="own", dims={"--out": 1}))
    spec = user.spec()
    program = spec["inputs"][0]["file"] = user.upload("input-0.bin", OWN_PROGRAM["bench"].encode())
    assert "belongs to a bundle" in user.refusal(spec)
    assert user.client.get(f"/api/v1/files/{program['sha256']}").status_code == 403


def test_an_error_names_no_path_on_the_server(server, user):
    said = user.ask_for_spec("cut.onnx", user.model[:-6]).json()["error"]["message"]
    assert said.startswith("cut.onnx is not a whole") and str(server.store.home) not in said
