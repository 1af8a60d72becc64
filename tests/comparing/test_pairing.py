from dataclasses import replace

import numpy as np
import pytest

from opfarm.comparing.pairing import pair_files, pair_with_stored
from opfarm.errors import SpecError
from opfarm.scheduling.request import RunRequest, build_spec
from opfarm.store.files import FileStore
from tests import networks

LEVEL = "graph_optimization_level"


@pytest.fixture
def files(tmp_path):
    return FileStore(tmp_path / "files")


@pytest.fixture
def asked(tmp_path):
    return RunRequest(networks.classifier(tmp_path / "dynamic.onnx", batch="batch"))


@pytest.mark.parametrize(
    ("key", "values", "field", "expected"),
    [
        ("threads", ("1", 4), "threads", (1, 4)),
        ("threads", ("", "4"), "threads", (None, 4)),
        ("bundle", ("old", "new"), "bundle", ("old", "new")),
        ("backend", ("cpu", "xnnpack"), "backend", ("cpu", "xnnpack")),
        ("runner", ("python", "native"), "runner", ("python", "native")),
        ("dim.batch", ("1", "8"), "dims", ({"batch": 1}, {"batch": 8})),
        (f"option.{LEVEL}", ("", "all"), "options", ({}, {LEVEL: "all"})),
        (LEVEL, ("basic", "all"), "options", ({LEVEL: "basic"}, {LEVEL: "all"})),
    ],
)
def test_the_first_value_is_the_baselines(asked, files, key, values, field, expected):
    spec = pair_files(asked, asked, {key: values}, files)

    assert (getattr(spec.baseline, field), getattr(spec, field)) == expected


@pytest.mark.parametrize(
    ("key", "values", "said"),
    [
        ("thread", "1,4", "Did you mean 'threads'"),
        ("dims.batch", "1,4", "Did you mean 'dim.batch'"),
        ("dim.bacth", "1,4", "Did you mean 'batch'"),
        ("graph_optimisation_level", "basic,all", f"Did you mean '{LEVEL}'"),
        ("batch", "1,4", "dim.NAME"),
        ("device", "a,b", "share one device"),
        ("threads", "1", "two values"),
        ("threads", "1,2,4", "two values"),
        ("threads", "1,many", "whole number"),
        ("threads", "0,1", "threads cannot be 0"),
        ("runner", "python,java", "runner cannot be 'java'"),
        ("threads", "1,1025", "from 1 to 1,024"),
        ("dim.batch", "1,-1", "dims.batch cannot be -1"),
        ("cluster", "big,little", "both set and varied"),
    ],
)
def test_a_wrong_variation_is_refused_with_the_next_step(asked, files, key, values, said):
    pinned = replace(asked, cluster="big")
    with pytest.raises(SpecError) as refused:
        pair_files(pinned, pinned, {key: values.split(",")}, files)

    assert said in f"{refused.value.message} {refused.value.hint}"


@pytest.mark.parametrize("stored_is_a", [True, False])
def test_a_file_runs_as_the_stored_job_did_unless_told_otherwise(asked, files, tmp_path, stored_is_a):
    np.save(tmp_path / "x.npy", np.ones((4, 32), "f"))
    settings = {"dims": {"batch": 4}, "options": {LEVEL: "basic"}, "inputs": [("x", tmp_path / "x.npy")]}
    settings |= {"check_outputs": False, "fail_on_fallback": True, "hold_clocks": True}
    stored = build_spec(replace(asked, threads=2, iterations=7, rounds=1, **settings), files)

    spec = pair_with_stored(stored, replace(asked, threads=3), {"threads"}, files, stored_is_a=stored_is_a)

    again, fresh = (spec.baseline, spec) if stored_is_a else (spec, spec.baseline)
    assert (again.threads, fresh.threads) == (2, 3)
    assert (fresh.iterations, fresh.dims, fresh.options) == (7, {"batch": 4}, {LEVEL: "basic"})
    assert (fresh.check_outputs, fresh.fail_on_fallback, fresh.hold_clocks) == (False, True, True)
    assert fresh.inputs == again.inputs == stored.inputs
    assert spec.rounds is None


@pytest.mark.parametrize("stored_is_a", [True, False])
def test_clocks_are_held_whichever_side_the_file_is(asked, files, stored_is_a):
    held = replace(asked, hold_clocks=True)

    spec = pair_with_stored(build_spec(asked, files), held, {"hold_clocks"}, files, stored_is_a=stored_is_a)

    assert spec.hold_clocks and spec.baseline.hold_clocks
