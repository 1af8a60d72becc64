import pytest

from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.runtimes.qnn.profile import read_qnn_csv
from tests.fixtures.onnxruntime.recorded import CSV, FOLDER, codes, qnn_csv

HEADER, *ROWS = CSV.read_text().splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def write_and_read(*lines):
        (tmp_path / "q.csv").write_text("".join(lines))
        return read_qnn_csv(Source(tmp_path / "q.csv"))

    return write_and_read


def test_a_finalize_block_that_is_written_twice_counts_once(read):
    assert [stage.time_us for stage in read(HEADER, *ROWS).stages] == [18969, 14230]


def test_a_file_that_was_appended_to_while_empty_needs_no_header(read):
    assert read(*ROWS).executions == read(HEADER, *ROWS).executions


def test_of_two_sessions_in_one_file_the_last_stands(read):
    profile = read((FOLDER / "compiled.csv").read_text(), *ROWS)
    assert [run.time_us for run in profile.executions] == [43694, 58281, 30667, 31638, 3648, 25421]
    assert codes(profile) == ["several_sessions"]


def test_a_name_may_hold_commas_and_quotes():
    assert 'gate, "left"; é' in [op.name for op in qnn_csv("fallback_at_the_end").executions[0].ops]


def test_ops_timed_in_microseconds_under_the_execute_row_are_read(read):
    profile = read(HEADER, "0,EXECUTE,90,US,BACKEND,ROOT,graph\n", "0,NODE,70,US,BACKEND,SUB-EVENT,conv\n")
    (run,) = profile.executions
    assert (run.time_us, run.ops[0].name, run.ops[0].unit, list(run.values)) == (90, "conv", "US", [70])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("15164408", "1.52E+07", r"line 48: the time '1\.52E\+07' was rounded"),
        ("0,FINALIZE,14230", "0,,14230", "line 20: .* is not a row"),
        ("15164408", "15,164,408", "line 48: .* is not a row"),
        ("0,EXECUTE,43694,US,BACKEND,ROOT,QNN (execute) time\n", "", "rows are missing or out of order"),
    ],
)
def test_a_damaged_row_is_refused_with_its_place(read, old, new, cause):
    with pytest.raises(SpecError, match=cause):
        read(CSV.read_text().replace(old, new))
