"""A job as the CLI prints it and the store keeps it. What was not measured is null, never 0."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from opfarm_protocol.base import Message, Node, Notice, ShownTo
from opfarm_protocol.conditions import Method, Reading, RoundInfo, SustainedPoint
from opfarm_protocol.spec import Level

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ErrorKind = Literal["spec", "model", "runtime", "device", "infrastructure", "timeout"]

LONG_FIELDS = (
    "ops",
    "partitions",
    "fallbacks",
    "phases",
    "overheads",
    "accelerator",
    "outputs",
    "inputs",
    "artifacts",
    "rounds",
    "conditions",
    "sustained",
    "baseline",
)
"""A list of jobs leaves these out, and `latency_us.rounds` too."""


class ModelInfo(Message):
    name: str
    sha256: str | None = None


class DeviceInfo(Message):
    name: str
    arch: str | None = None
    soc: str | None = None
    os: str | None = None
    os_version: str | None = None
    os_build: str | None = None
    model: str | None = None
    unit: str | None = None
    """The physical unit. It changes when a device is replaced under the same name."""


class RuntimeInfo(Message):
    name: str
    version: str | None = None
    backend: str | None = None
    bundle: str | None = None
    components: dict[str, str] = {}
    emulated: bool = False
    runner: str | None = None
    options: dict[str, str] = {}
    """The options in force: the user's, and those that opfarm chose."""
    threads: int | None = None


class LevelInfo(Message):
    requested: Level | None = None
    delivered: Level | None = None


class Latency(Message):
    """An imported profile that holds only aggregates leaves the rest null."""

    median: float | None = None
    mean: float | None = None
    min: float | None = None
    p90: float | None = None
    p99: float | None = None
    ci95: tuple[float, float] | None = None
    profiled: bool = False
    count: int | None = None
    rounds: list[list[float]] = []

    @property
    def typical(self) -> float | None:
        """A vendor's program may give no median."""
        return self.median or self.mean


class LoadTimes(Message):
    cold: float | None = None
    warm: float | None = None
    compile: float | None = None


class Op(Message):
    name: str
    type: str
    backend: str
    partition: int | None = None
    time_us: float | None = None
    cycles: float | None = None
    share: float | None = None
    details: dict[str, Any] = {}


class Partition(Message):
    backend: str
    native_backend: str
    op_type_counts: dict[str, int]
    nodes: list[Node]
    opaque: bool = False
    """Compiled elsewhere, so its own nodes cannot be listed."""


class Phase(Message):
    name: str
    partition: int | None = None
    time_us: float
    parent: str | None = None
    """The phase that this one is a step of, and whose time includes it."""


class Fallback(Message):
    """An op that did not run on the requested backend."""

    name: str
    type: str
    backend: str
    partition: int | None = None
    time_us: float | None = None
    share: float | None = None
    splits_graph: bool | None = None
    """It lies between two partitions of the requested backend."""
    reason: str | None = None


class InputInfo(Message):
    name: str
    dtype: str
    shape: list[int]
    generated: bool


class OutputCheck(Message):
    """One output, and how it compares with the CPU's on the same inputs where that was run."""

    name: str
    dtype: str
    shape: list[int]
    non_finite: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    psnr_db: float | None = None
    """Null also when the two are identical."""
    verdict: Literal["match", "mismatch", "non_finite", "not_compared"] = "not_compared"


class Artifact(Message):
    name: str
    sha256: str
    size_bytes: int
    path: Annotated[str | None, ShownTo.NOBODY] = None


class JobError(Message):
    kind: ErrorKind
    message: str
    hint: str | None = None


class Measurements(Message):
    """The part of a result that comes from raw files, and can be made from them again."""

    runtime: RuntimeInfo
    level: LevelInfo = LevelInfo()
    latency_us: Latency | None = None
    load_us: LoadTimes = LoadTimes()
    first_inference_us: float | None = None
    peak_memory_bytes: int | None = None
    peak_dma_bytes: int | None = None
    ops: list[Op] = []
    partitions: list[Partition] = []
    fallbacks: list[Fallback] = []
    phases: list[Phase] = []
    overheads: list[Phase] = []
    """Per inference and outside every op: RPC, VTCM, power-up. They may overlap, so never sum them."""
    accelerator: dict[str, Any] = {}
    """What the accelerator's own tools add: a QHAS summary, the viewer's command."""
    outputs: list[OutputCheck] = []
    warnings: list[Notice] = []
    method: Method | None = None
    rounds: list[RoundInfo] = []
    """Every timed round, in order. The counted ones are those of `latency_us.rounds`."""
    conditions: list[Reading] = []
    """Over the timed rounds; empty when the device shows none."""
    sustained: list[SustainedPoint] = []
    baseline: "Baseline | None" = None

    @property
    def wrong_outputs(self) -> list[OutputCheck]:
        return [check for check in self.outputs if check.verdict in ("mismatch", "non_finite")]


class Baseline(Message):
    """The other side of a comparison, whose rounds were interleaved with this job's."""

    model: ModelInfo
    dims: dict[str, int] = {}
    inputs: list[InputInfo] = []
    measurements: Measurements


class Result(Measurements):
    schema_version: int = Field(default=1, alias="schema")
    id: str
    status: Status
    attempts: int
    model: ModelInfo
    labels: dict[str, str] = {}
    owner: str
    selector: str | None = None
    priority: int = 0
    waiting_for: str | None = None
    submitted_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    device: DeviceInfo | None = None
    dims: dict[str, int] = {}
    inputs: list[InputInfo] = []
    pushed_bytes: dict[str, int] = {}
    """What had to be sent to the device, by role: `model`, `inputs`, `libraries`, `agent`."""
    artifacts: list[Artifact] = []
    error: JobError | None = None

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """One line, since the whole can run to megabytes."""
        shown = {
            "id": self.id,
            "status": self.status,
            "model": self.model.name,
            "device": self.device and self.device.name,
            "median_us": self.latency_us and self.latency_us.median,
            "error": self.error and self.error.message,
        }
        return [(name, value) for name, value in shown.items() if value is not None]

    def brief(self) -> dict[str, Any]:
        """As JSON, without the long fields."""
        return self.model_dump(
            mode="json", exclude={**dict.fromkeys(LONG_FIELDS, True), "latency_us": {"rounds"}}
        )
