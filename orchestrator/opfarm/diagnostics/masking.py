"""Takes serials, addresses and names out of what a device printed, so that it can be shown to anyone.

Readings keep only what is known to be harmless. Logs are free text, so there the harmful is masked.
"""

import re
from collections.abc import Iterable

from opfarm.redaction import redact

_MASK = "***"
_PRIVATE_SHAPES = r"""
    (?<![\w.+-])[\w.+-]+@(?![0-9]+\.[0-9]+\b(?!\.[0-9]))[\w.-]+  # An account, but not Android's hal@1.0.
    | (?<![\w.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\w|\.[0-9])
    | (?<![\w:])(?:[0-9a-f]{1,4}:){5,7}[0-9a-f]{1,4}\b  # A MAC address, or all of an IPv6 one.
    | (?<![\w:])(?:[0-9a-f]{1,4}:){1,6}(?::[0-9a-f]{1,4}){1,6}\b
    | (?:(?<=/home/)|(?<=/Users/))[^/\s"']+
    | (?<=testsig-)0x[0-9a-f]+  # FastRPC names this file after the chip's serial.
    | serial[\w ]{0,10}[=:]\s*[\w-]+
    | (?<=\beng\.)[\w-]+  # Whoever built this Android.
    """
_SECTION = re.compile(r"^<<([\w.-]+)\n(.*?)\n>>$|^(.*?)$", re.DOTALL | re.MULTILINE)
# The lines that are kept of each section of facts.sh.
_PUBLIC_SECTIONS = {
    "uname": r".*",
    "tree.model": r".*",
    "tree.compatible": r".*",
    "sysctl": r"(?!kern\.bootsessionuuid).*",
    "maps": r"/(qemu-[\w-]+|rosetta)( \(deleted\))?$",
    "df": r"(\s+-?[0-9]+){3}\s+[0-9]+%",
    "properties": r"\[ro\.(soc\.(model|manufacturer)|board\.platform|hardware|(boot|kernel)\.qemu"
    r"|product\.(model|brand|manufacturer|cpu\.abi)|build\.(id|type|version\.(sdk|release)))\]: .*",
}
_SEARCHED_SECTIONS = ("maps", "df")
_PUBLIC_FACT = re.compile(
    r"(soc0\.(machine|soc_id|family)|product|memory|cpus|cpu[0-9]+\.\w+|loader|musl|glibc|qnn|missing|node\.\w+)="
    r"|os_release=(PRETTY_NAME|ID|VERSION_ID)="
)
_FACT_WITH_PATH = re.compile(r"(work_dir=|python=[0-9.]+ |lib[\w.]+=)/(.*)")
_PLAIN_SETTING = re.compile(r"(?!.*(serial|name))\s*[a-z ]+(: ?|=)(-?[0-9]{1,7}|[a-z_-]+)\s*", re.IGNORECASE)
_ABOUT_THE_NPU = re.compile(r"fastrpc|[ac]dsp|qnn|remoteproc|onnxruntime|lowmemorykiller|out of memory", re.I)


class Mask:
    """Hides these words, and whatever has the shape of an address, an account or a secret."""

    def __init__(self, words: Iterable[str]) -> None:
        # A short number is a port, and masking it would garble error codes.
        telling = {word for word in words if word.strip("/") and not re.fullmatch(r"[0-9]{1,5}", word)}
        longest_first = "|".join(map(re.escape, sorted(telling, key=len, reverse=True))) or "(?!)"
        # In one pass, since masking a part of a path or of an address would hide the rest from its pattern.
        known = rf"(?<![^\W_])(?:{longest_first})(?![^\W_])"
        self._private = re.compile(f"{_PRIVATE_SHAPES}|{known}", re.VERBOSE | re.IGNORECASE)

    def __call__(self, text: str) -> str:
        return self._private.sub(_MASK, redact(text))


def public_facts(output: bytes, mask: Mask) -> bytes:
    """Only paths are masked, since a device is often named after its SoC or its model."""
    printed, divider, sh_header = output.partition(b"\n--sh--\n")
    kept = []
    for name, body, line in _SECTION.findall(printed.decode(errors="replace")):
        if name in _PUBLIC_SECTIONS:
            find = re.search if name in _SEARCHED_SECTIONS else re.match
            found = (find(_PUBLIC_SECTIONS[name], each) for each in body.split("\n"))
            kept += [f"<<{name}", *(each[0] for each in found if each), "", ">>"]
        elif _PUBLIC_FACT.match(line):
            kept.append(line)
        elif path := _FACT_WITH_PATH.fullmatch(line):
            kept.append(f"{path[1]}/{mask('/' + path[2]).lstrip('/')}")
    return "\n".join(kept).encode() + divider + sh_header


def public_sensors(survey: str) -> str:
    """Vendors add what they like to a service's dump, such as the battery's serial."""
    kept, service = [], None
    for line in survey.split("\n"):
        heading = re.fullmatch(r"service (\w+)", line)
        service = heading[1] if heading else service
        if heading or service in (None, "thermalservice") or _PLAIN_SETTING.fullmatch(line):
            # A Bluetooth mouse's battery is named after its address.
            kept.append(re.sub(r"([0-9a-fA-F]{2}[:_-]){5}[0-9a-fA-F]{2}", _MASK, line))
    return "\n".join(kept) + "\n"


def public_system_log(log: str) -> str:
    """The rest is other programs', and may say anything."""
    return "".join(f"{line}\n" for line in log.splitlines() if _ABOUT_THE_NPU.search(line))
