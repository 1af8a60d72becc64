"""The samples' expected values were read from them with a separate decoder."""

import gzip
from contextlib import suppress

import flatbuffers
import pytest
from hypothesis import given, settings, strategies

from opfarm.errors import SpecError
from opfarm.formats.source import Source
from opfarm.runtimes.executorch.importers import FORMATS
from tests.fixtures.executorch import FOLDER, damaged
from tests.fixtures.executorch.building import table, vector
from tests.fixtures.executorch.xnnpack_log import INFERENCES, logcat, messages

XNNPACK = (FOLDER / "xnnpack.etdump").read_bytes()
QNN = (FOLDER / "qnn_emulated.etdump").read_bytes()
LOGCAT = (FOLDER / "xnnpack.logcat").read_bytes()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "profile"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else "\n".join([*content, ""]).encode())
        source = Source(path)
        found = next((each for each in FORMATS if each.sniff(source)), None)
        if not found:
            raise SpecError("unknown format")
        return found.load({found.name: source}).measurements

    return load


def codes(result):
    return {notice.code for notice in result.warnings}


def etdump(*blocks):
    """An event is (name, instruction, ns). A name that starts with `>` is a delegate's."""
    builder = flatbuffers.Builder()

    def event(name, instruction, length):
        text = builder.CreateString(name.removeprefix(">"))
        builder.StartObject(8)
        builder.PrependUOffsetTRelativeSlot(4 if name.startswith(">") else 0, text, 0)
        builder.PrependInt32Slot(2, instruction, -1)
        builder.PrependUint64Slot(7, length, 0)
        return table(builder, builder.EndObject())

    runs = [table(builder, 0, 0, 0, vector(builder, [event(*each) for each in block])) for block in blocks]
    builder.FinishSizePrefixed(table(builder, 0, vector(builder, runs)), b"ED00")
    return bytes(builder.Output())


def kernel(name, instruction, ns):
    return [(f"native_call_{name}", instruction, ns), ("OPERATOR_CALL", instruction, ns + 100)]


def inference(ns):
    return ("Method::execute", 0, ns)


def test_the_xnnpack_sample_has_11_ops_in_3_partitions_and_2_on_the_cpu(load):
    result = load(XNNPACK)
    assert [(p.backend, len(p.nodes)) for p in result.partitions] == [
        ("xnnpack", 5), ("cpu", 1), ("xnnpack", 4), ("cpu", 1), ("xnnpack", 2),
    ]  # fmt: skip
    assert [(f.type, f.partition, f.splits_graph) for f in result.fallbacks] == [
        ("cumsum", 1, True),
        ("mean", 3, True),
    ]
    assert (result.runtime.backend, result.level.delivered, len(result.ops)) == ("xnnpack", "detailed", 13)


def test_ops_of_one_name_stay_apart_by_partition_and_leave_out_the_first_inference(load):
    times = {(op.partition, op.name): op.time_us for op in load(XNNPACK).ops}
    assert times[0, "Convolution (NHWC, F32) IGEMM #1"] == (38 + 41) / 2
    assert times[2, "Convolution (NHWC, F32) IGEMM #1"] == (34 + 6) / 2
    assert times[1, "cumsum.out #1"] == pytest.approx((20.751 + 28.282) / 2)


def test_ops_and_overheads_add_up_to_the_runtimes_own_total(load):
    result = load(XNNPACK)
    assert result.latency_us.rounds[0][:2] == [619.976, 344.765]
    assert (result.first_inference_us, result.latency_us.profiled) == (619.976, True)
    assert sum(each.time_us for each in result.ops + result.overheads) == pytest.approx(
        sum(result.latency_us.rounds[0][1:]) / 2
    )
    assert sum(op.share for op in result.ops) == pytest.approx(1)
    assert [(p.name, p.time_us, p.parent) for p in result.phases] == [
        ("load", 647.867, None),
        ("Method::init", 642.87, "load"),
    ]


def test_qnn_op_cycles_add_up_to_the_accelerators_total_and_stay_cycles(load):
    result = load(QNN)
    assert sum(op.cycles or 0 for op in result.ops) == (351_752 + 1_745_187) / 2
    assert {op.time_us for op in result.ops} == {None}
    assert [op.type for op in result.ops] == [
        "Input", "permute_copy", "convolution", "relu", "convolution", "permute_copy", "Output",
    ]  # fmt: skip
    assert result.partitions[0].op_type_counts == {"permute_copy": 2, "convolution": 2, "relu": 1}
    assert (result.runtime.backend, result.runtime.emulated, result.fallbacks) == ("qnn-htp", True, [])


def test_a_fused_qnn_op_has_no_cycles_and_no_share(load):
    fused = load(QNN).ops[2]
    assert (fused.name, fused.cycles, fused.share) == ("aten_convolution_default", None, None)


def test_one_dump_mixes_nanoseconds_with_microseconds(load):
    result = load(QNN)
    assert result.latency_us.rounds == [[17594.616, 21392.533, 23570.113]]
    assert {p.name: p.time_us for p in result.overheads}["VTCM acquire"] == (3405 + 2624) / 2


def test_qnn_shares_come_from_the_accelerators_time_not_from_the_call(load):
    rows = {
        "Number of HVX threads used (count)": 4,
        "RPC (execute) time (us)": 5000,
        "aten_add_tensor:OpId_9 (cycles)": 2_000_000,
        "aten_mul_tensor_2:OpId_11 (cycles)": 1_000_000,
        "Accelerator (execute) time (us)": 900,
        "QNN (execute) time (us)": 6000,
    }
    call = [*((f">{name}", 0, value) for name, value in rows.items()), ("DELEGATE_CALL", 0, 6_100_000)]
    result = load(etdump([*call, *kernel("neg.out", 1, 100_000), inference(6_300_000)]))
    assert {op.type: op.share for op in result.ops} == pytest.approx({"add": 0.6, "mul": 0.3, "neg": 0.1})
    assert {p.name: p.time_us for p in result.overheads}["RPC"] == 5000 - 900
    assert not result.runtime.emulated
    assert result.fallbacks[0].splits_graph is False


def test_a_delegate_whose_units_are_unknown_is_one_op(load):
    result = load(etdump([(">shader", 0, 77), (">all", 0, 99), ("DELEGATE_CALL", 0, 5000), inference(6000)]))
    assert [(op.backend, op.time_us) for op in result.ops] == [("delegate", 5)]
    assert (result.level.delivered, result.partitions[0].opaque) == ("basic", True)


def test_an_instruction_in_a_loop_is_one_op_with_its_sum(load):
    result = load(etdump([*kernel("sin.out", 2, 3000), *kernel("sin.out", 2, 4000), inference(9000)]))
    assert [(op.name, op.time_us) for op in result.ops] == [("sin.out #1", 7)]
    assert (result.runtime.backend, result.fallbacks) == ("cpu", [])


def test_two_methods_in_one_dump_are_not_averaged(load):
    prefill, decode = (
        [*kernel("mm.out", 0, 90_000), inference(99_000)],
        [*kernel("add.out", 0, 1000), inference(2000)],
    )
    result = load(etdump(prefill, decode, decode))
    assert ([op.type for op in result.ops], result.latency_us.median) == (["add"], 2)
    assert "mixed_inferences" in codes(result)


def test_shares_that_rounding_skews_come_with_a_warning(load):
    call = [(">Add (ND) #1", 0, 0), ("DELEGATE_CALL", 0, 1500)]
    assert "coarse_op_times" in codes(load(etdump([*call, *kernel("neg.out", 1, 200), inference(2000)])))
    assert "coarse_op_times" not in codes(load(XNNPACK))


def test_a_dump_without_events_points_to_the_event_tracer(load):
    with pytest.raises(SpecError, match="no whole inference") as refused:
        load(etdump())
    assert "EXECUTORCH_ENABLE_EVENT_TRACER" in refused.value.hint


def test_a_gzipped_dump_gives_the_same(load):
    assert load(gzip.compress(XNNPACK)) == load(XNNPACK)


def test_every_cut_of_a_dump_gives_whole_inferences_with_a_warning_or_says_that_it_is_cut(load):
    whole = load(XNNPACK)
    for size in [*range(16, len(XNNPACK), 97), len(XNNPACK) - 1]:
        try:
            result = load(XNNPACK[:size])
        except SpecError as error:
            assert "cut off" in error.message
        else:
            assert "profile_cut_off" in codes(result)
            assert set(result.latency_us.rounds[0]) <= set(whole.latency_us.rounds[0])


def op_times(result):
    return [(op.partition, op.name, op.time_us) for op in result.ops]


LOGGED = [
    (0, "Convolution (NHWC, F32) IGEMM #1", 510),
    (0, "Add (ND) #1", 22),
    (0, "Convolution (NHWC, F32) IGEMM #2", 40),
    (1, "Fully Connected (NC, F32) GEMM #1", 110),
]


@pytest.mark.parametrize(
    "content",
    [
        LOGCAT,
        LOGCAT.decode().replace("\n", "\r\n").encode("utf-16"),
        list(messages(INFERENCES)),
        [f"I/ExecuTorch( 4711): {line}" for line in messages(INFERENCES)],
        [
            f"I 00:00:00.{n:06} executorch:XNNProfiler.cpp:187] {line}"
            for n, line in enumerate(messages(INFERENCES))
        ],
    ],
    ids=["logcat", "powershell", "bare", "brief", "stderr"],
)
def test_xnnpacks_log_gives_ops_by_partition_and_no_latency(load, content):
    result = load(content)
    assert op_times(result) == LOGGED
    assert (result.latency_us, codes(result)) == (None, {"delegated_ops_only"})


def test_the_ops_of_a_single_logged_run_add_up_to_its_total_time(load):
    result = load(
        [">>, Add (ND), 7 (7.000000)", ">>, Softmax (NC, F32), 35 (35.000000)", ">>, Total Time, 42.000000"]
    )
    assert sum(op.time_us for op in result.ops) == 42


@pytest.mark.parametrize(
    ("kept", "convolution_us"),
    [
        (lambda lines: lines[:-1], 510),
        (lambda lines: lines[8:], 510),
        (lambda lines: lines[:13] + lines[14:], 505),
    ],
    ids=["end", "start", "middle"],
)
def test_a_log_that_lost_lines_gives_its_whole_inferences_with_a_warning(load, kept, convolution_us):
    result = load(kept(list(messages(INFERENCES))))
    assert [op[:2] for op in op_times(result)] == [op[:2] for op in LOGGED]
    assert result.ops[0].time_us == convolution_us
    assert "profile_cut_off" in codes(result)


def test_a_log_that_lost_a_whole_partitions_run_is_refused(load):
    lines = list(messages(INFERENCES))
    with pytest.raises(SpecError, match="lines were lost"):
        load(lines[:10] + lines[12:])


def test_of_two_processes_in_a_log_the_last_is_read(load):
    result = load([*logcat([[[("Softmax (NC, F32)", 5)]]], pid=99), *logcat(INFERENCES)])
    assert op_times(result) == LOGGED
    assert "mixed_inferences" in codes(result)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(strategies.integers(1, 6), strategies.integers(1, 30), strategies.randoms(use_true_random=True))
def test_identical_partitions_are_told_from_repeated_inferences(load, partitions, count, random):
    runs = [
        [
            [(name, random.randrange(100, 9000)) for name in ("Add (ND)", "Multiply (ND)")]
            for _ in range(partitions)
        ]
        for _ in range(count)
    ]
    assert len(load(list(messages(runs))).partitions) == partitions


@pytest.mark.parametrize("content", [XNNPACK, QNN, LOGCAT], ids=["xnnpack", "qnn", "logcat"])
@settings(derandomize=True, deadline=None, max_examples=120)
@given(data=strategies.data())
def test_a_damaged_profile_is_read_or_refused(load, content, data):
    with suppress(SpecError):
        assert all(0 <= (op.share or 0) <= 1 for op in load(data.draw(damaged(content))).ops)
