import gzip
import os
import shutil

import pytest

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.onnxruntime.recorded import CSV, FOLDER, JSON, MODEL, codes

FIXTURES = FOLDER.parent


def refusal(*paths):
    with pytest.raises(SpecError) as caught:
        import_profiles(paths)
    assert caught.value.hint
    return caught.value.message


def test_the_format_is_told_from_content_and_the_model_named_after_the_file(tmp_path):
    (tmp_path / "nightly.json.gz").write_bytes(gzip.compress(CSV.read_bytes()))
    imported = import_profiles([tmp_path / "nightly.json.gz"])
    assert (imported.model_name, imported.measurements) == ("nightly", import_profiles([CSV]).measurements)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (MODEL, "is an ONNX model"),
        (FIXTURES / "litert/tiny.tflite", "is a TensorFlow Lite model"),
        (FIXTURES / "executorch/tiny_xnnpack.pte", "is an ExecuTorch program"),
        (FOLDER, "is a folder"),
        (FOLDER / "absent.json", "No such file"),
    ],
)
def test_what_is_no_profile_is_called_what_it_is(path, cause):
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.json", b"", "is empty"),
        ("p.json", b"[\n]\n", "is empty"),
        ("p.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("p.json", b"\n<!DOCTYPE html><html>", "web page"),
        ("p.json", b'{"traceEvents": [{"name": "x"}]}', "Chrome trace"),
        ("p_qnn.log", b"\x04\0\0\0binary", "QNN's binary log"),
        ("p.csv", b"name,time\nconv,3\n", "text that starts with 'name,time"),
    ],
)
def test_an_unknown_file_gets_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


@pytest.mark.parametrize(("kind", "cause"), [("zip", "zip archive"), ("gztar", "tar archive")])
def test_an_archive_of_profiles_must_be_unpacked(tmp_path, kind, cause):
    archive = shutil.make_archive(tmp_path / "all", kind, FOLDER, JSON.name)
    assert cause in refusal(tmp_path / archive)


def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in refusal(tmp_path / "pipe")


def test_files_that_do_not_belong_together_are_refused():
    assert "two runs" in refusal(JSON, FOLDER / "compiled.json")
    assert "cannot be of one run" in refusal(JSON, FIXTURES / "executorch/xnnpack.etdump")


def test_a_gzip_that_lacks_only_its_checksum_is_still_reported(tmp_path):
    (tmp_path / "p.gz").write_bytes(gzip.compress(JSON.read_bytes())[:-4])
    assert "profile_cut_off" in codes(import_profiles([tmp_path / "p.gz"]).measurements)
