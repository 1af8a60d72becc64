import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.onnxruntime.recorded import FOLDER, JSON, codes, event, write_profile

OUTPUT = FOLDER / "perf_test_output.txt"
RESULTS = FOLDER / "perf_test_result.csv"
TIMES_US = [4820, 4250, 4010, 4120, 4300]


def test_the_printed_summary_gives_aggregates_only():
    result = import_profiles([OUTPUT]).measurements
    latency = result.latency_us
    assert (latency.median, latency.mean, latency.min, latency.count, latency.rounds) == (
        4250,
        4300,
        4010,
        5,
        [],
    )
    assert (result.load_us.cold, result.first_inference_us, result.peak_memory_bytes) == (
        217932,
        12000,
        71122432,
    )
    assert (result.runtime.backend, result.ops, result.warnings) == (None, [], [])


def test_the_result_file_gives_every_sample_and_the_model():
    imported = import_profiles([RESULTS, OUTPUT])
    assert (imported.model_name, imported.measurements.latency_us.rounds) == ("squeezenet", [TIMES_US])
    assert not imported.measurements.latency_us.profiled


def test_with_the_profile_of_the_same_run_latency_is_marked_profiled(tmp_path):
    events = [
        line
        for n in range(6)
        for line in (event("a", n * 100 + 1, 5, "Relu"), event("model_run", n * 100, 9))
    ]
    result = import_profiles([RESULTS, write_profile(tmp_path / "p.json", events)]).measurements
    assert (result.latency_us.rounds, result.latency_us.profiled, len(result.ops)) == ([TIMES_US], True, 1)


@pytest.mark.parametrize(("path", "old", "new"), [(RESULTS, "0.00", "0.01"), (OUTPUT, "4.300000", "14.3")])
def test_of_two_runs_in_one_file_the_last_stands(tmp_path, path, old, new):
    (tmp_path / "both").write_text(path.read_text() + path.read_text().replace(old, new))
    result = import_profiles([tmp_path / "both"]).measurements
    assert (result.latency_us.mean, codes(result)) == (14300, ["several_sessions"])


def test_files_of_different_runs_are_refused(tmp_path):
    (tmp_path / "other.csv").write_text(RESULTS.read_text().replace("0.00", "0.01"))
    for paths in ([OUTPUT, tmp_path / "other.csv"], [OUTPUT, JSON]):
        with pytest.raises(SpecError, match="not from the same session"):
            import_profiles(paths)


def test_a_number_that_lost_its_last_digits_is_not_used(tmp_path):
    text = OUTPUT.read_text()
    (tmp_path / "cut.txt").write_text(text[: text.index("22432")])
    result = import_profiles([tmp_path / "cut.txt"]).measurements
    assert (result.peak_memory_bytes, result.latency_us.mean, codes(result)) == (
        None,
        4300,
        ["profile_cut_off"],
    )
