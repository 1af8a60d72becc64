"""What is settled before a .pte reaches a device."""

import shutil
from dataclasses import replace

import pytest

from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.errors import ModelError, RuntimeFailure, SpecError
from opfarm.runtimes.base import Request
from opfarm.runtimes.executorch.pte import read_method
from opfarm.runtimes.executorch.qnn import check_qnn_options, plan_qnn, qnn_specs
from opfarm.runtimes.executorch.runtime import ExecuTorch
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec, ModelSpec
from tests.fixtures.executorch import FOLDER

PHONE = DeviceFacts(arch="aarch64", os="android", libc="bionic", work_dir="/w", soc="SM8650", hexagon="v75")


def describe(model, backend=None, **options):
    return ExecuTorch().describe(Request(FOLDER / model, FOLDER, backend, options))


def copied(folder, *names):
    for name in names:
        shutil.copy(FOLDER / name, folder)
    return folder / names[0]


def specs(name):
    return qnn_specs(read_method(FOLDER / f"{name}.pte", "forward"))


@pytest.fixture
def plan(tmp_path):
    """Plans against a bundle of empty files, for devices that the lab does not have."""
    store = FileStore(tmp_path)
    names = ["lib/libQnnHtp.so", "lib/libexecutorch_backend_qnn.so"]
    names += [name for v in (69, 75) for name in (f"lib/libQnnHtpV{v}Stub.so", f"dsp/libQnnHtpV{v}Skel.so")]
    bundle = Bundle(name="b", files=[BundleFile(**store.add_bytes(b"", name).model_dump()) for name in names])

    def plan(name, options=None, **facts):
        return plan_qnn(specs(name), options or {}, bundle, PHONE.model_copy(update=facts), store)

    return plan


def test_a_program_is_told_by_its_content():
    path = FOLDER / "tiny_qnn.pte"
    assert ExecuTorch().accepts(path.with_suffix(".bin"), path.read_bytes()[:64])
    assert not ExecuTorch().accepts(path, (FOLDER / "head.ptd").read_bytes()[:64])


def test_the_default_backend_is_what_the_program_was_exported_for():
    assert describe("tiny_xnnpack.pte").backend == "xnnpack"
    assert describe("qnn_split.pte", "qnn-htp").backend == "qnn-htp"
    assert describe("methods.pte", method="scale").backend == "cpu"
    with pytest.raises(SpecError, match=r"exported for xnnpack, and a \.pte cannot run on qnn-htp"):
        describe("tiny_xnnpack.pte", "qnn-htp")


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("methods.pte", {}, "branch, channels_last, rows, scale"),
        ("methods.pte", {"method": "scal"}, "Did you mean 'scale'"),
        ("methods.pte", {"metod": "scale"}, "Did you mean 'method'"),
        ("tiny_qnn.pte", {"performance_mode": "brust"}, "Did you mean 'burst'"),
        ("tiny_xnnpack.pte", {"shared_buffer": "true"}, "is an option of QNN programs"),
        ("tiny_qnn.pte", {"online_prepare": "true"}, "Export it again with online_prepare=True"),
        ("qnn_online.pte", {"online_prepare": "false"}, "Export it again with online_prepare=False"),
        ("tiny_qnn.pte", {"shared_buffer": "true"}, "Export it again with shared_buffer=True"),
        ("tiny_qnn.pte", {"dump_tensors": "true"}, "Export it again with dump_intermediate_outputs=True"),
        ("external.pte", {"weights": "nowhere.ptd"}, "no weights file nowhere.ptd"),
    ],
)
def test_what_cannot_work_is_refused_with_a_next_step(model, options, words):
    with pytest.raises(SpecError) as refused:
        describe(model, **options)
    assert words in f"{refused.value.message} {refused.value.hint}"


def test_a_program_cannot_load_a_library_from_outside_the_bundle():
    with pytest.raises(ModelError, match="only from bundles"):
        check_qnn_options({}, [replace(specs("tiny_qnn")[0], library="/data/libOther.so")], "model.pte")


def test_weights_beside_the_program_are_found_by_what_they_hold(tmp_path):
    model = copied(tmp_path, "external.pte", "head.ptd", "table.ptd")
    (tmp_path / "unrelated.ptd").write_bytes(b"not a data file")
    assert [path.name for path in describe(model).files.values()] == ["external.pte", "head.ptd", "table.ptd"]
    assert list(describe("tiny_xnnpack.pte").files) == ["tiny_xnnpack.pte"]


def test_missing_weights_are_named_and_may_be_given_from_elsewhere(tmp_path):
    model = copied(tmp_path, "external.pte", "head.ptd")
    with pytest.raises(ModelError, match=r"beside it holds table\.weight"):
        describe(model)
    assert len(describe(model, weights=f"head.ptd,{FOLDER / 'table.ptd'}").files) == 3


def test_two_files_with_the_same_constant_are_not_guessed_between(tmp_path):
    model = copied(tmp_path, "external.pte", "head.ptd", "table.ptd")
    shutil.copy(FOLDER / "table.ptd", tmp_path / "older.ptd")
    with pytest.raises(SpecError, match=r"Both older\.ptd and table\.ptd"):
        describe(model)


def test_another_hexagon_is_refused_unless_the_graph_is_prepared_on_the_device(plan):
    with pytest.raises(ModelError, match=r"SM8650 \(Hexagon v75\), but the device is SM8450 \(Hexagon v69\)"):
        plan("tiny_qnn", soc="SM8450", hexagon="v69")
    files = plan("qnn_online", soc="SM8450", hexagon="v69").files
    assert {file.basename for file in files} == {"libQnnHtp.so", "libQnnHtpV69Stub.so", "libQnnHtpV69Skel.so"}


def test_another_soc_with_the_same_hexagon_gets_a_warning(plan):
    assert [notice.code for notice in plan("tiny_qnn", soc="QCS8650").warnings] == ["other_soc"]
    assert (plan("tiny_qnn").warnings, plan("tiny_qnn").emulated) == ([], False)


def test_shared_buffers_are_used_where_both_the_program_and_the_runtime_have_them(plan):
    assert plan("qnn_split").arguments == ["--shared-buffers"]
    assert plan("qnn_split", {"shared_buffer": "false"}).arguments == plan("tiny_qnn").arguments == []
    assert plan("qnn_split", libc="glibc").arguments == []
    with pytest.raises(RuntimeFailure, match="only in its Android builds"):
        plan("qnn_split", {"shared_buffer": "true"}, libc="glibc")


def test_a_runtime_without_overrides_keeps_what_was_compiled_in(plan):
    assert (plan("tiny_qnn").always_profiles, plan("qnn_split").always_profiles) == (True, False)
    with pytest.raises(RuntimeFailure, match="cannot change QNN's performance mode"):
        plan("tiny_qnn", {"performance_mode": "balanced"})


def test_a_runtime_without_the_qnn_delegate_is_refused(tmp_path):
    with pytest.raises(RuntimeFailure, match="bundle wheel has no QNN backend"):
        plan_qnn(specs("tiny_qnn"), {}, Bundle(name="wheel"), PHONE, FileStore(tmp_path))


def test_the_empty_dump_of_a_runtime_without_the_tracer_still_leaves_partitions(tmp_path):
    store = FileStore(tmp_path)
    file = store.add(FOLDER / "tiny_xnnpack.pte", "model.pte")
    model = ModelSpec(name="model", sha256=file.sha256, files=[file])
    profile = Round(name="profile", purpose="profile", files=[store.add_bytes(b"", "profile.etdump")])
    breakdown = ExecuTorch().collate(
        JobSpec(model=model, runtime="executorch", backend="xnnpack"), [profile], store
    )
    assert (breakdown.level, breakdown.ops, len(breakdown.partitions)) == ("off", [], 5)
    assert [(fallback.type, fallback.time_us) for fallback in breakdown.fallbacks] == [
        ("cumsum", None),
        ("mean", None),
    ]
    assert [notice.code for notice in breakdown.warnings] == ["cpu_fallback", "no_event_tracer"]
