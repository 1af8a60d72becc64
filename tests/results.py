"""Results made up for tests of what is computed from them."""

from opfarm.analysis.breakdown import set_shares
from opfarm.analysis.latency import summarize_latency
from opfarm_protocol.result import Baseline, Op, Result


def op(name, kind, time_us=None, *, backend="cpu", shape=None, **fields):
    details = {"outputs": [f"float{shape}"]} if shape else {}
    return Op(
        **{"name": name, "type": kind, "backend": backend, "time_us": time_us, "details": details, **fields}
    )


def result(medians=(100, 100, 100), ops=(), *, runtime={}, profiled=False, **fields):  # noqa: B006
    """Each round has one sample. Ops without a share get one by their time."""
    if not any(one.share for one in ops):
        set_shares(ops)
    return Result.model_validate(
        {
            "id": "a1b2c3",
            "status": "succeeded",
            "attempts": 1,
            "owner": "tester",
            "submitted_at": "2026-01-01T00:00:00Z",
            "model": {"name": "model.onnx"},
            "runtime": {"name": "onnxruntime", "backend": "cpu", **runtime},
            "latency_us": summarize_latency([[median] for median in medians], profiled=profiled),
            "ops": list(ops),
            **fields,
        }
    )


def interleaved(a, b):
    return b.model_copy(update={"baseline": Baseline(model=a.model, dims=a.dims, measurements=a)})
