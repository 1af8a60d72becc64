"""Devices that cannot run QNN are told so before anything is pushed."""

import pytest

from opfarm.errors import RuntimeFailure
from opfarm.runtimes.onnxruntime.runtime import OnnxRuntime
from tests import networks
from tests.bundles.builds import device
from tests.lab.packages import CACHE

NODE = "/dev/fastrpc-cdsp"


@pytest.fixture
def board_with_a_dsp(arm_board):
    """An empty file stands in for FastRPC's node, which is how QNN's plugin tells a Snapdragon."""
    arm_board.shell(f": >{NODE}")
    yield arm_board
    arm_board.shell(f"rm {NODE}")


def test_the_real_arm_wheel_on_a_board_without_fastrpcs_library_gets_that_cause(
    cli, board_with_a_dsp, monkeypatch
):
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))
    cli.add("arm", board_with_a_dsp)

    job = cli.json("run", networks.TWO_PARTITIONS, "--device", "arm", "--backend", "qnn-htp", code=1)

    error = job["error"]
    assert error["kind"] == "runtime" and "The device lacks libcdsprpc.so." in error["message"]
    assert "Stub.so needs libcdsprpc.so" in error["message"] and "FastRPC package" in error["hint"]
    assert not any(job["pushed_bytes"].values())
    assert cli.json("device", "show", "arm")["facts"]["fastrpc_nodes"] == {NODE: True}


def sources(backend="qnn-htp", **facts):
    return OnnxRuntime().default_sources(backend, device().model_copy(update={"hexagon": None, **facts}))


def test_a_glibc_older_than_the_wheels_is_refused_only_for_qnn():
    with pytest.raises(RuntimeFailure, match=r"need glibc 2\.34, but the device has 2\.31") as caught:
        sources(libc_version="2.31")

    assert "--bundle" in caught.value.hint
    assert len(sources("cpu", libc_version="2.31")) == 1 and len(sources(libc_version="2.34")) == 2


def test_only_a_chip_that_surely_has_no_hexagon_is_refused():
    with pytest.raises(RuntimeFailure, match="has none: its SoC is s5e9945 from Samsung"):
        sources(libc="bionic", soc="s5e9945", soc_vendor="Samsung")

    assert sources("cpu", libc="bionic", soc_vendor="Samsung")
    assert sources(soc="SM9999", soc_vendor="Qualcomm") == sources(soc_vendor=None)
    assert sources(soc_vendor="A module's maker", fastrpc_nodes={NODE: True})
