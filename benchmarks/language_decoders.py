"""Tiny seeded decoders in the layouts of real exporters, and their arithmetic in NumPy with no cache."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, CONTEXT = 97, 16, 4200
LAYOUTS = ("optimum", "int32", "genai", "merged", "hybrid", "float16")
_PAST, _PRESENT = "past_key_values.0.{}", "present.0.{}"


def weights(seed=0):
    shapes = {"embed": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= dict.fromkeys(("query", "key", "value"), (WIDTH, WIDTH))
    random = np.random.default_rng(seed)
    return {name: (random.standard_normal(shape) * 0.5).astype("f") for name, shape in shapes.items()}


def expected_tokens(layout, ids, steps, seed=0):
    """Each token comes from the whole sequence again."""
    own, ids = weights(seed), list(ids)
    for _ in range(steps + 1):
        x = own["embed"][ids] + (0 if layout == "genai" else own["places"][: len(ids)])
        if layout == "hybrid":
            x = x + np.vstack([np.zeros((1, WIDTH), "f"), x[:-1]])
        scores = (x @ own["key"]) @ (x[-1] @ own["query"]) / WIDTH**0.5
        shares = np.exp(scores - scores.max())
        logits = (x[-1] + shares / shares.sum() @ (x @ own["value"])) @ own["head"]
        ids.append(int(logits.astype("float16" if layout == "float16" else "f").argmax()))
    return ids[-steps - 1 :]


class _Nodes(list):
    def add(self, kind, name, *inputs, outputs=None, **attributes):
        self.append(helper.make_node(kind, inputs, outputs or [name], f"/{name}/{kind}", **attributes))
        return self[-1].output[0]


def _attention(nodes, prefix, x, *, with_past=True):
    """Its mask rests on both `attention_mask` and `position_ids`, so a wrong one gives other tokens."""
    add, held = nodes.add, {}
    for name in ("key", "value"):
        new = add("Unsqueeze", f"{prefix}new_{name}", add("MatMul", f"{prefix}{name}s", x, name), "one")
        parts = [_PAST.format(name), new] if with_past else [new]
        held[name] = add("Concat", prefix + _PRESENT.format(name), *parts, axis=2)
    keys, values = (add("Squeeze", f"{prefix}all_{name}", held[name], "one") for name in held)
    keys = add("Transpose", f"{prefix}turned", keys, perm=[0, 2, 1])
    scores = add("MatMul", f"{prefix}scores", add("MatMul", f"{prefix}queries", x, "query"), keys)
    counts = add("CumSum", f"{prefix}counts", "attention_mask", "axis")
    places = add("Unsqueeze", f"{prefix}own_places", "position_ids", "two")
    ahead = add("Greater", f"{prefix}ahead", add("Sub", f"{prefix}distance", counts, places), "unit")
    scores = add("Where", f"{prefix}masked", ahead, "never", add("Mul", f"{prefix}scaled", scores, "scale"))
    return add("MatMul", f"{prefix}mixed", add("Softmax", f"{prefix}shares", scores), values), *held.values()


def _fused_attention(nodes, x):
    add = nodes.add
    projected = [add("MatMul", f"{name}_proj", x, name) for name in ("query", "key", "value")]
    last = add("Sub", "last", add("ReduceSum", "length", "attention_mask", "one"), "one")
    total = add("Gather", "total", add("Shape", "mask_shape", "attention_mask"), "axis")
    lengths = [add("Cast", f"{name}32", name, to=TensorProto.INT32) for name in (last, total)]
    past, present = ([name.format(kind) for kind in ("key", "value")] for name in (_PAST, _PRESENT))
    traits = {"domain": "com.microsoft", "num_heads": 1, "kv_num_heads": 1, "outputs": ["mixed", *present]}
    return add("GroupQueryAttention", "attention", *projected, *past, *lengths, **traits)


def _merged_attention(nodes, x):
    branches = {}
    for name in ("then", "else"):
        inner = _Nodes()
        made = _attention(inner, f"{name}_", x, with_past=name == "then")
        outputs = [helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in made]
        branches[f"{name}_branch"] = helper.make_graph(inner, name, [], outputs)
    outputs = ["mixed", _PRESENT.format("key"), _PRESENT.format("value")]
    return nodes.add("If", "merge", "use_cache_branch", outputs=outputs, **branches)


def decoder(layout="optimum", seed=0):
    value, real = helper.make_tensor_value_info, TensorProto.FLOAT
    whole = TensorProto.INT32 if layout == "int32" else TensorProto.INT64
    row, head = ["batch_size", "sequence_length"], "kv_cache_dim" if layout == "genai" else WIDTH
    inputs = [value("input_ids", whole, row), value("attention_mask", whole, ["batch_size", "total_length"])]
    outputs = [
        value("logits", TensorProto.FLOAT16 if layout == "float16" else real, [None, None, VOCABULARY])
    ]
    for name in ("key", "value"):
        inputs.append(value(_PAST.format(name), real, ["batch_size", 1, "past_sequence_length", head]))
        outputs.append(value(_PRESENT.format(name), real, ["batch_size", 1, "total_length", head]))
    nodes = _Nodes()
    add = nodes.add
    x = add("Gather", "embedded", "embed", "input_ids")
    if layout != "genai":
        inputs.append(value("position_ids", whole, row))
        x = add("Add", "placed", x, add("Gather", "positions", "places", "position_ids"))
    if layout == "hybrid":
        inputs.append(value("past_conv.2", real, ["batch_size", 1, WIDTH]))
        outputs.append(value("present_conv.2", real, ["batch_size", 1, WIDTH]))
        window = add("Concat", "window", "past_conv.2", x, axis=1)
        add("Slice", "present_conv.2", window, "minus_one", "end", "one")
        x = add("Add", "convolved", x, add("Slice", "before", window, "zero", "minus_one", "one"))
    attend = {"genai": _fused_attention, "merged": _merged_attention}.get(layout)
    x = add("Add", "residual", x, attend(nodes, x) if attend else _attention(nodes, "", x)[0])
    if layout == "merged":
        inputs += [value("use_cache_branch", TensorProto.BOOL, [1]), value("num_logits_to_keep", whole, [])]
        start = add("Unsqueeze", "start", add("Neg", "from_end", "num_logits_to_keep"), "zero")
        x = add("Slice", "kept", x, start, "end", "one")
    add("Cast", "logits", add("MatMul", "lm_head", x, "head"), to=outputs[0].type.tensor_type.elem_type)
    constants = {"zero": [0], "one": [1], "two": [2], "minus_one": [-1], "end": [CONTEXT], "axis": 1}
    constants |= {"scale": np.float32(WIDTH**-0.5), "never": np.float32(-1e9), **weights(seed)}
    constants["unit"] = np.array(1, helper.tensor_dtype_to_np_dtype(whole))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, layout, inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def save_decoder(folder: Path, layout="optimum", seed=0) -> Path:
    """What a user would give to `opfarm run`: a file, or the folder of onnxruntime-genai's builder."""
    if layout != "genai":
        onnx.save(decoder(layout, seed), folder / f"{layout}-{seed}.onnx")
        return folder / f"{layout}-{seed}.onnx"
    (folder := folder / f"genai-{seed}").mkdir()
    onnx.save(decoder(layout, seed), folder / "model.onnx")
    own = {"filename": "model.onnx", "head_size": WIDTH, "hidden_size": WIDTH, "num_hidden_layers": 1}
    own |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = {"type": "llama", "vocab_size": VOCABULARY, "context_length": CONTEXT, "decoder": own}
    model |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = {"model": model, "search": {"past_present_share_buffer": True}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder
