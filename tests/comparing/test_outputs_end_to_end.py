"""Outputs against a reference, over samples and across a comparison, on the real ONNX Runtime."""

import numpy as np
import pytest

from opfarm.analysis.outputs import check_output, compare_sketches, sketch_of
from opfarm.errors import SpecError
from opfarm.scheduling.request import RunRequest, build_spec
from tests import networks
from tests.fixtures.litert import FOLDER
from tests.user import QUICK

FAST = (*QUICK, "--level", "off")
PICTURE = np.arange(24, dtype="f").reshape(1, 2, 3, 4) / 24


@pytest.fixture
def original(tmp_path):
    return networks.save(
        tmp_path / "a.onnx", "g (float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Identity(x) }"
    )


@pytest.fixture
def clipped(tmp_path):
    """With other names and channels last, and right only for positive values."""
    return networks.save(tmp_path / "b.onnx", "g (float[1,3,4,2] p) => (float[1,3,4,2] q) { q = Relu(p) }")


@pytest.fixture
def samples(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "1.npz", x=PICTURE)
    np.savez_compressed(folder / "2.npz", np.where(np.arange(24).reshape(PICTURE.shape) % 4, -1.0, 1.0))
    np.savez(folder / "3.NPZ.npz", np.asfortranarray(PICTURE).astype(">f8"))
    (folder / "._1.npz").write_bytes(b"Finder's notes")
    return folder


def test_the_worst_sample_is_named_and_outputs_come_back(cli, original, clipped, samples, tmp_path):
    result = cli.json("run", clipped, "--reference", original, "--samples", samples, *FAST)

    (output,) = result["outputs"]
    assert (output["verdict"], output["reference"], output["reference_name"]) == (
        "mismatch",
        "model",
        "a.onnx",
    )
    assert output["cosine"] == pytest.approx(0.5)  # A quarter of the values is left.
    assert output["samples"] == {
        "count": 3,
        "wrong": 1,
        "mean_cosine": pytest.approx(2.5 / 3),
        "worst": "2.npz",
    }
    cli("job", "fetch", result["id"], "-o", tmp_path / "raw")
    assert np.array_equal(np.load(tmp_path / "raw/outputs/q.npy"), PICTURE.transpose(0, 2, 3, 1))


def test_a_reference_on_another_runtime_judges_the_outputs_and_lends_no_version(cli, tmp_path):
    reference = networks.save(
        tmp_path / "reverse.onnx",
        """g (float[4,8] x) => (float[4,8] y) {
            backwards = Constant<value = int64[8] {7, 6, 5, 4, 3, 2, 1, 0}>()
            y = Gather<axis = 1>(x, backwards)
        }""",
    )

    result = cli.json("run", FOLDER / "reverse.tflite", "--reference", reference, *FAST)

    assert [(out["verdict"], out["max_error"]) for out in result["outputs"]] == [("match", 0)]
    assert result["runtime"]["version"] == result["runtime"]["components"]["litert"]


def test_changed_outputs_fail_a_comparison_only_when_asked(cli, original, clipped, samples):
    made = cli.json("compare", clipped, original, "--input", samples / "2.npz", *FAST)

    assert "outputs differ" in made["headline"] and made["similarity"] == pytest.approx(0.5)
    cli("compare", made["b"]["job"], "--min-similarity", 0.6, code=3)
    cli("compare", made["b"]["job"], "--min-similarity", 0.4)


def test_stored_jobs_are_compared_only_on_the_same_inputs(cli, original, clipped, samples, tmp_path):
    np.savez(expected := tmp_path / "expected.npz", PICTURE.astype("d"))
    a = cli.json("run", original, "--input", samples / "1.npz", "--reference", expected, *FAST)
    b, generated = cli.json("compare", a["id"], clipped, *QUICK), cli.json("run", clipped, *FAST)

    assert [(each["verdict"], each["reference"]) for each in a["outputs"]] == [("match", "file")]
    assert cli.json("compare", a["id"], b["b"]["job"])["similarity"] == pytest.approx(1)
    cli("compare", a["id"], generated["id"], "--min-similarity", 0.1, code=4)


@pytest.mark.parametrize(
    ("array", "said"), [(np.array([{}], object), "plain arrays"), (np.zeros((2, 5), "f"), "needs the shape")]
)
def test_a_bad_sample_is_named(sqlite_store, original, samples, array, said):
    np.savez(samples / "bad.npz", array)
    with pytest.raises(SpecError, match=rf"The sample bad\.npz: .*{said}"):
        build_spec(RunRequest(original, samples=samples), sqlite_store.files)


@pytest.mark.parametrize(("noise", "verdict"), [(0, "match"), (0.03, "match"), (0.5, "mismatch")])
def test_sketches_keep_the_cosine_of_large_outputs(noise, verdict):
    values, error = np.random.default_rng(1).standard_normal((2, 10_000))
    old, new = (
        check_output("y", "float64", each, None).model_copy(update={"sketch": sketch_of(each)})
        for each in (values, values + noise * error)
    )
    (check,) = compare_sketches([new], [old])

    assert check.verdict == verdict and check.cosine == pytest.approx((1 + noise**2) ** -0.5, abs=0.06)
