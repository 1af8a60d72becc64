import gzip
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import SpecError
from opfarm.importing.detection import import_profiles
from tests.fixtures.litert.benchmark_output import CONVOLUTION, OPS, ROWS, output, table

PUBLIC = Path(__file__).parents[2].parent / "shared/samples/public/mnv3_seg_float_cpu_benchmark.txt"
DELEGATED = output(table(*ROWS))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("litert") / "output"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_profiles([path]).measurements

    return load


@pytest.fixture
def public():
    if not PUBLIC.exists():
        pytest.skip("the public samples are absent")
    return PUBLIC.read_text()


def codes(result):
    return {notice.code for notice in result.warnings} - {"profiled_latency"}


def times(result):
    return [(op.name, op.backend, op.partition, op.time_us) for op in result.ops]


def test_the_android_sample_has_58_runs_with_a_mean_of_17138(load, public):
    result = load(public)
    latency = result.latency_us
    assert (latency.count, latency.mean, latency.min, latency.median) == (58, 17138, 16993, None)
    assert (latency.profiled, latency.rounds) == (True, [])
    assert (result.first_inference_us, result.load_us.cold, result.runtime.threads) == (49587, 746, 2)
    assert result.peak_memory_bytes is None
    assert import_profiles([PUBLIC]).model_name == "mnv3_seg_float.tflite"


def test_the_android_samples_ops_agree_with_its_own_summary(load, public):
    result = load(public)
    counts = {"CONV_2D": 36, "RESIZE_BILINEAR": 5, "DEPTHWISE_CONV_2D": 19, "ADD": 13, "PAD": 4}
    assert Counter(op.type for op in result.ops) == counts
    assert sum(op.time_us for op in result.ops) == pytest.approx(17101.5, rel=1e-3)
    slowest = max(result.ops, key=lambda op: op.time_us)
    assert (slowest.name, slowest.time_us) == ("model/up_sampling2d_4/resize/ResizeBilinear", 3180)
    assert slowest.share == pytest.approx(0.18597, abs=1e-4)
    assert [(phase.name, phase.time_us) for phase in result.phases] == [("AllocateTensors", 110)]
    assert (result.fallbacks, codes(result)) == ([], set())


def test_xnnpacks_kernels_are_ops_in_their_partitions(load):
    result = load(DELEGATED)
    assert times(result) == [
        (f"{CONVOLUTION} #0", "xnnpack", 0, 2500),
        ("Add (ND) #1", "xnnpack", 0, 250),
        ("model/sum, model/carry", "cpu", 1, 1250),
        ("Softmax (NC, F32) #0", "xnnpack", 2, 1000),
    ]
    assert [op.type for op in result.ops] == ["Convolution", "Add", "CUMSUM", "Softmax"]
    assert (result.runtime.backend, result.fallbacks) == ("cpu", [])


def test_undelegated_ops_are_fallbacks_where_xnnpack_was_asked_for(load):
    result = load(output(table(*ROWS), settings="INFO: Use xnnpack: [1]"))
    assert [(f.type, f.splits_graph, f.share) for f in result.fallbacks] == [("CUMSUM", True, 0.25)]
    assert (result.runtime.backend, codes(result)) == ("xnnpack", {"cpu_fallback"})


def test_without_op_profiling_latency_is_not_profiled(load):
    result = load(output(settings=""))
    latency = result.latency_us
    assert (latency.median, latency.mean, latency.count, latency.profiled) == (5020, 5050.5, 50, False)
    assert (result.level.delivered, result.ops, result.warnings) == ("off", [], [])
    assert (result.load_us.cold, result.peak_memory_bytes) == (18777, 32.5 * 2**20)


@pytest.mark.parametrize(
    ("line", "mean", "median"),
    [
        ("count=3 first=2e+06 curr=1100000 min=1100000 max=2000000 avg=1.5e+06 std=9", 1.5e6, None),
        ("count=1 curr=77", 77, 77),
    ],
)
def test_each_way_of_printing_the_runs_is_read(load, line, mean, median):
    latency = load(re.sub("count=50 .*", line, output(settings=""))).latency_us
    assert (latency.mean, latency.median) == (mean, median)


def test_a_delegates_node_is_one_op_until_its_inside_is_listed(load):
    outer = table(("TfLiteGpuDelegateV2", 4, 1, "[boxes]:64"), ("NON_MAX_SUPPRESSION_V4", 1, 1, "[kept]:63"))
    result = load(output(outer))
    assert times(result) == [("boxes", "gpu", 0, 4000), ("kept", "cpu", 1, 1000)]
    assert ([p.opaque for p in result.partitions], result.runtime.backend) == ([True, False], "gpu")
    assert [(f.name, f.splits_graph) for f in result.fallbacks] == [("kept", False)]

    inner = table(
        ("DelegateOpInvoke", 3, 1, "Delegate/conv_2d 0:0"), ("DelegateOpInvoke", 0.9, 1, "Delegate/add 1:1")
    )
    result = load(output(outer, "Delegate internal: \n", inner))
    assert [(op.backend, op.partition, op.time_us) for op in result.ops] == [
        *(("gpu", 0, 3000), ("gpu", 0, 900), ("cpu", 1, 1000))
    ]


def test_kernels_of_several_partitions_are_counted_once_and_given_to_none(load):
    delegate = "TfLiteXNNPackDelegate"
    outer = table((delegate, 2, 1, "[a]:8"), ("CUMSUM", 1, 1, "[b]:3"), (delegate, 2, 1, "[c]:9"))
    inner = table(("DelegateOpInvoke", 1.9, 2, f"Delegate/{CONVOLUTION}:0"))
    result = load(output(outer, "Delegate internal: \n", inner))
    assert times(result) == [("b", "cpu", 1, 1000), (f"{CONVOLUTION} #0", "xnnpack", None, 3800)]
    assert (len(result.partitions), codes(result)) == (3, {"kernels_merged"})


def test_a_loop_is_counted_by_its_body(load):
    main = table(("AllocateTensors", 0.002, 1, "AllocateTensors/0"), ("WHILE", 5, 1, "[state]:0"))
    body = table(("FULLY_CONNECTED", 0.49, 10, "[step]:0"))
    result = load(
        output(
            "Primary graph (name: main) profile:\n", main, "Subgraph (index: 2, name: body) profile:\n", body
        )
    )
    assert [(op.type, op.time_us, op.details) for op in result.ops] == [
        ("WHILE", None, {"inclusive_time_us": 5000}),
        ("FULLY_CONNECTED", 4900, {"calls": 10, "subgraph": 2}),
    ]
    assert [(phase.name, phase.time_us) for phase in result.overheads] == [("AllocateTensors", 2)]


def test_litert_2_counts_calls_over_all_runs(load):
    rows = table((f"Delegate/{CONVOLUTION}", 2, 52, "[Delegate]:0"), ("CUMSUM", 1, 104, "[Builtin]:3"))
    assert times(load(output(rows))) == [
        (f"{CONVOLUTION} #0", "xnnpack", 0, 2000),
        ("CUMSUM #3", "cpu", 1, 2000),
    ]
    with pytest.raises(SpecError, match="number of runs that it does not state"):
        load(OPS + rows)


def test_a_delegate_that_took_nothing_is_told(load):
    line = (
        "Though NNAPI delegate is explicitly applied, the model graph will not be executed by the delegate."
    )
    assert codes(load(output(settings=line))) == {"cpu_fallback"}


def test_the_op_profile_alone_has_ops_and_no_latency(load):
    result = load(OPS + table(*ROWS, csv=True))
    assert (result.ops, result.latency_us) == (load(DELEGATED).ops, None)


def logcat(text):
    stamp = "05-31 10:31:13.022 21767 21767"
    return "".join(
        f"{stamp} I tflite  : {line}\n{stamp} W Battery : at 5% count=1\n" for line in text.splitlines()
    )


@pytest.mark.parametrize(
    "kept",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: text.replace("INFO: ", "").expandtabs(),
        lambda text: text.replace("INFO:", "\x1b[32mINFO:\x1b[0m").rstrip(),
        logcat,
    ],
    ids=["PowerShell", "gzip", "pasted", "colours", "logcat"],
)
def test_output_gives_the_same_result_however_it_was_kept(load, kept):
    assert load(kept(DELEGATED)) == load(DELEGATED)


def test_rows_that_logcat_dropped_are_missed_aloud(load):
    result = load(re.sub(r".*CUMSUM.*\n", "", DELEGATED))
    assert (len(result.ops), codes(result)) == (3, {"profile_cut_off"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DELEGATED * 2, "more than one benchmark"),
        (OPS + table(*ROWS) * 2, "more than one benchmark"),
        (DELEGATED[: DELEGATED.index("count=50")], "no timed runs"),
        (DELEGATED.replace("1.250", "1,250"), "row that cannot be read at line 20"),
    ],
    ids=["twice", "tables twice", "warm-up only", "decimal comma"],
)
def test_what_cannot_be_trusted_is_refused_with_its_cause(load, content, cause):
    with pytest.raises(SpecError, match=cause):
        load(content)


def test_no_cut_changes_a_number(load):
    whole = load(DELEGATED)
    for length in range(DELEGATED.index("count=50"), DELEGATED.index("Top by"), 3):
        with suppress(SpecError):
            cut = load(DELEGATED[:length])
            assert (cut.latency_us.mean, codes(cut)) == (5050.5, {"profile_cut_off"})
            assert cut.latency_us.median in (None, 5020)
            assert cut.peak_memory_bytes in (None, whole.peak_memory_bytes)
            assert times(cut) == times(whole)[: len(cut.ops)]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    strategies.integers(0, len(DELEGATED)),
    strategies.integers(0, 80),
    strategies.text("\t\n =%:[],019.e+", max_size=6),
)
def test_damaged_output_is_read_or_refused(load, start, length, inserted):
    with suppress(SpecError):
        result = load(DELEGATED[:start] + inserted + DELEGATED[start + length :])
        assert len({op.name for op in result.ops}) == len(result.ops)
