"""Lab devices where they can show the case; otherwise a made-up sysfs, or the script's output written out."""

import os
import platform
import shlex
import struct
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import DeviceError, SpecError
from opfarm.fleet.facts import parse_facts, read_facts
from opfarm.transports import Endpoint, connect
from opfarm.transports.local import LocalTransport


@pytest.fixture
def facts_of(tmp_path, monkeypatch):
    def read(device, work_dir=None, prelude=""):
        with monkeypatch.context() as patch:
            patch.setenv("HOME", str(tmp_path))
            endpoint = Endpoint(device.url, tmp_path / "pins", device.key_file and str(device.key_file))
            with connect(endpoint) as transport:
                scripts, run = [], transport.run
                transport.run = lambda script, **limit: (
                    scripts.append(script) or run(prelude + script, **limit)
                )
                facts = read_facts(transport, work_dir)
        assert len(scripts) == 1
        return facts

    return read


def elf(bits, machine, loader=b""):
    return (
        b"\x7fELF"
        + bytes([bits // 32, 1, 1])
        + bytes(9)
        + struct.pack("<HH", 3, machine)
        + bytes(44)
        + loader
    )


def answer(*lines, uname="Linux 6.1.0 aarch64", properties=None, sh=b""):
    listed = "".join(f"[{name}]: [{value}]\n" for name, value in (properties or {}).items())
    text = "\n".join([f"<<uname\n{uname}\n\n>>", f"<<properties\n{listed}\n>>", "work_dir=/w", *lines])
    return text.encode() + b"\n--sh--\n" + sh


def test_this_machine_is_described_as_python_sees_it(local_device, facts_of, tmp_path):
    facts = facts_of(local_device)
    assert (facts.os, facts.arch, facts.kernel) == ("linux", platform.machine(), platform.release())
    assert (facts.libc, facts.libc_version) == platform.libc_ver()
    assert facts.os_version == platform.freedesktop_os_release()["PRETTY_NAME"]
    assert facts.memory_bytes == psutil.virtual_memory().total
    assert len([cpu for cluster in facts.cpu_clusters for cpu in cluster.cpus]) >= os.cpu_count()
    assert not facts.emulated
    assert facts.work_dir == f"{tmp_path}/.opfarm"
    assert (tmp_path / ".opfarm").stat().st_mode & 0o777 == 0o700


def test_the_phone_is_android_on_the_libc_that_it_really_has(phone, facts_of):
    facts = facts_of(phone)
    assert (facts.os, facts.os_version, facts.android_api, facts.model) == ("android", "14", 34, "Lab Phone")
    assert (facts.soc, facts.hexagon, facts.hardware_id) == ("SM8650", "v75", phone.hardware_serial)
    assert (facts.abi, facts.arch) == (phone.shell("getprop ro.product.cpu.abi").strip(), platform.machine())
    assert (facts.libc, facts.libc_version, facts.python) == ("glibc", "2.41", None)
    assert facts.work_dir == "/data/local/tmp/opfarm"
    assert facts.boot_id == phone.shell("cat /proc/sys/kernel/random/boot_id").strip()


def test_a_small_board_has_no_python(busybox_board, facts_of):
    facts = facts_of(busybox_board)
    assert (facts.os_version, facts.libc, facts.libc_version) == ("Buildroot", "glibc", "2.41")
    assert (facts.python, facts.work_dir, facts.emulated) == (None, "/home/lab/.opfarm", False)


def test_the_arm_board_is_aarch64_and_says_if_it_is_emulated(arm_board, facts_of):
    facts = facts_of(arm_board)
    assert (facts.arch, facts.libc, facts.emulated) == ("aarch64", "glibc", arm_board.emulated)
    assert facts.python == "/usr/bin/python3" and facts.python_version.startswith("3.13.")


@pytest.mark.parametrize("name", ["openssh_board", "busybox_board", "phone"])
def test_a_given_work_folder_may_have_an_odd_name_and_a_full_disk(request, name, facts_of):
    device = request.getfixturevalue(name)
    folder = f"{device.small_dir}/a b'\"$(id)\\n模/work"
    try:
        facts = facts_of(device, folder)
        assert facts.work_dir == folder
        assert 7 << 20 < facts.free_bytes <= 8 << 20
        device.run(f"rm -r {shlex.quote(folder)}; cat /dev/zero >{device.small_dir}/filler")
        assert facts_of(device, folder).free_bytes == 0
    finally:
        device.shell(f"rm -rf {device.small_dir}/*")


@pytest.mark.parametrize(
    ("folder", "why"), [("/tmp/work", "programs cannot run there"), ("/usr/work", "Read-only file system")]
)
def test_a_given_work_folder_that_cannot_serve_is_an_error(busybox_board, facts_of, folder, why):
    with pytest.raises(DeviceError, match=f"{folder}: {why}") as caught:
        facts_of(busybox_board, folder)
    assert not caught.value.retryable
    assert busybox_board.run(f"test -e {folder}").returncode == 1


def test_a_home_that_cannot_serve_is_passed_over(openssh_board, busybox_board, facts_of):
    assert facts_of(openssh_board, prelude="HOME=/usr\n").work_dir == "/tmp/opfarm-1000"
    openssh_board.shell("rm -r /tmp/opfarm-1000")
    # Its /tmp is noexec.
    assert facts_of(busybox_board, prelude="HOME=/usr\n").work_dir == "/dev/shm/opfarm-1000"
    busybox_board.shell("rm -r /dev/shm/opfarm-1000; test ! -e /tmp/opfarm-1000")


def test_a_link_left_in_a_shared_folder_is_not_followed(openssh_board, facts_of):
    openssh_board.shell("ln -s /home/lab /tmp/opfarm-1000")
    assert facts_of(openssh_board, prelude="HOME=/usr\n").work_dir == "/dev/shm/opfarm-1000"
    openssh_board.shell("rm -r /tmp/opfarm-1000 /dev/shm/opfarm-1000")


def test_a_disk_too_full_for_a_folder_says_so(openssh_board, facts_of):
    # The lab's disks never run out of room for a folder.
    full = 'HOME=/mnt/small; mkdir() { echo "mkdir: $2: No space left on device" >&2; false; }\n'
    with pytest.raises(DeviceError, match="the disk is full") as caught:
        facts_of(openssh_board, prelude=full)
    assert "Free some space" in caught.value.hint


def test_a_relative_work_folder_lies_in_the_home(local_device, facts_of, tmp_path):
    assert facts_of(local_device, "~/a").work_dir == facts_of(local_device, "a/").work_dir == f"{tmp_path}/a"
    with pytest.raises(SpecError, match="control character"):
        facts_of(local_device, "/a\nb")


def test_a_python_that_cannot_serve_is_passed_over_and_a_shim_is_resolved(local_device, facts_of, tmp_path):
    for name, body in {"python3": "exit 1", "python": f'exec {sys.executable} "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    facts = facts_of(local_device, prelude=f"PATH={tmp_path}:$PATH\n")
    assert (facts.python, facts.python_version) == (sys.executable, platform.python_version())


def test_a_snapdragon_board_is_read_from_sysfs_and_its_device_tree(tmp_path):
    files = {
        "sys/firmware/devicetree/base/model": "Qualcomm Technologies, Inc. Robotics RB3gen2\0",
        "sys/firmware/devicetree/base/compatible": "qcom,qcs6490-rb3gen2\0qcom,qcm6490\0",
        "sys/devices/soc0/soc_id": "jep106:0070:01f2\n",
        "sys/devices/soc0/serial_number": "3141592653\n",
        "sys/devices/system/cpu/present": "0-7\n",
        "vendor/lib64/libQnnHtp.so": "",
    }
    for cpu, khz in enumerate([1958400] * 4 + [2400000] * 3 + [2707200]):
        files[f"sys/devices/system/cpu/cpu{cpu}/cpufreq/cpuinfo_max_freq"] = f"{khz}\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    class Rerooted(LocalTransport):
        def run(self, script, **limit):
            for top in (" /sys/", '"/sys/', "=/sys/", " /vendor/"):
                script = script.replace(top, f"{top[0]}{tmp_path}{top[1:]}")
            return super().run(script, **limit)

    facts = read_facts(Rerooted(), str(tmp_path / "work"))
    assert (facts.model, facts.hardware_id) == ("Qualcomm Technologies, Inc. Robotics RB3gen2", "3141592653")
    assert (facts.soc, facts.hexagon) == ("QCM6490", "v68")
    assert [(cluster.cpus, cluster.max_frequency_khz) for cluster in facts.cpu_clusters] == [
        ([0, 1, 2, 3], 1958400),
        ([4, 5, 6], 2400000),
        ([7], 2707200),
    ]
    assert f"{tmp_path}/vendor/lib64/libQnnHtp.so" in facts.qnn_libraries


@pytest.mark.parametrize(
    ("sh", "lines", "expected"),
    [
        (elf(32, 40, b"/lib/ld-linux-armhf.so.3"), ["glibc=glibc 2.36"], ("armv7", "glibc", "2.36")),
        (elf(64, 183, b"/system/bin/linker64"), [], ("aarch64", "bionic", None)),
        (
            elf(64, 183, b"/lib/ld-musl-aarch64.so.1"),
            ["loader=/lib/ld-linux-aarch64.so.1", "musl=Version 1.2.5"],
            ("aarch64", "musl", "1.2.5"),
        ),
        (elf(64, 183), ["loader=/lib/ld-musl-aarch64.so.1"], ("aarch64", "musl", None)),
        (b"", [], ("aarch64", None, None)),
    ],
)
def test_arch_and_libc_are_the_userlands(sh, lines, expected):
    facts = parse_facts(answer(*lines, sh=sh))
    assert (facts.arch, facts.libc, facts.libc_version) == expected


@pytest.mark.parametrize(
    ("properties", "lines", "expected"),
    [
        ({"ro.soc.model": "SM8750P"}, [], ("SM8750", "v79")),
        ({"ro.soc.model": "SM8699", "ro.board.platform": "pineapple"}, [], ("SM8699", None)),
        ({"ro.soc.model": "Tensor G3"}, [], ("Tensor G3", None)),
        ({"ro.board.platform": "taro"}, ["soc0.family=Snapdragon", "soc0.soc_id=530"], ("SM8475", "v69")),
        ({"ro.board.platform": "taro"}, [], ("taro", None)),
        ({}, ["soc0.family=Tegra", "soc0.soc_id=557"], (None, None)),
        ({}, ["<<tree.compatible\nradxa,rock-5b\0rockchip,rk3588\0\n>>"], ("RK3588", None)),
    ],
)
def test_a_known_chip_gets_its_hexagon_and_any_other_keeps_its_name(properties, lines, expected):
    facts = parse_facts(answer(*lines, properties=properties))
    assert (facts.soc, facts.hexagon) == expected


@pytest.mark.parametrize(
    ("properties", "lines", "vendor"),
    [
        ({"ro.soc.manufacturer": "QTI", "ro.soc.model": "SM9999"}, [], "Qualcomm"),
        ({"ro.soc.manufacturer": "Samsung", "ro.soc.model": "s5e9945"}, [], "Samsung"),
        ({"ro.board.platform": "universal2100"}, [], "Samsung"),
        ({"ro.soc.manufacturer": "unknown", "ro.hardware": "mt6893"}, [], "MediaTek"),
        ({"ro.hardware": "qcom"}, [], "Qualcomm"),
        ({}, ["<<tree.compatible\nradxa,rock-5b\0rockchip,rk3588\0\n>>"], "rockchip"),
        ({}, ["<<tree.compatible\nacme,board\0qcom,qcs9999\0\n>>"], "Qualcomm"),
        ({}, [], None),
    ],
)
def test_the_chips_maker_is_known_where_the_device_tells_it(properties, lines, vendor):
    assert parse_facts(answer(*lines, properties=properties)).soc_vendor == vendor


def test_a_library_is_sought_where_the_loader_seeks_it(openssh_board, facts_of):
    openssh_board.shell("mkdir '/tmp/a b'; : >'/tmp/a b/libcdsprpc.so.1'; : >/tmp/libcdsprpc.so")
    numbered = facts_of(openssh_board, prelude="LD_LIBRARY_PATH='/none:/tmp/a b'\n")
    cache = "ldconfig() { echo '\tlibcdsprpc.so (libc6,AArch64) => /tmp/libcdsprpc.so'; }\n"
    cached = facts_of(openssh_board, prelude=cache)
    openssh_board.shell("rm -r '/tmp/a b' /tmp/libcdsprpc.so")

    assert (numbered.missing_libraries, numbered.fastrpc_library) == (
        ["libcdsprpc.so"],
        "/tmp/a b/libcdsprpc.so.1",
    )
    assert (cached.missing_libraries, cached.fastrpc_library) == ([], "/tmp/libcdsprpc.so")


@pytest.mark.parametrize(
    "serial", ["0123456789ABCDEF", "0000000000000000", "unknown", "EMULATOR34X2X1X0", ""]
)
def test_a_placeholder_serial_identifies_nothing(serial):
    assert parse_facts(answer(properties={"ro.serialno": serial})).hardware_id is None


def test_the_android_emulator_is_emulated():
    assert parse_facts(answer(properties={"ro.build.version.sdk": "34", "ro.boot.qemu": "1"})).emulated


MAC_PROGRAMS = """
uname() { echo Darwin 23.5.0 arm64; }
sysctl() { printf '%s\\n' 'hw.model: Mac14,2' 'hw.memsize: 17179869184' 'hw.ncpu: 8' \\
    'hw.perflevel1.logicalcpu: 4' 'machdep.cpu.brand_string: Apple M2' 'kern.osproductversion: 14.5' \\
    'kern.bootsessionuuid: 1-2'; }
head() { printf '\\312\\376\\272\\276'; }
"""


def test_a_mac_is_read_from_sysctl_without_proc_and_its_stub_of_python_is_left_alone(tmp_path):
    """Functions stand in for the Mac's programs. Like its sh, bash in POSIX mode runs the script."""
    for name, body in {"xcode-select": "exit 2", "python3": f": >{tmp_path}/offered"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    class Mac(LocalTransport):
        def run(self, script, **limit):
            script = script.replace("/System/Library/CoreServices", "/").replace(
                "/usr/bin/py", f"{tmp_path}/py"
            )
            hidden = f"mount -t tmpfs none /proc || exit\nPATH={tmp_path}:$PATH{MAC_PROGRAMS}{script}"
            return super().run(shlex.join(["unshare", "-rm", "bash", "--posix", "-c", hidden]), **limit)

    facts = read_facts(Mac(), str(tmp_path / "work"))

    assert (facts.os, facts.os_version, facts.arch, facts.soc) == ("macos", "14.5", "aarch64", "Apple M2")
    assert (facts.memory_bytes, facts.libc, facts.boot_id, facts.soc_vendor) == (
        16 << 30,
        None,
        "1-2",
        "Apple",
    )
    assert [cluster.cpus for cluster in facts.cpu_clusters] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert facts.free_bytes and not facts.emulated and not (tmp_path / "offered").exists()


def test_another_system_is_refused():
    with pytest.raises(DeviceError, match="FreeBSD"):
        parse_facts(answer(uname="FreeBSD 14.1 amd64"))


NAMES = [
    "cpus",
    "cpu0.khz",
    "memory",
    "python",
    "qnn",
    "boot_id",
    "product",
    "df",
    "soc0.soc_id",
    "os_release",
]
VALUES = st.text() | st.sampled_from(["0-99999999999", "9" * 5000, "-1", "²", "\x1b[2J", "3.11.2 /\x1b"])


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES), VALUES, st.binary())
def test_nonsense_from_a_device_gives_bounded_printable_facts(values, model, sh):
    lines = [f"{name}={value}" for name, value in values.items()]
    facts = parse_facts(answer(*lines, properties={"ro.product.model": model}, sh=sh))
    assert all(value.isprintable() for value in facts.model_dump().values() if isinstance(value, str))
    assert sum(len(cluster.cpus) for cluster in facts.cpu_clusters) <= 4096
