from pathlib import Path

import pytest

from opfarm.comparing.grid import plan_groups
from opfarm.errors import OpfarmError
from opfarm.scheduling.request import RunRequest
from opfarm_protocol.options import JOB_OPTIONS


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.onnx", "b.onnx", "old/a.onnx", "m/seq128.onnx", "m/seq16.onnx", "[odd].onnx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"Only its name is read.")


def plan(files="a.onnx", vary="", across="", queueing=None, **options):
    def pairs(text):
        return {key: values.split(",") for key, values in (pair.split("=", 1) for pair in text.split())}

    request = RunRequest(Path(), **options)
    return plan_groups([*map(Path, files.split())], pairs(vary), pairs(across), request, queueing or {})


def test_keys_cross_numbers_sort_as_numbers_and_sides_keep_their_order():
    groups = plan(vary="threads=4,1,", across="device=s24,soc=QCS6490 dim.n=128,16,512,016")

    assert [tuple(group.across.values()) for group in groups] == [
        (device, n) for device in ("s24", "soc=QCS6490") for n in (16, 128, 512)
    ]
    last = groups[-1]
    assert last.queueing == {"device": "soc=QCS6490"}
    assert [side.label for side in last.sides] == [{"threads": 4}, {"threads": 1}, {"threads": None}]
    assert [(s.request.threads, s.request.dims) for s in last.sides] == [
        (t, {"n": 512}) for t in (4, 1, None)
    ]


def test_an_options_values_are_text_but_sort_as_numbers():
    groups = plan(across="option.vtcm_mb=16,2,8")
    assert [group.sides[0].request.options for group in groups] == [{"vtcm_mb": v} for v in ("2", "8", "16")]


def test_a_glob_is_in_natural_order_and_files_of_one_name_are_told_apart():
    groups = plan("", "bundle=old,new", "model=m/*.onnx,[odd].onnx,m/seq16.onnx")
    assert [group.across["model"] for group in groups] == ["seq16.onnx", "seq128.onnx", "[odd].onnx"]
    assert [side.request.model for side in groups[1].sides] == [Path("m/seq128.onnx")] * 2

    (group,) = plan("old/a.onnx a.onnx b.onnx")
    assert [side.label["model"] for side in group.sides] == ["old/a.onnx", "a.onnx", "b.onnx"]


@pytest.mark.parametrize(
    "option", [o for o in JOB_OPTIONS.values() if o.measured and not o.domain.most_pairs], ids=lambda o: o.key
)
def test_every_measured_option_can_be_crossed(option):
    text, value = {"switch": ("true", True), "whole": ("2", 2), "seconds": ("2", 2.0)}.get(
        option.domain.form, ((option.domain.choices or ["big"])[0],) * 2
    )
    (group,) = plan(across=f"{option.key}={text}")
    assert getattr(group.sides[0].request, option.name) == group.across[option.key] == value


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"files": "a.onnx b.onnx gone.onnx"}, "gone.onnx"),
        ({"files": "", "across": "model=*.tflite"}, "No file matches '*.tflite'"),
        ({"across": "model=*.onnx"}, "named twice"),
        ({"files": "a.onnx b.onnx", "vary": "threads=1,2,4"}, "needs 2 values of threads"),
        ({"vary": "threads=1,2,4 cluster=big,little"}, "needs 3 values of cluster"),
        ({"vary": "threads=1,2", "across": "threads=4"}, "both --vary and --across"),
        ({"across": "threads=1,2", "threads": 4}, "both set and varied"),
        ({"across": "device=a,b", "queueing": {"device": "c"}}, "both set and varied"),
        ({"across": "threads=1,many"}, "whole number"),
        ({"across": "devices=a,b"}, "Did you mean 'device'"),
        ({"across": "device=a,"}, "lacks a value"),
        ({"vary": "device=a,b,c"}, "--across device="),
        ({"vary": "threads=1,2,4", "sustained_s": 5.0}, "cannot be interleaved"),
        ({"across": " ".join(f"dim.d{n}=1,2" for n in range(40))}, "1,099,511,627,776 cells"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(asked, said):
    with pytest.raises(OpfarmError) as refused:
        plan(**asked)
    assert said in f"{refused.value.message} {refused.value.hint}"
