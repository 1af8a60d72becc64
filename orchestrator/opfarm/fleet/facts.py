"""Ask a device what it is, in one round trip. Its answer is untrusted: what makes no sense becomes null."""

import re
import shlex
from collections import defaultdict
from importlib.resources import files

from opfarm.errors import DeviceError, SpecError
from opfarm.fleet.socs import find_soc, soc_by_id
from opfarm.transports.base import Transport
from opfarm.transports.serials import is_placeholder
from opfarm_protocol.facts import QUALCOMM, CpuCluster, DeviceFacts

_MAX_CPUS = 4096
_SECTION = re.compile(r"^<<([\w.-]+)\n(.*?)\n>>$", re.DOTALL | re.MULTILINE)
_PROPERTY = re.compile(r"^\[([^\]\n]+)\]: \[(.*)\]$", re.MULTILINE)

# By an ELF header's class and machine.
_ELF_ARCHES = {(2, 62): "x86_64", (2, 183): "aarch64", (1, 40): "armv7", (1, 3): "x86", (2, 243): "riscv64"}
_KERNEL_ARCHES = {"arm64": "aarch64", "armv7l": "armv7", "armv8l": "armv7", "amd64": "x86_64", "i686": "x86"}
_ANDROID_ABIS = {"aarch64": "arm64-v8a", "armv7": "armeabi-v7a", "x86_64": "x86_64", "x86": "x86"}
_LOADERS = (("glibc", "/ld-linux"), ("musl", "/ld-musl-"), ("bionic", "/bin/linker"))
_SOUGHT_LIBRARIES = ("libcdsprpc.so", "libatomic.so.1")
_SERIALS = ("ro.serialno", "ro.boot.serialno", "tree.serial-number", "soc0.serial_number")
_BOOT_IDS = ("boot_id", "sysctl.kern.bootsessionuuid")
# Android names the SoC's maker only from version 12.
_PLATFORM_VENDORS = ((r"qcom", QUALCOMM), (r"exynos|universal\d|s5e\d", "Samsung"), (r"mt\d{4}", "MediaTek"))

_NO_ROOM = {
    "No space left on device": "the disk is full",
    "Disk quota exceeded": "the disk quota is full",
    "Quota exceeded": "the disk quota is full",
}
_FOLDER_PROBLEMS = {"noexec": "programs cannot run there (noexec)", **_NO_ROOM}


class _Answer:
    """What facts.sh printed, by name. Android's properties and the like are among the names."""

    def __init__(self, output: bytes) -> None:
        printed, _, self.sh_header = output.partition(b"\n--sh--\n")
        text = printed.decode(errors="replace")
        self._values: dict[str, list[str]] = defaultdict(list)
        for name, body in _SECTION.findall(text):
            self._values[name].append(body)
        for line in _SECTION.sub("", text).split("\n"):
            name, _, value = line.partition("=")
            self._values[name].append(value)
        for name, value in _PROPERTY.findall(self.raw("properties")):
            self._values[name if name.startswith("ro.") else ""].append(value)
        for line in self.raw("sysctl").split("\n"):
            name, _, value = line.partition(": ")
            self._values[f"sysctl.{name}"].append(value)
        for line in self.all("os_release"):
            name, _, value = line.partition("=")
            self._values[f"os.{name}"].append(value.strip("\"'"))

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def raw(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def text(self, *names: str) -> str | None:
        """The first of these that has a value, made safe to show."""
        return next(filter(None, (_printable(self.raw(name)) for name in names)), None)

    def paths(self, name: str) -> list[str]:
        return [path for path in self.all(name) if path.startswith("/") and path.isprintable()]

    def number(self, name: str) -> int | None:
        match = re.fullmatch(r"(?:MemTotal:)?\s*([0-9]{1,15})(?: kB)?\s*", self.raw(name))
        return int(match[1]) if match else None


def read_facts(transport: Transport, work_dir: str | None) -> DeviceFacts:
    """Also makes the work folder: the one given, or the first of the usual places that will do."""
    return parse_facts(ask_facts(transport, work_dir))


def ask_facts(transport: Transport, work_dir: str | None) -> bytes:
    if work_dir is not None and not work_dir.isprintable():
        raise SpecError(f"The work folder {work_dir!r} holds a control character.", "Choose a plainer name.")
    script = files("opfarm_agent").joinpath("facts.sh").read_text()
    return transport.run(f"wanted={shlex.quote(work_dir or '')}\n{script}", timeout_s=60).stdout


def parse_facts(output: bytes) -> DeviceFacts:
    answer = _Answer(output)
    uname = (answer.text("uname") or "").split()
    if len(uname) != 3 or uname[0] not in ("Linux", "Darwin"):
        raise DeviceError(
            f"The device seems not to run Linux, Android or macOS: `uname` gave {' '.join(uname)!r}.",
            "A device needs one of those, with a POSIX sh and the usual small programs.",
            retryable=False,
        )
    system, kernel, machine = uname
    android_api = answer.number("ro.build.version.sdk")
    is_android = bool(android_api or answer.text("ro.build.version.release"))
    arch = _arch(answer.sh_header, machine)
    libc = _libc(answer)
    soc = _soc_name(answer)
    known_soc = find_soc(soc) if soc else None
    python = re.fullmatch(r"([0-9.]{5,12}) (/.+)", answer.raw("python"))
    memory_kib = answer.number("memory")
    return DeviceFacts(
        arch=arch,
        os="android" if is_android else "macos" if system == "Darwin" else "linux",
        work_dir=_work_dir(answer),
        os_version=answer.text(
            "ro.build.version.release", "sysctl.kern.osproductversion", "os.PRETTY_NAME", "os.VERSION_ID"
        ),
        os_build=answer.text("ro.build.fingerprint", "ro.build.id", "sysctl.kern.osversion", "os.BUILD_ID"),
        kernel=kernel,
        model=answer.text("ro.product.model", "tree.model", "product", "sysctl.hw.model"),
        abi=(answer.text("ro.product.cpu.abi") or _ANDROID_ABIS.get(arch)) if is_android else None,
        android_api=android_api,
        libc=libc,
        libc_version=_version(answer.raw(libc)) if libc else None,
        soc=soc,
        soc_vendor=QUALCOMM if known_soc else _soc_vendor(answer),
        hexagon=known_soc.hexagon if known_soc else None,
        cpu_clusters=_clusters(answer),
        memory_bytes=memory_kib * 1024 if memory_kib else answer.number("sysctl.hw.memsize"),
        free_bytes=_free_bytes(answer.raw("df")),
        python=python[2] if python and python[2].isprintable() else None,
        python_version=python[1] if python and python[2].isprintable() else None,
        qnn_libraries=answer.paths("qnn"),
        fastrpc_library=next(iter(answer.paths("libcdsprpc.so") + answer.paths("libcdsprpc.so.1")), None),
        fastrpc_nodes={
            path: state == "open" for state in ("open", "closed") for path in answer.paths(f"node.{state}")
        },
        missing_libraries=[
            name for name in _SOUGHT_LIBRARIES if libc == "glibc" and name in answer.all("missing")
        ],
        emulated=_is_emulated(answer),
        hardware_id=_hardware_id(answer),
        boot_id=answer.text(*_BOOT_IDS),
    )


def private_words(output: bytes) -> set[str]:
    """What in the script's output tells this unit, or its owner, from others of its model."""
    answer = _Answer(output)
    names = (*_SERIALS, *_BOOT_IDS, "private", "work_dir")
    return {_printable(value) for name in names for value in answer.all(name)} - {""}


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text[:200])).strip()


def _version(text: str) -> str | None:
    match = re.search(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", text)
    return match[0] if match else None


def _work_dir(answer: _Answer) -> str:
    folder = answer.raw("work_dir")
    if folder.startswith("/") and folder.isprintable():
        return folder
    refusals = [_printable(line[-200:]).rpartition(": ") for line in answer.all("refused")[:8]]
    reasons = "; ".join(f"{path}: {_FOLDER_PROBLEMS.get(why, why)}" for path, _, why in refusals)
    message = f"The device has no usable work folder. {reasons or 'It named none'}."
    if refusals and refusals[-1][2] in _NO_ROOM:
        raise DeviceError(message, "Free some space on the device, or give it another work folder.")
    hint = "Give the device a work folder that this account can write to and run programs from."
    raise DeviceError(message, hint, retryable=False)


def _arch(header: bytes, machine: str) -> str:
    if header.startswith(b"\x7fELF") and len(header) >= 20:
        kind = (header[4], int.from_bytes(header[18:20], "little"))
        # ARMv6 and older share ARMv7's machine number, but cannot run its programs.
        if kind in _ELF_ARCHES and not machine.startswith(("armv5", "armv6")):
            return _ELF_ARCHES[kind]
    return _KERNEL_ARCHES.get(machine, machine)


def _libc(answer: _Answer) -> str | None:
    """That of the loader which sh names; if sh is static, of a loader that is installed."""
    for loaders in (answer.sh_header.decode("latin-1"), "\n".join(answer.all("loader"))):
        for libc, sign in _LOADERS:
            if sign in loaders:
                return libc
    return None


def _soc_name(answer: _Answer) -> str | None:
    """The table's name for it; for a chip that is not in the table, the name that the device gives."""
    stated = answer.text("ro.soc.model")
    if stated and stated.lower() != "unknown":
        # Trusted above all else, since a chip that the table lacks may borrow a known chip's device tree.
        return soc.name if (soc := find_soc(stated)) else stated
    # Other vendors number their chips too, and a device tree names the board first and the chip last.
    compatible, is_qualcomm = _compatible(answer), _soc_vendor(answer) == QUALCOMM
    soc_id = answer.number("soc0.soc_id")
    if is_qualcomm and soc_id and (soc := soc_by_id(soc_id)):
        return soc.name
    machine = answer.text("soc0.machine") if is_qualcomm else None
    for name in (machine or "", *compatible):
        if soc := find_soc(name):
            return soc.name
    chip = compatible[-1].rpartition(",")[2].upper() if compatible else None
    return machine or chip or answer.text("ro.board.platform", "sysctl.machdep.cpu.brand_string")


def _compatible(answer: _Answer) -> list[str]:
    return [name for entry in answer.raw("tree.compatible").split("\0") if (name := _printable(entry))]


def _soc_vendor(answer: _Answer) -> str | None:
    stated = answer.text("ro.soc.manufacturer")
    if stated and stated.lower() != "unknown":
        return QUALCOMM if re.match(r"qti|qualcomm|qcom", stated, re.IGNORECASE) else stated
    makers = [name.partition(",")[0] for name in _compatible(answer) if "," in name]
    if "qcom" in makers or answer.text("soc0.family") == "Snapdragon":
        return QUALCOMM
    if answer.text("sysctl.hw.model"):
        return "Apple"
    platforms = f"{answer.text('ro.hardware')} {answer.text('ro.board.platform')}"
    named = (vendor for pattern, vendor in _PLATFORM_VENDORS if re.search(pattern, platforms))
    return next(named, makers[-1] if makers else None)


def _clusters(answer: _Answer) -> list[CpuCluster]:
    """Processors that are alike, in the order of their numbers."""
    count = min(answer.number("sysctl.hw.ncpu") or 0, _MAX_CPUS)
    if count:
        # Apple silicon numbers its efficiency cores first.
        efficient = min(answer.number("sysctl.hw.perflevel1.logicalcpu") or 0, count)
        return [CpuCluster(cpus=list(cpus)) for cpus in (range(efficient), range(efficient, count)) if cpus]
    present: set[int] = set()
    for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", answer.raw("cpus")[:200]):
        present.update(range(int(first), min(int(last or first) + 1, _MAX_CPUS)))
    alike = defaultdict(list)
    for cpu in sorted(present):
        alike[answer.number(f"cpu{cpu}.khz") or None, answer.number(f"cpu{cpu}.capacity")].append(cpu)
    return [CpuCluster(cpus=cpus, max_frequency_khz=khz) for (khz, _), cpus in alike.items()]


def _free_bytes(df: str) -> int | None:
    match = re.search(r"\s[0-9]{1,15}\s+[0-9]{1,15}\s+(-?[0-9]{1,15})\s+[0-9]+%", df)
    return max(int(match[1]), 0) * 1024 if match else None


def _is_emulated(answer: _Answer) -> bool:
    return (
        bool(re.search(r"/(qemu-[\w-]+|rosetta)( \(deleted\))?$", answer.raw("maps"), re.MULTILINE))
        or "1" in map(answer.text, ("ro.kernel.qemu", "ro.boot.qemu", "sysctl.sysctl.proc_translated"))
        or answer.text("ro.hardware") in ("goldfish", "ranchu", "cutf_cvm")
    )


def _hardware_id(answer: _Answer) -> str | None:
    serials = map(answer.text, _SERIALS)
    return next((serial for serial in serials if serial and not is_placeholder(serial)), None)
