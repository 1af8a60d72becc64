"""`opfarm tune` on the real ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

from opfarm.api import tuning
from opfarm.comparing.tuning_search import PAIRS
from opfarm.runtimes.onnxruntime.tuning import TUNABLES
from opfarm.runtimes.tuning import tunables_of
from opfarm_protocol.result import RuntimeInfo
from tests import networks

SHORT = ("--iterations", "3", "--warmup", "1", "--threads", "1")


@pytest.fixture
def fragile(tmp_path):
    """Its values pass through denormal numbers, so it gives zeros where those are flushed."""
    graph = "g (float[N,8] x) => (float[N,8] y) { a = Mul(x, tiny) b = Neg(a) y = Div(b, tiny) }"
    return networks.save(tmp_path / "fragile.onnx", graph, tiny=np.full(8, 1e-39, "f"))


def offer(monkeypatch, options, backends=()):
    monkeypatch.setattr(TUNABLES, "options", lambda *_: options)
    monkeypatch.setattr(TUNABLES, "other_backends", lambda *_: backends)
    monkeypatch.setattr("opfarm.comparing.tuning_space.DeviceSpace._clusters", lambda _: {})
    monkeypatch.setitem(PAIRS, "screen", 1)


def test_it_survives_a_failure_rejects_wrong_outputs_and_gives_code_that_runs(cli, fragile, monkeypatch):
    options = {"session.set_denormal_as_zero": ["1"], "graph_optimization_level": ["basic"]}
    offer(monkeypatch, options, ["nnapi"])
    run_sides = tuning.run_sides

    def with_every_rival_twice_as_fast(*arguments, **keywords):
        rows = run_sides(*arguments, **keywords)
        rows[-1].ratio, rows[-1].ci95 = 0.5, (0.4, 0.6)
        return rows

    monkeypatch.setattr(tuning, "run_sides", with_every_rival_twice_as_fast)

    made = cli.json("tune", fragile, *SHORT, "--rounds", "1", "--dim", "N=2", "--budget", "3000")

    assert [each["outcome"] for each in made["tried"]] == ["no_better", "failed", "wrong_outputs", "best"]
    assert made["best"] == {"option.graph_optimization_level": "basic"}
    assert (made["verdict"], made["ratio"], made["ci95"], made["complete"]) == (
        "faster",
        0.5,
        [0.4, 0.6],
        True,
    )
    assert " ".join(made["flags"]) == "--threads 1 --dim N=2 --option graph_optimization_level=basic"
    confirmation = cli.json("job", "show", made["job"])
    assert confirmation["runtime"]["options"] == {"graph_optimization_level": "basic"}
    assert confirmation["baseline"]["measurements"]["runtime"]["options"] == {}
    app = {"onnxruntime": onnxruntime, "model_path": fragile}
    exec(made["code"], app)
    taken = app["session"].get_session_options()
    assert (taken.intra_op_num_threads, taken.graph_optimization_level.name) == (1, "ORT_ENABLE_BASIC")
    assert app["session"].get_inputs()[0].shape == [2, 8]


def test_a_trial_that_outlasts_the_budget_is_cancelled(cli, fragile, monkeypatch):
    offer(monkeypatch, {"graph_optimization_level": ["basic"]})
    monkeypatch.setitem(PAIRS, "screen", 1000)

    printed = cli("tune", fragile, *SHORT, "--budget", "1").stdout

    assert "No gain" in printed and "did not finish" in printed and "A larger --budget" in printed
    assert [job["status"] for job in cli.json("job", "list")] == ["cancelled", "succeeded"]


def test_what_cannot_be_tuned_is_refused_before_anything_runs(cli, fragile):
    assert "--sustained is for one job" in cli("tune", fragile, "--sustained", "5", code=2).stderr
    assert "No device matches" in cli("tune", fragile, "--device", "soc=SM8650", code=2).stderr
    assert cli.json("job", "list") == []


def test_the_code_for_an_app_keeps_a_users_text_as_text():
    ran = RuntimeInfo(name="onnxruntime", backend="cpu", options={"session:a.b": '")\\\nü'})
    app = {"onnxruntime": onnxruntime}
    exec(tunables_of(ran.name).code(ran, {}).rpartition("\n")[0], app)
    assert app["options"].get_session_config_entry("a.b") == '")\\\nü'
