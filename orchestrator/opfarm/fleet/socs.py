"""The Qualcomm SoCs that opfarm knows, and the names by which devices report them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Soc:
    name: str
    hexagon: str
    soc_ids: tuple[int, ...] = ()
    """Its values of `/sys/devices/soc0/soc_id`."""
    aliases: tuple[str, ...] = ()
    """Its other part numbers and device-tree names. Never a platform name that several chips share."""


# hexagon follows ExecuTorch's qc_schema.py and LiteRT's supported_soc.csv; soc_ids follow the kernel's
# qcom,ids.h. Neither table has SM8735, whose Hexagon is the one that its owners report.
SOCS = (
    Soc("SM7325", "v68", (475, 499)),
    Soc("SM7550", "v73"),
    Soc("SM7675", "v73"),
    Soc("SM8250", "v66", (356, 455), ("QRB5165",)),
    Soc("SM8350", "v68", (439,)),
    Soc("SM8450", "v69", (457, 480, 482)),
    Soc("SM8475", "v69", (530, 531, 540)),
    Soc("SM8550", "v73", (519, 603, 604), ("QCS8550", "QCM8550")),
    Soc("SM8635", "v73"),
    Soc("SM8650", "v75", (557,)),
    Soc("SM8735", "v73"),
    Soc("SM8750", "v79", (618, 639)),
    Soc("SM8845", "v81", (685,)),
    Soc("SM8850", "v81", (660,), ("KAANAPALI",)),
    Soc("QCM6490", "v68", (497, 498), ("QCS6490",)),
    Soc("QCS8275", "v75", (675,)),
    Soc("QCS8300", "v75", (674,)),
    Soc("QCS9075", "v73", (676,)),
    Soc("QCS9100", "v73", (667,)),
    Soc("SA8255", "v73", (532,)),
    Soc("SA8295", "v68", (460,)),
    Soc("SA8775P", "v73", (534,)),
    Soc("SAR2230P", "v81"),
    Soc("SSG2115P", "v73"),
    Soc("SSG2125P", "v73"),
    Soc("SW6100", "v81"),
    Soc("SXR1230P", "v73"),
    Soc("SXR2230P", "v69"),
    Soc("SXR2330P", "v79"),
)

SOC_MODELS = {
    30: "SM8350", 36: "SM8450", 39: "SA8295", 42: "SM8475", 43: "SM8550", 45: "SXR1230P", 46: "SSG2115P",
    52: "SA8255", 53: "SXR2230P", 57: "SM8650", 58: "SSG2125P", 60: "SC8380XP", 62: "SA8540", 68: "SM8635",
    69: "SM8750", 70: "SM7675", 72: "SA8797", 75: "SXR2330P", 77: "QCS9100", 87: "SM8850", 88: "SC8480XP",
    93: "QCM6490", 95: "SAR2230P", 96: "SW6100", 97: "SM8845",
}  # fmt: skip
"""By QNN's `soc_model`, as ExecuTorch's qc_compiler_spec.fbs has them."""

_BY_NAME = {name: soc for soc in SOCS for name in (soc.name, *soc.aliases)}
_PART_NUMBER = re.compile(r"([A-Z]+[0-9]+)([A-Z]*)(?:[-_][A-Z0-9-]+)?")


def find_soc(name: str) -> Soc | None:
    """Look up `SM8750`, a variant such as `SM8750P` or `SM8650-AB`, or a device tree's `qcom,sm8750`."""
    name = name.strip().upper().removeprefix("QCOM,")
    if part := _PART_NUMBER.fullmatch(name):
        return _BY_NAME.get(part[1] + part[2]) or _BY_NAME.get(part[1])
    return _BY_NAME.get(name)


def soc_by_id(soc_id: int) -> Soc | None:
    return next((soc for soc in SOCS if soc_id in soc.soc_ids), None)
