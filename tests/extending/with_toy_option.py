"""What `test_option.py` runs once it has declared the option `spin_s`."""

import pytest

import opfarm
from opfarm.comparing.pairing import pair_with_stored
from opfarm.scheduling.request import RunRequest, build_spec
from tests.sweeps.folders import Folder
from tests.user import QUICK


def test_it_is_a_flag_with_its_limit(cli, model):
    assert "--spin SECONDS" in cli("run", "--help").stdout
    assert "up to 60" in cli("run", model, "--spin", 61, code=2).stderr


def test_it_is_a_sweep_key_whose_values_have_their_own_histories(tmp_path):
    cells = Folder(tmp_path).plan("models: a.onnx\ndevices: rb3\nrun: {spin: [2s, 1min]}").cells

    assert {cell.configuration: cell.spec.spin_s for cell in cells} == {
        "onnxruntime/cpu spin=2": 2,
        "onnxruntime/cpu spin=60": 60,
    }


def test_it_is_in_the_form_in_python_and_in_http(module_server, model):
    http, farm = module_server.client("user"), module_server.farm("user")
    assert 'name="spin_s"' in http.get("/submit").text

    spec = http.get(f"/api/v1/jobs/{farm.submit(model, spin_s=2).id}/spec").json()
    asked = {"model": {"name": model.name, "sha256": spec["model"]["sha256"]}, "spin_s": 2}

    assert spec["spin_s"] == 2 and http.post("/api/v1/specs", json=asked).json() == spec
    assert "up to 60" in http.post("/api/v1/jobs", json={"spec": spec | {"spin_s": 61}}).text
    with pytest.raises(opfarm.OpfarmError, match="spin_s cannot be 61"):
        farm.submit(model, spin_s=61)


def test_a_file_takes_it_from_the_job_that_it_is_compared_with(module_server, model):
    files = module_server.store.files
    stored = build_spec(RunRequest(model, spin_s=2), files)

    assert pair_with_stored(stored, RunRequest(model), set(), files, stored_is_a=True).spin_s == 2


def test_it_can_be_varied_and_the_report_names_it(cli, model, tmp_path):
    page = tmp_path / "report.html"
    made = cli.json("compare", model, "--vary", "spin=1.5,2.5", "--level", "off", *QUICK, "-o", page)

    assert {"subject": "options", "name": "spin", "a": "1.5", "b": "2.5"} in made["differences"]
    assert "spin=2.5" in page.read_text()
