"""A job as the CLI prints it and the store keeps it. What was not measured is null, never 0."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from opfarm_protocol.base import Message, Node, Notice, ShownTo
from opfarm_protocol.conditions import Method, Reading, RoundInfo, SustainedPoint
from opfarm_protocol.spec import Level

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ErrorKind = Literal["spec", "model", "runtime", "device", "infrastructure", "timeout"]
GenerationPhase = Literal["prefill", "decode"]

LONG_FIELDS = (
    "ops",
    "partitions",
    "phases",
    "overheads",
    "accelerator",
    "layers",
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
    emulated_soc: str | None = None
    """The chip that an emulator imitates, such as `SM8650`."""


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


class Estimate(Message):
    """The median over fresh processes. It takes three of them to give an interval."""

    median: float
    ci95: tuple[float, float] | None = None


class Generation(Message):
    """A language model's workload and figures. An imported profile leaves null what it does not hold."""

    prompt_tokens: int | None = None
    decode_tokens: int | None = None
    depth: int | None = None
    """The tokens that were in the cache before the prompt."""
    tokens: list[int] = []
    """The id that prefill chose, and then each decode step's."""
    cache_bytes: int | None = None
    first_token_us: Estimate | None = None
    prefill_tokens_per_s: Estimate | None = None
    decode_tokens_per_s: Estimate | None = None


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
    phase: GenerationPhase | None = None
    """Its time is then that of a whole prefill or of one decode step, and its share is of that phase."""

    @property
    def label(self) -> str:
        return f"{self.phase}: {self.name}" if self.phase else self.name


class Partition(Message):
    backend: str
    native_backend: str
    op_type_counts: dict[str, int]
    nodes: list[Node]
    opaque: bool = False
    """Compiled elsewhere, so its own nodes cannot be listed."""
    phase: GenerationPhase | None = None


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
    phase: GenerationPhase | None = None


class InputInfo(Message):
    name: str
    dtype: str
    shape: list[int]
    generated: bool


class SampleSummary(Message):
    """One output over the samples."""

    count: int
    wrong: int
    """On how many of them it was a mismatch or not finite."""
    mean_cosine: float | None = None
    worst: str
    """Its name. The output has its figures, unless those of the timed inputs are worse."""


class OutputCodes(Message):
    """The integers that an output was written as. Each stands for `(code - zero_point) * scale`."""

    dtype: str
    scale: float
    zero_point: int


class OutputCheck(Message):
    """One output, and how it compares with its reference on the same inputs where it has one."""

    name: str
    dtype: str
    shape: list[int]
    non_finite: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    psnr_db: float | None = None
    """Null also when the two are identical."""
    verdict: Literal["match", "mismatch", "non_finite", "not_compared"] = "not_compared"
    reference: Literal["cpu", "model", "file"] | None = None
    """What it was judged against: the same file on the CPU, another model, or a file of expected outputs."""
    reference_name: str | None = None
    """That model's name, or that file's."""
    top1_agreement: float | None = None
    """Where it looks like class scores: the share of rows whose top class is the reference's."""
    samples: SampleSummary | None = None
    sha256: str | None = None
    """Of its raw values on the job's own inputs, which are among the artifacts."""
    codes: OutputCodes | None = None
    """Set where those raw values are quantized, as a context binary's are."""
    sketch: list[float] = []
    """At most 64 numbers, by which it can be compared with another job's once the raw files are pruned."""

    @property
    def wrong(self) -> bool:
        return self.verdict in ("mismatch", "non_finite")

    @property
    def similarity(self) -> float | None:
        """The cosine, with a value also where there is none: for zeros, NaN or another shape."""
        if self.verdict == "not_compared" or (self.verdict == "non_finite" and not self.reference):
            return None
        return (
            0.0
            if self.verdict == "non_finite"
            else float(not self.wrong)
            if self.cosine is None
            else self.cosine
        )


class LayerCheck(Message):
    """One layer's output on the device, against the reference's."""

    tensor: str
    """The reference's name for it."""
    op: str
    own_db: float | None = None
    """Signal to the noise that this layer adds."""
    total_db: float | None = None
    """Signal to all the noise up to here."""
    saturated: float | None = None
    """The share of its values that lie at the end of their range, from 0 to 1."""
    suspect: bool = False
    cause: Literal["clipped", "coarse", "fp16_range", "weights", "backend"] | None = None
    held_range: list[float] | None = None
    """What the tensor's quantization can hold."""
    needed_range: list[float] | None = None
    """What the layer computed."""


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
    generation: Generation | None = None
    """Of a language model. `latency_us` is then one decode step."""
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
    layers: list[LayerCheck] = []
    """In graph order. Empty without `--layers`."""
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
        return [check for check in self.outputs if check.wrong]


class Baseline(Message):
    """The other side of a comparison, whose rounds were interleaved with this job's."""

    model: ModelInfo
    dims: dict[str, int] = {}
    inputs: list[InputInfo] = []
    measurements: Measurements
    compared_outputs: list[OutputCheck] = []
    """The job's own outputs, judged against this side's. Empty if the two had different inputs."""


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
    omitted: list[str] = []
    """The long fields that a list left empty, whatever the job has. `jobs.show` gives them."""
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
