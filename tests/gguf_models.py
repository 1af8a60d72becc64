"""Tiny seeded models in GGUF, written from its specification, and what they should generate."""

import struct

import numpy as np

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, CONTEXT = 256, 64, 128, 2, 2, 1, 512
HEAD = WIDTH // HEADS
METADATA = {
    "general.architecture": "llama",
    "llama.context_length": CONTEXT,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.block_count": LAYERS,
    "llama.attention.head_count": HEADS,
    "llama.attention.head_count_kv": KV_HEADS,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.vocab_size": VOCABULARY,
    "tokenizer.ggml.model": "no_vocab",
}


def weights():
    layer = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,)),
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (KV_HEADS * HEAD, WIDTH)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (HIDDEN, WIDTH)),
        "ffn_down": (WIDTH, HIDDEN),
    }
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,), "output": (VOCABULARY, WIDTH)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        f"{name}.weight": random.normal(len(shape) == 1, 0.2, shape).astype("<f4")
        for name, shape in shapes.items()
    }


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(key, value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + _text(value)
    if isinstance(value, list):
        texts = isinstance(value[0], str)
        items = b"".join(_text(each) if texts else struct.pack("<I", each) for each in value)
        return struct.pack("<IIQ", 9, 8 if texts else 4, len(value)) + items
    kind, code = (6, "f") if isinstance(value, float) else (2, "H") if key.startswith("split.") else (4, "I")
    if key == "split.tensors.count":
        kind, code = 5, "i"
    return struct.pack(f"<I{code}", kind, value)


def write(path, metadata=METADATA, tensors=None):
    """A tensor that is only a shape is left as a hole in the file."""
    tensors = weights() if tensors is None else tensors
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(_text(key) + _value(key, value) for key, value in metadata.items())
    offsets = [0]
    for name, tensor in tensors.items():
        shape = getattr(tensor, "shape", tensor)
        header += _text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], 0, offsets[-1])
        offsets.append(offsets[-1] + -(-4 * int(np.prod(shape)) // 32) * 32)
    header += bytes(-len(header) % 32)
    with path.open("wb") as file:
        file.write(header)
        for offset, tensor in zip(offsets, tensors.values(), strict=False):
            file.seek(len(header) + offset)
            file.write(b"" if isinstance(tensor, tuple) else tensor.tobytes())
        file.truncate(len(header) + offsets[-1])
    return path


def write_parts(folder, count):
    tensors = list(weights().items())
    return [
        write(
            folder / f"tiny-{index + 1:05}-of-{count:05}.gguf",
            ({} if index else METADATA)
            | {"split.no": index, "split.count": count, "split.tensors.count": len(tensors)},
            dict(tensors[index::count]),
        )
        for index in range(count)
    ]


def generate(ids, count):
    """The greedy ids by NumPy, with no cache."""
    held, ids = {name.removesuffix(".weight"): each for name, each in weights().items()}, list(ids)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * held[name]

    def heads(x, turned):
        x = np.ascontiguousarray(x, float).reshape(len(x), -1, HEAD)
        angles = np.arange(len(x))[:, None, None] * 1e4 ** (-np.arange(0, HEAD, 2) / HEAD)
        return (x.view(complex) * np.exp(1j * angles * turned)).view(float).swapaxes(0, 1)

    for _ in range(count):
        x = held["token_embd"][ids]
        for layer in (f"blk.{n}." for n in range(LAYERS)):
            y = norm(x, f"{layer}attn_norm")
            q, k, v = (heads(y @ held[f"{layer}attn_{part}"].T, part != "v") for part in "qkv")
            scores = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(HEAD)))
            mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(x), WIDTH)
            x = x + mixed @ held[f"{layer}attn_output"].T
            y = norm(x, f"{layer}ffn_norm")
            gate, up = y @ held[f"{layer}ffn_gate"].T, y @ held[f"{layer}ffn_up"].T
            x = x + gate / (1 + np.exp(-gate)) * up @ held[f"{layer}ffn_down"].T
        ids.append(int((norm(x[-1], "output_norm") @ held["output"].T).argmax()))
    return ids[-count:]
