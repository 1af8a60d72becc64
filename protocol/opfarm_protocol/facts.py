"""What a device is, as read from the device. What could not be read is null."""

from opfarm_protocol.base import Message

QUALCOMM = "Qualcomm"


class CpuCluster(Message):
    cpus: list[int]
    max_frequency_khz: int | None = None


class DeviceFacts(Message):
    arch: str
    """Of its programs, not its kernel: `x86_64`, `aarch64`, `armv7`."""
    os: str
    """`linux`, `android` or `macos`."""
    work_dir: str
    """The one folder that opfarm writes to. Absolute; programs can run from it."""
    os_version: str | None = None
    os_build: str | None = None
    kernel: str | None = None
    model: str | None = None
    abi: str | None = None
    android_api: int | None = None
    libc: str | None = None
    """`glibc`, `musl` or `bionic`."""
    libc_version: str | None = None
    soc: str | None = None
    soc_vendor: str | None = None
    """`Qualcomm`, or another maker's name as the device gives it."""
    hexagon: str | None = None
    """Such as `v75`."""
    cpu_clusters: list[CpuCluster] = []
    memory_bytes: int | None = None
    free_bytes: int | None = None
    python: str | None = None
    """The path of a Python that can run the Python runners."""
    python_version: str | None = None
    qnn_libraries: list[str] = []
    """Paths of QNN libraries that came with the OS."""
    fastrpc_library: str | None = None
    """The path of `libcdsprpc.so`, through which the NPU is reached, or else of a numbered version of it."""
    fastrpc_nodes: dict[str, bool] = {}
    """FastRPC's device nodes, and whether this account may open each."""
    missing_libraries: list[str] = []
    """Those of `libcdsprpc.so` and `libatomic.so.1` that a glibc board's loader would not find."""
    emulated: bool = False
    """Its processor is emulated, so its times are not hardware's."""
    hardware_id: str | None = None
    """The same however the unit is reached; null when it has nothing unique to offer."""
    boot_id: str | None = None
