"""Own error, causes and the matching of tensors, on values and graphs whose answer is known."""

import numpy as np
import pytest

from opfarm.analysis.layer_matching import Dataflow, FlowOp, match_tensors, nearest_sources
from opfarm.analysis.layers import LayerValues, judge_layer, peak_of
from opfarm.analysis.quantization import Quantization
from opfarm.reports.layers import suspects_of
from opfarm.runtimes import layer_pass
from opfarm_protocol.result import LayerCheck
from tests import results

TRUE = np.random.default_rng(0).uniform(-1, 1, 20_000)
EIGHT_BITS = Quantization("int8", 1 / 127, 0)


def stored(values, quantization):
    return quantization.real(quantization.codes(values))


def judged(device, replayed=TRUE, quantization=None, *, expected=None, same_file=False, input_peak=0):
    values = LayerValues(
        device, replayed, replayed if expected is None else expected, quantization, input_peak
    )
    return judge_layer("t", "Conv", values, same_file=same_file)


def test_a_sound_layer_scores_six_decibels_a_bit_whatever_it_inherits():
    layer = judged(stored(TRUE, EIGHT_BITS), TRUE, EIGHT_BITS, expected=-TRUE)
    assert layer.own_db == pytest.approx(20 * np.log10(254), abs=0.2)
    assert layer.total_db == pytest.approx(-6.02, abs=0.05)
    assert (layer.suspect, layer.cause) == (False, None)


@pytest.mark.parametrize(("top", "cause", "saturated"), [(0.25, "clipped", 0.75), (100, "coarse", 0)])
def test_a_wrong_range_is_told_by_its_cause(top, cause, saturated):
    wrong = Quantization("int8", top / 127, 0)
    layer = judged(stored(TRUE, wrong), TRUE, wrong)
    assert (layer.suspect, layer.cause) == (True, cause)
    assert layer.saturated == pytest.approx(saturated, abs=0.01)


@pytest.mark.parametrize(("same_file", "cause"), [(False, "weights"), (True, "backend")])
def test_error_that_the_range_cannot_explain_is_not_blamed_on_it(same_file, cause):
    assert judged(stored(TRUE / 2, EIGHT_BITS), TRUE, EIGHT_BITS, same_file=same_file).cause == cause


def test_a_relu_folded_into_a_range_is_neither_clipping_nor_saturation():
    positive = Quantization("uint8", 2 / 255, 0)
    layer = judged(stored(TRUE, positive), TRUE, positive, same_file=True)
    assert (layer.suspect, layer.saturated) == (False, 0)


@pytest.mark.parametrize("instead", [65504, np.inf])
def test_a_few_values_beyond_fp16_make_a_suspect(instead):
    large = TRUE * 70_000
    assert judged(np.where(abs(large) > 65504, np.sign(large) * instead, large), large).cause == "fp16_range"


def test_an_attention_mask_is_no_overflow():
    masked = np.where(TRUE > 0.5, np.finfo(np.float32).min, TRUE)
    assert not judged(np.maximum(masked, -65504), masked).suspect


def test_a_layer_that_was_fed_nan_is_not_judged():
    layer = judged(TRUE * np.nan, input_peak=peak_of(np.array([1, np.nan])))
    assert (layer.own_db, layer.suspect, layer.total_db) == (None, False, -100)


def flow(*lines):
    ops = [FlowOp(kind, tuple(read), (made,), kind == "Relu") for made, kind, *read in map(str.split, lines)]
    names = {name: name for name in ("x", *(op.outputs[0] for op in ops))}
    return Dataflow(["x"], ops, ops[-1].outputs, names)


def test_tensors_match_by_structure_when_names_mislead_and_a_relu_is_folded():
    original = flow("q Dense x", "k Dense x", "v Dense x", "s Dot q k", "r Relu s", "y Dot r v")
    renamed = flow("q Dense x", "v Dense x", "k Dense x", "a Dot k v", "b Dot a q")
    assert match_tensors(renamed, original) == {"x": "x", "k": "q", "v": "k", "q": "v", "a": "r", "b": "y"}


def test_names_bring_the_graphs_together_after_a_fused_op():
    original = flow("e Erf x", "g Mul e x", "d Dense g", "y Dense d")
    assert match_tensors(flow("g Gelu x", "a Dense g", "b Dense a"), original)["a"] == "d"
    assert nearest_sources(original, ["y", "g"], {"g", "x"}) == {"y": {"g"}, "g": {"x"}}


def test_passes_hold_every_tensor_once_and_keep_to_their_size():
    counts = [30 * 10**6, 30 * 10**6, 10**7, 10**8, *[1] * 600]
    passes = list(layer_pass.split_passes(range(len(counts)), counts))
    assert [len(each) for each in passes] == [2, 1, 1, 500, 100]


def test_the_earliest_suspect_is_shown_even_if_many_are_worse():
    layers = [LayerCheck(tensor=f"t{n}", op="Conv", own_db=15 - n, suspect=True) for n in range(9)]
    shown = [(one.layer.tensor, one.mark) for one in suspects_of(results.result(layers=layers))]
    assert shown == [("t8", "worst"), ("t0", "earliest"), ("t7", ""), ("t6", ""), ("t5", "")]
