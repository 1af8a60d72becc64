import json
from pathlib import Path

import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles

PROFILE = Path(__file__).parents[1] / "fixtures/aihub/profile.json"


def test_the_headline_is_the_minimum_and_what_is_zero_was_not_measured():
    result = import_profiles([PROFILE]).measurements
    assert (result.latency_us.min, result.latency_us.median, result.peak_memory_bytes) == (
        510,
        530,
        48_000_000,
    )
    assert (result.load_us.cold, result.load_us.warm, result.load_us.compile) == (410_000, 95_000, None)


def test_layers_become_ops_partitions_and_fallbacks():
    result = import_profiles([PROFILE]).measurements
    assert [(op.backend, op.partition, op.share) for op in result.ops] == [
        ("cpu", 0, 0.02),
        ("qnn-htp", 1, 0.6),
        ("qnn-htp", 1, None),
        ("cpu", 2, 0.18),
        ("qnn-htp", 3, 0.2),
    ]
    assert [(f.name, f.time_us, f.splits_graph) for f in result.fallbacks] == [("odd_one", 90, True)]


def test_an_old_profile_without_samples_has_no_median(tmp_path):
    profile = json.loads(PROFILE.read_text())
    del profile["execution_summary"]["all_inference_times"]
    (tmp_path / "old.json").write_text(json.dumps(profile))
    latency = import_profiles([tmp_path / "old.json"]).measurements.latency_us
    assert (latency.min, latency.median, latency.mean) == (510, None, None)


def test_a_cut_profile_is_refused(tmp_path):
    (tmp_path / "cut.json").write_text(PROFILE.read_text()[:-40])
    with pytest.raises(SpecError, match="is cut off"):
        import_profiles([tmp_path / "cut.json"])
