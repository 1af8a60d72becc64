from pathlib import Path

from opfarm.bundles.declaration_file import preset_names
from tests.bundles.builds import folder, library, publish, qairt_sdk
from tests.user import QUICK

MODEL = Path(__file__).parents[1] / "fixtures/onnxruntime/two_partitions.qdq.onnx"
RUNTIME = "com.microsoft.onnxruntime:onnxruntime-android-qnn:1.22.0"


def test_a_bundle_is_added_listed_shown_and_removed(cli, tmp_path, own_cache):
    publish(tmp_path / "maven", RUNTIME, {"jni/arm64-v8a/libonnxruntime.so": library(libc="bionic")})
    sdk = folder(tmp_path / "sdk", qairt_sdk("2.40.0"))
    added = cli.json("bundle", "add", "phone", RUNTIME, sdk, "--maven-repository", tmp_path / "maven")
    assert added["components"] == {"onnxruntime": "1.22.0", "qnn": "2.40.0"}
    assert [each["sources"] for each in cli.json("bundle", "list")] == [[RUNTIME, str(sdk)]]
    assert "onnxruntime 1.22.0 · qnn 2.40.0" in cli("bundle", "list").stdout
    assert "aarch64 bionic" in cli("bundle", "show", "phone").stdout
    assert cli("bundle", "remove", "phone").stdout == "Removed phone.\n"
    assert cli.json("bundle", "list") == []
    assert cli.json("bundle", "remove", "phone", code=2)["error"]["message"] == "There is no bundle phone."


def test_the_help_names_every_preset(cli):
    text = "".join(cli("bundle", "add", "--help").stdout.split())
    assert [name for name in preset_names() if name not in text] == []


def test_a_job_runs_the_bundle_that_it_names_and_holds_it_while_queued(cli):
    cli("bundle", "add", "older", "onnxruntime==1.24.1")
    job = cli.json("submit", MODEL, "--bundle", "older", *QUICK)
    assert job["id"] in cli.json("bundle", "remove", "older", code=2)["error"]["message"]
    runtime = cli.json("job", "wait", job["id"])["runtime"]
    assert (runtime["version"], runtime["components"]) == ("1.24.1", {"onnxruntime": "1.24.1"})
    assert "lib/libonnxruntime.so" in cli("bundle", "show", "older").stdout
    cli("bundle", "remove", "older")
